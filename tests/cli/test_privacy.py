"""Without keep_prompts, none of a user's text is in a manifest or a page."""

import json
import random
import re
from contextlib import suppress

import pytest

import interp
from tests.helpers.models import VOCAB, lab_network

# Each word is a canary, and so is an item's id.
WORDS = [".", *(f"canary{n}x" for n in range(VOCAB - 1))]
DOCUMENTS = [random.Random(n).sample(WORDS[1:], 30) for n in range(16)]
ITEMS = [
    {"id": f"canary-{n}", "document": " ".join(words), "question": words[n], "answer": words[n + 1]}
    | {"rival": words[n + 9]}
    for n, words in enumerate(DOCUMENTS)
]
ON_ITEMS = {
    "measure": {},
    "ablate": {"heads": "L1H0"},
    "specialize": {"heads": "L1H0"},
    "gates": {},
    "cycle": {"shifts": [1]},
    "circuit": {"phase": 1},
    **{
        f"attribute {method}": {"method": method}
        for method in "direct patch gradient stages tokens lens path probe".split()
    },
}
FUNCTIONS = {
    "measure": interp.measure_phases,
    "ablate": interp.ablate_heads,
    "specialize": interp.find_specialists,
    "gates": interp.analyse_gates,
    "cycle": interp.cycle_gates,
    "circuit": interp.find_circuit,
    "attribute": interp.attribute_phases,
}


@pytest.fixture(scope="module")
def model():
    return interp.wrap(lab_network(), WORDS)


def shown(folder):
    """The text of every manifest and page, and of a report of the folder."""
    with suppress(interp.InterpError):  # The page has no panel for some.
        interp.build_report(folder, folder / "report.html")
    files = [*folder.rglob("manifest.json"), *folder.rglob("*.html")]
    assert files
    return "\n".join(file.read_text() for file in files)


@pytest.mark.parametrize("name", ON_ITEMS)
def test_no_item_is_shown(model, name, tmp_path):
    run = FUNCTIONS[name.split()[0]]
    result = run(model, task=ITEMS, out=tmp_path, progress=False, **ON_ITEMS[name])
    assert "canary" not in shown(tmp_path)
    assert interp.load_result(tmp_path).manifest.item_names == result.manifest.item_names != ()


@pytest.mark.parametrize("kept", [False, True])
def test_a_page_has_the_answers_tokens_only_when_asked(model, tmp_path, kept):
    interp.measure_phases(model, task=ITEMS, out=tmp_path, keep_prompts=kept, progress=False)
    text = shown(tmp_path)
    golds = re.findall(r'"(?:gold|predicted)":(\[\[|null)', text)
    assert ("canary" in text, set(golds)) == (kept, {"[[" if kept else "null"})


def test_no_text_of_copies_is_shown(model, tmp_path):
    (text := tmp_path / "text.txt").write_text(" ".join(random.Random(0).choices(WORDS, k=9000)))
    out = tmp_path / "run"
    interp.measure_phases(model, text=text, examples=2, distance=8, out=out, progress=False)
    assert "canary" not in shown(out)


def test_no_wording_of_a_suite_is_shown(tmp_path):
    wording = {"question": 'Give the value of "{key}" to zq zq zq: "'}
    suite = {"task": "128k", "length": 600, "records": 12, "examples": 1, "wording": wording}
    for kept in (False, True):
        out = tmp_path / str(kept)
        interp.measure_phases("code-mini", out=out, keep_prompts=kept, progress=False, **suite)
        assert bool(re.search(r'"q"|zq', (out / "manifest.json").read_text())) == kept


LINES = {
    "audit": ["FILE", "--question", "owl", "--answer", "Emma", "--fact", "owl"],
    "filler": ["FILE", "--candidates", "Emma", "Carl"],
    "trace": ["owl Emma fox Carl . . . . . . . . . . owl", "--answer", "Emma"],
}


@pytest.mark.parametrize("name", LINES)
def test_no_text_of_the_command_line_is_shown(command, name, tmp_path):
    (file := tmp_path / "text.txt").write_text("owl Emma fox Carl" + " ." * 12)
    line = [file if word == "FILE" else word for word in LINES[name]]
    done = command(name, *line, "--model", "reference", "--out", tmp_path / "run", "--json")
    assert not re.search(r"\b(owl|Emma|Carl)\b", shown(tmp_path / "run"))
    assert interp.load_result(tmp_path / "run").to_dict() == json.loads(done.out)


def test_a_trace_is_on_a_page_when_asked(command, tmp_path):
    line = [*LINES["trace"], "--model", "reference"]
    command("trace", *line, "--figure", tmp_path / "view.html")
    command("trace", *line, "--keep-prompts", "--out", tmp_path / "run")
    interp.build_report(tmp_path / "run", tmp_path / "report.html")
    for page in ("view.html", "run/trace.html", "report.html"):
        assert "Emma" in (tmp_path / page).read_text()
