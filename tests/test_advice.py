"""Advice names flags in a command, and keywords in Python."""

import ast
import re
from pathlib import Path

import pytest

import interp

ROOT = Path(__file__).parents[1]
OTHER_PROGRAMS = r"`|pip install"


def sentences(tree):
    """But for docstrings, and what ``either`` says only in a command."""
    if isinstance(tree, ast.Expr) and isinstance(tree.value, ast.Constant):
        return
    if isinstance(tree, ast.Call) and getattr(tree.func, "id", "") == "either":
        yield from sentences(tree.args[1])
    elif isinstance(tree, ast.Constant):
        if isinstance(tree.value, str) and tree.value.count(" ") > 2:
            yield tree.value
    else:
        for child in ast.iter_child_nodes(tree):
            yield from sentences(child)


@pytest.mark.slow
def test_no_sentence_of_the_library_has_a_flag_written_into_it():
    paths = [path for top in ("interp", "hooks", "kernels") for path in (ROOT / top).rglob("*.py")]
    sources = [x.read_text(encoding="utf-8") for x in paths if x.parent.name != "cli"]
    said = [x for text in sources if "def main(" not in text for x in sentences(ast.parse(text))]
    assert len(said) > 1000
    ours = [x for x in said if not re.search(OTHER_PROGRAMS, x)]
    assert not [x for x in ours if re.search(r" --[a-z]|python -m", x)]


@pytest.mark.slow
def test_one_result_advises_each_caller_in_its_own_terms(command, tmp_path):
    printed = command("measure", "--model", "reference", "--examples", 2, "--out", tmp_path).out
    assert "--examples" in printed
    result = interp.load_result(tmp_path)
    page = interp.build_report(result)._repr_html_()
    for shown in (str(result), result._repr_html_(), " ".join(result.findings), page):
        assert "examples=" in shown
        assert "--examples" not in shown
