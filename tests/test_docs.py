"""The manual's examples run, and its links and tables are true."""

import json
import re
import runpy
import tomllib
from pathlib import Path

import pytest

from benchmarks import remedies
from interp.training.recipe import read_recipe
from tests.helpers.models import NETWORKS, hooked

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def text(page):
    return PAGES[page].read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text(page), flags=re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A file, because nnsight reads the source of the block that it traces.
    (tmp_path / "example.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    assert "interp" in runpy.run_path(str(tmp_path / "example.py"))


def test_the_recipe_examples_are_valid():
    for block in blocks("training.md", "toml") + blocks("remedies.md", "toml"):
        assert read_recipe(tomllib.loads(block)).steps > 0


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text(page)):
        target = PAGES[page].parent / (name or page)
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.+)", text(target.name), flags=re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_site_is_documented():
    manual = "".join(map(text, PAGES))
    for name in NETWORKS:
        for site in hooked(name).hook_dict:
            assert f"{site.rpartition('.')[2]}`" in manual, site


def test_the_remedy_tables_are_the_saved_study():
    rows = json.loads((ROOT / "artifacts" / "results" / "remedies.json").read_text())["rows"]
    assert {row["remedy"] for row in rows} >= set(remedies.REMEDIES)
    for load in remedies.LOADS:
        assert remedies.table(rows, load) in text("remedies.md")
