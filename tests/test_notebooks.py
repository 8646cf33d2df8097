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


def execute(client):
    try:
        client.execute()
    finally:
        client.kc.stop_channels()


def run(notebook, kernel, **settings):
    """What it prints as its answer."""
    cells = notebook.cells
    (parameters,) = (cell for cell in cells if "parameters" in cell.metadata.get("tags", ()))
    assert "MODEL = " in parameters.source
    for name, value in settings.items():
        parameters.source, changed = re.subn(
            rf"{name} = \S+", f"{name} = {value!r}", parameters.source
        )
        assert changed == 1
    cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
    execute(NotebookClient(notebook, km=kernel, timeout=300))
    answer = cells[[cell.source for cell in cells].index("## Answer") + 1]
    return "".join(output.text for output in answer.outputs)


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

    assert not [cell for cell in cells if "progress" in cell.source and cell.cell_type == "code"]
    # An example of a released model under a scheme takes seconds.
    assert re.search(r"\d", run(notebook, kernel, EXAMPLES=2 if "eviction" in path.stem else 6))


@pytest.mark.slow
@pytest.mark.hub
def test_the_tour_runs_on_a_model_from_the_hub(kernel):
    notebook = nbformat.read(ROOT / "notebooks" / "1-tour.ipynb", as_version=4)
    assert "The weakest phase is" in run(notebook, kernel, MODEL="distilgpt2", EXAMPLES=2)
    assert "distilgpt2" in notebook.cells[3].outputs[-1].data["text/plain"]


@pytest.mark.slow
def test_a_bar_starts_at_once_moves_during_a_long_step_and_leaves_nothing(kernel):
    source = """import time, interp
model = interp.load("reference")
with model.hooks([("hook_embed", lambda x, hook: time.sleep(2.5))]):
    interp.measure_phases(model, examples=1)"""
    notebook, lines = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)]), []

    class Watching(NotebookClient):
        def process_message(self, message, *more):
            if "display_data" in message["msg_type"]:
                lines.append(message["content"]["data"].get("text/plain", ""))
            return super().process_message(message, *more)

    execute(Watching(notebook, km=kernel, timeout=300))
    assert "[00:00<" in lines[0]
    assert len({line for line in lines if " 0/" in line}) >= 3
    assert [output for output in notebook.cells[0].outputs if output.get("data", True)] == []


def test_the_command_supplies_them_and_replaces_nothing(command, tmp_path):
    (tmp_path / "1-tour.ipynb").write_text("mine")
    said = command("notebooks", tmp_path).out
    assert f"Wrote {len(NOTEBOOKS) - 1} notebook(s)" in said
    assert "Kept your 1-tour.ipynb" in said
    assert pack(tmp_path) == pack(ROOT / "notebooks") | {"1-tour.ipynb": b"mine"}
    refused = command("notebooks", tmp_path / "1-tour.ipynb")
    assert (refused.code, refused.err.count("\n")) == (2, 1)
