import os
import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient

from interp.common.files import pack

ROOT = Path(__file__).parents[1]
NOTEBOOKS = [
    pytest.param(
        path, id=path.stem, marks=[pytest.mark.hub] * (b"smollm" in path.read_bytes().lower())
    )
    for path in sorted(ROOT.glob("notebooks/*.ipynb"))
]


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """One for all notebooks, so that the imports are paid for once."""
    manager = AsyncKernelManager()
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    run_sync(manager.start_kernel)(cwd=tmp_path_factory.mktemp("notebooks"), env=environment)
    yield manager
    run_sync(manager.shutdown_kernel)(now=True)


@pytest.mark.parametrize("path", NOTEBOOKS)
@pytest.mark.slow
def test_a_notebook_is_committed_with_its_answer_and_runs_at_reduced_size(path, kernel):
    notebook = nbformat.read(path, as_version=4)
    cells = notebook.cells
    assert "?**" in cells[0].source
    (picture,) = re.findall(r"!\[.+\]\((.+)\)", cells[0].source)
    assert (path.parent / picture).is_file()
    answer = cells[[cell.source for cell in cells].index("## Answer") + 1]
    assert answer.outputs
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert not [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"]

    (parameters,) = (cell for cell in cells if "parameters" in cell.metadata.get("tags", ()))
    parameters.source, changed = re.subn(r"EXAMPLES = \d+", "EXAMPLES = 6", parameters.source)
    assert (changed, "MODEL = " in parameters.source) == (1, True)
    cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
    client = NotebookClient(notebook, km=kernel, timeout=300)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
    assert re.search(r"\d", "".join(output.text for output in answer.outputs))


def test_the_command_supplies_them_and_replaces_nothing(command, tmp_path):
    (tmp_path / "1-tour.ipynb").write_text("mine")
    said = command("notebooks", tmp_path).out
    assert f"Wrote {len(NOTEBOOKS) - 1} notebook(s)" in said
    assert "Kept your 1-tour.ipynb" in said
    assert pack(tmp_path) == pack(ROOT / "notebooks") | {"1-tour.ipynb": b"mine"}
    refused = command("notebooks", tmp_path / "1-tour.ipynb")
    assert (refused.code, refused.err.count("\n")) == (2, 1)
