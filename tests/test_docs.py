"""The manual's examples run, and its links and tables are true."""

import json
import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest

from benchmarks import eviction_tables, grids_study, grids_tables, remedies, remedies_tables
from interp.common.terms import TERMS
from interp.training.recipe import read_recipe
from tests.helpers.models import NETWORKS, hooked

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
WALKED = ("README.md", "tutorial.md")


def text(page):
    return PAGES[page].read_text(encoding="utf-8")


def alike(stated, printed):
    """Word for word. On another CPU, the last digit of a number may round the other way."""
    (words, ours), (others, theirs) = (
        (re.sub(r"\d+\.\d+", "#", line), re.findall(r"\d+\.\d+", line))
        for line in map(" ".join, (stated, printed))
    )
    return words == others and all(
        abs(int(a.replace(".", "")) - int(b.replace(".", ""))) <= 1
        for a, b in zip(ours, theirs, strict=True)
    )


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text(page), flags=re.DOTALL)


def downloading(page):
    return pytest.param(page, marks=[pytest.mark.slow, pytest.mark.hub])


@pytest.mark.parametrize(
    "page", [downloading(WALKED[0]), pytest.param(WALKED[1], marks=pytest.mark.slow)]
)
def test_every_command_and_block_runs_and_prints_what_is_stated(
    page, command, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    printed, names, checked = "", {}, 0
    for language, block in re.findall(r"```(\w*)\n(.*?)```", text(page), flags=re.DOTALL):
        if language == "text":
            lines = (line.split() for line in printed.splitlines())
            for stated in filter(None, map(str.split, block.splitlines())):
                assert any(alike(stated, line) for line in lines), (stated, printed)
                checked += 1
        elif language == "python":
            exec(block, names)
            printed = capsys.readouterr().out
        else:
            assert language == "sh"
            for words in (shlex.split(line, comments=True) for line in block.splitlines()):
                if (
                    words[0] not in ("pip", "make", "jupyter")
                    and "http://localhost:8000/v1" not in words
                ):
                    assert words[:2] == ["python", "-m"]
                    run = command(words[2].removeprefix("interp."), *words[3:])
                    assert run.code == 0, run.err
                    printed = run.out
    assert checked >= 10


def test_the_api_reference_is_built_from_todays_docstrings():
    assert runpy.run_path(str(ROOT / "docs" / "api.py"))["page"]() == text("api.md")


def test_the_readme_leads_to_every_page():
    assert [page for page in PAGES if f"(docs/{page})" not in text("README.md")] == ["README.md"]


@pytest.mark.parametrize(
    "page",
    [
        downloading(x) if x in ("eviction.md", "servers.md") else x
        for x in PAGES
        if blocks(x, "python") and x not in WALKED
    ],
)
@pytest.mark.slow
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A file, because nnsight reads the source of the block that it traces.
    (tmp_path / "example.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    assert "interp" in runpy.run_path(str(tmp_path / "example.py"))


def test_the_recipe_examples_are_valid():
    for block in blocks("training.md", "toml"):
        assert read_recipe(tomllib.loads(block)).steps > 0


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text(page)):
        target = PAGES[page].parent / (name or page)
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text("utf-8"), flags=re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_site_is_documented():
    manual = "".join(map(text, PAGES))
    for name in NETWORKS:
        for site in hooked(name).hook_dict:
            assert f"{site.rpartition('.')[2]}`" in manual, site


def printed_rows(capsys):
    """The body of each table that was printed."""
    parts = capsys.readouterr().out.strip().split("\n\n")
    return [part.splitlines()[2:] for part in parts if part.startswith("|")]


def test_the_remedy_tables_have_every_run_of_the_saved_study(capsys):
    rows = json.loads(remedies_tables.SAVED.read_text())["rows"]
    assert {row["remedy"] for row in rows} >= set(remedies.REMEDIES)
    remedies_tables.show(rows)
    printed = dict(zip(remedies.LOADS, printed_rows(capsys), strict=True))
    for row in rows:
        (line,) = (x for x in printed[row["load"]] if x.startswith(f"| {row['remedy']} |"))
        assert line.split("|")[2].split()[row["seed"]] == f"{100 * row['mean']:.1f}"


def test_the_eviction_tables_have_every_run_and_the_manual_has_the_cause(capsys):
    saved = json.loads(eviction_tables.SUMMARY.read_text())
    eviction_tables.main()
    after, before, cause, digits, loss = printed_rows(capsys)
    assert len(after + before + digits) == len(saved["recall"])
    assert (len(cause), len(loss)) == (len(saved["checks"]), len(saved["loss"]))
    assert "\n".join(cause) in text("findings.md")


def test_the_findings_on_extra_grids_are_the_saved_study(capsys):
    study = json.loads(grids_study.SAVED.read_text())
    grids_tables.main()
    levels, runs = printed_rows(capsys)
    assert (len(levels), len(runs)) == (len(study), sum(len(x["rows"]) for x in study.values()))
    section = text("findings.md").partition("## Extra grids")[2].partition("\n## ")[0]
    shown = [line for line in section.splitlines() if line.startswith("| `")]
    assert shown
    for line in shown:
        assert any(run.replace("[0, 0]", "").startswith(line) for run in runs)
    cured = [
        name
        for name, found in study.items()
        for old in [found["rows"]["as trained"]]
        if min(old["accuracy"]) < 1 and max(old["accuracy"]) > 0.2
        if any(grids_study.meets_target(x, old) for y, x in found["rows"].items() if "grids" in y)
    ]
    assert f"met the target in {len(cured)}," in section


def test_the_glossary_is_the_one_that_the_page_shows():
    glossary = text("concepts.md").partition("## Glossary")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (.+) \| (.+) \|$", glossary, flags=re.MULTILINE)[1:]
    assert {term: words[0].lower() + words[1:] for term, words in rows} == TERMS
