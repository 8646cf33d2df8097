import os
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
NOTEBOOKS = [
    pytest.param(path, id=path.stem, marks=[pytest.mark.hub] * (b"-retrofit" in path.read_bytes()))
    for path in sorted(ROOT.glob("notebooks/*.ipynb"))
]


@pytest.mark.parametrize("path", NOTEBOOKS)
def test_a_notebook_is_committed_with_its_answer_and_runs_at_reduced_size(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    cells = notebook.cells
    assert "?**" in cells[0].source
    assert (cells[-2].source, bool(cells[-1].outputs)) == ("## Answer", True)
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert not [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"]

    (parameters,) = (cell for cell in cells if "parameters" in cell.metadata.get("tags", ()))
    parameters.source, changed = re.subn(r"EXAMPLES = \d+", "EXAMPLES = 6", parameters.source)
    assert (changed, "MODEL = " in parameters.source) == (1, True)
    client = NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}})
    client.execute(env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert re.search(r"\d", "".join(output.text for output in cells[-1].outputs))
