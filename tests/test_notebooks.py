import html
import os
import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient

from interp.common.files import pack
from tests.experiments.test_eviction import ITEMS, tiny

ROOT = Path(__file__).parents[1]
NOTEBOOKS = {path.stem.partition("-")[0]: path for path in sorted(ROOT.glob("notebooks/*.ipynb"))}
FLAG = r"(?<![\w(-])--[a-z][\w-]*|python -m"
# For each notebook, a model that is unlike its own, at the least size; and what it must then say.
OTHERS = [
    ("1", {"MODEL": "full-attention"}, "None was detected.*no boundary"),
    ("1", {"MODEL": "w4s4"}, "at phase 3$"),
    ("2", {"MODEL": "code-mini", "MODULUS": 4, "GEOMETRIES": [], "DESIGNS": ["tied"]}, "code-mini"),
    ("3", {"MODEL": "v4-mini", "CONTROL": "full-attention", "SNAPSHOTS": [0]}, "control: none"),
    ("4", {"MODEL": "v4-code", "SHIFTS": 1}, "payload=True.*no boundary$"),
    ("4", {"MODEL": "w4s4", "SHIFTS": 1}, "gates moved by 1: phase 3.*windows moved by 1: phase 0"),
    ("5", {"MODEL": "v4-code"}, "miss"),
    (
        "6",
        {"MODEL": {"slots": 3, "heads": 1, "steps": 2}, "OTHER": {"runs": 1, "steps": 2}},
        "steps=",
    ),
    ("7", {"MODEL": "v4-mini", "FEW": 1, "RANDOM_GROUPS": 0}, "Moving the gates"),
    ("8", {"MODEL": "v41-mini", "GRIDS": 2}, "v41-mini.*average 2"),
    ("9", {"MODEL": "w8s4", "PHASE": 1, "SEARCHED": 16}, "[Pp]hase 1"),
    ("10", {"MODEL": "v4-code", "FEW": 1, "PAYLOAD": True, "TEXT": __file__}, "v4-code"),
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


def answer_of(notebook):
    cells = notebook.cells
    answer = cells[[cell.source for cell in cells].index("## Answer") + 1]
    return "".join(output.text for output in answer.outputs)


def shown_in(notebook):
    """All that its outputs say. Of a page, that is its data."""
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        assert output.output_type != "error"
        assert output.get("name") != "stderr"
        data = output.get("data", {})
        yield output.get("text", "") + data.get("text/plain", "")
        yield from re.findall(
            r"application/json.*?</script>", html.unescape(data.get("text/html", ""))
        )


def run(number, kernel, **settings):
    """What it prints as its answer. So few examples bring out the advice."""
    notebook = nbformat.read(NOTEBOOKS[number], as_version=4)
    (parameters,) = (x for x in notebook.cells if "parameters" in x.metadata.get("tags", ()))
    if "GATE_PROMPTS" in parameters.source:
        settings["GATE_PROMPTS"] = 1
    for name, value in ({"EXAMPLES": 2} | settings).items():
        assert f"\n{name} = " in parameters.source
        parameters.source += f"\n{name} = {value!r}"
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
    execute(NotebookClient(notebook, km=kernel, timeout=300))
    assert not re.findall(FLAG, " ".join(shown_in(notebook)))
    return answer_of(notebook)


@pytest.mark.parametrize("number", NOTEBOOKS)
def test_a_notebook_is_committed_with_its_answer_and_its_prose_has_no_results(number):
    notebook = nbformat.read(NOTEBOOKS[number], as_version=4)
    cells = notebook.cells
    assert "?**" in cells[0].source
    (picture,) = re.findall(r"!\[.+\]\((.+)\)", cells[0].source)
    assert (ROOT / "notebooks" / picture).is_file()
    assert re.search(r"\d", answer_of(notebook))
    assert not re.findall(FLAG, " ".join(shown_in(notebook)))
    assert not [cell for cell in cells if "progress" in cell.source and cell.cell_type == "code"]
    prose = " ".join(cell.source for cell in cells if cell.cell_type == "markdown")
    assert not re.findall(r"[Pp]hase \d|[1-9]\d*0?%|L\d+H\d", prose)


@pytest.mark.slow
@pytest.mark.parametrize(
    "number", [pytest.param(x, marks=[pytest.mark.hub] * (x == "11")) for x in NOTEBOOKS]
)
def test_a_notebook_runs_on_its_own_model_at_reduced_size(number, kernel):
    few = {"FEW": 2} if number in ("7", "10") else {}
    # An example of a released model under a scheme takes seconds.
    assert re.search(r"\d", run(number, kernel, EXAMPLES=2 if number == "11" else 6, **few))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "settings", "said"), OTHERS, ids=[f"{n}-{x['MODEL']}"[:20] for n, x, _ in OTHERS]
)
def test_a_notebook_speaks_of_another_model(number, settings, said, kernel):
    assert re.search(said, run(number, kernel, **settings), re.DOTALL)


def saved(model, folder):
    tokenizer = model.tokenizer.original
    tokenizer.chat_template = "{% for m in messages %}{{ m.role }}: {{ m.content }} {% endfor %}"
    for part in (model.network, tokenizer):
        part.save_pretrained(folder)
    return str(folder)


@pytest.mark.slow
def test_the_eviction_notebook_names_a_document_that_is_never_right(kernel, tmp_path):
    model = tiny(num_hidden_layers=2)
    model.network.lm_head.weight.zero_()  # So every reply ends at once.
    schemes = {"SCHEME": "ChunkKV(2, 4, keep=4)", "REMEDY": "ChunkKV(2, 4, keep=4, ahead=2)"}
    documents = [ITEMS[0] | {"id": "mine"}]
    said = run(
        "11", kernel, MODEL=saved(model, tmp_path), EXAMPLES=1, DOCUMENTS=documents, **schemes
    )
    assert (said.count("dense: mean 0%"), said.count("never right: ['mine']")) == (2, 2)


@pytest.mark.slow
def test_the_tour_runs_on_an_ordinary_transformers_model(kernel, tmp_path):
    said = run("1", kernel, MODEL=saved(tiny(num_hidden_layers=2), tmp_path), EXAMPLES=1)
    assert "no boundary" in said


@pytest.mark.slow
@pytest.mark.hub
def test_the_tour_runs_on_a_model_from_the_hub(kernel):
    assert "no boundary" in run("1", kernel, MODEL="distilgpt2")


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
