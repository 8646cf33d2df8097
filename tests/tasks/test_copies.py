from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import interp
from interp.readers.documents import STDLIB, read_documents, stdlib_files
from interp.tasks.copies import CopyTask, previous_occurrences

QUIET = {"progress": False}
# Code of another project than the one that code-mini was trained on.
PROJECT = Path(pytest.__file__).parents[1] / "_pytest"
FILE = PROJECT / "capture.py"


@pytest.fixture(scope="module")
def model():
    return interp.load("code-mini", device="cpu")


@pytest.fixture(scope="module")
def task(model):
    return CopyTask(read_documents([FILE]), model.tokenizer, 4, 24, None, 0)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=40))
def test_previous_occurrences_equal_a_loop(tokens):
    expected = [
        max((j for j in range(i) if tokens[j] == x), default=-1) for i, x in enumerate(tokens)
    ]
    assert previous_occurrences(np.array(tokens)).tolist() == expected


def test_a_copy_that_is_moved_on_keeps_its_text_at_another_phase(task):
    prompts = next(task.groups(range(3)))
    moved = task.moved_on(prompts.tokens, 3)
    assert np.array_equal(moved[:, 3:], prompts.tokens)
    assert np.array_equal(task.moved_on(prompts.tokens, 0), prompts.tokens)


def test_the_places_are_those_of_the_rule(model, task):
    ids = model.tokenizer.encode(FILE.read_text(), special=False)
    pairs, firsts = Counter(pairwise(ids)), Counter(ids[:-1])
    last, expected = {}, []
    for at, token in enumerate(ids[:-1]):
        source, last[token] = last.get(token), at
        if source is None or at < 127 or not 24 < at - source <= 116:
            continue
        answer = ids[at + 1]
        share = (pairs[token, answer] - 2) / max(1, firsts[token] - 2)
        if [*pairwise(ids[at - 127 : at + 1])].count((token, answer)) != 1:
            continue
        if ids[source + 1] == answer and share < 0.05 and model.to_string([answer]).strip():
            expected.append(at)
    assert task.places.tolist() == expected
    assert task.describe()["share"] == len(expected) / len(ids)


def test_an_example_is_one_place_at_every_phase_with_no_filler(task):
    groups = list(task.groups(range(20)))
    longest = groups[-1].tokens
    for prompts in groups:
        rows, tokens = np.arange(20), prompts.tokens
        assert (tokens == longest[:, -tokens.shape[1] :]).all()
        assert (tokens[rows, prompts.position] == tokens[:, -1]).all()
        assert (tokens[rows, prompts.position + 1] == prompts.gold).all()
        assert (prompts.rivals[:, 0] != prompts.gold).all()
    phases = np.sort([prompts.position % 4 for prompts in groups], axis=0)
    assert (phases == np.arange(4)[:, None]).all()


def test_no_place_is_both_evaluated_and_calibrated_on(task):
    def excerpts(split, count):
        return {row.tobytes() for row in next(task.groups(range(count), split)).tokens}

    evaluated = excerpts("evaluation", task.size)
    assert not evaluated & excerpts("calibration", len(task.places) - task.size)


def test_no_excerpt_spans_two_files(model):
    documents = read_documents([FILE, PROJECT / "runner.py"])
    task = CopyTask(documents, model.tokenizer, 4, 24, None, 0)
    for row in list(task.groups(range(task.size)))[-1].tokens:
        assert any(model.to_string(row).strip("\ufffd") in text for text in documents.texts)


def test_the_standard_library_is_split_by_module():
    training, held_out = (set(stdlib_files(part)) for part in STDLIB)
    assert len(held_out) > 20
    assert not training & held_out
    assert not any("site-packages" in path.parts for path in training)


@pytest.mark.parametrize(
    "arguments",
    [
        ["measure"],
        ["ablate", "--head", "L1H0"],
        ["cycle", "--shift", 1],
        ["cycle", "--windows", "--shift", 1],
        ["specialize"],
        ["gates"],
        ["circuit", "--phase", 0],
        *(["attribute", "--method", x] for x in ("direct", "patch", "stages", "tokens", "lens")),
    ],
    ids=lambda arguments: " ".join(map(str, arguments)),
)
@pytest.mark.slow
def test_every_command_takes_a_text(arguments, command):
    done = command(*arguments, "--model", "code-mini", "--text", FILE, "--examples", 16)
    assert done.code == 0, done.err
    assert "copies from over 24 tokens back" in done.out


def test_the_swapped_twin_offers_another_answer_after_the_earlier_token(model):
    prompts = interp.make_prompts(model, text=FILE, examples=4)
    twins, rows = prompts.swapped(), range(len(prompts))
    assert (twins.gold != prompts.gold).all()
    assert ((twins.tokens != prompts.tokens) == (prompts.tokens == prompts.gold[:, None])).all()
    assert all(twins.gold[row] in twins.tokens[row] for row in rows)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_folder_supplies_its_text_files_and_says_what_it_skipped(encoding, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / ".git").mkdir()
    for name in ("a.PY", "docs/b.md", "docs/c.txt", "d.csv", ".git/e.txt"):
        (tmp_path / name).write_bytes(f"{name}\r\nend\r\n".encode(encoding))
    (tmp_path / "empty.py").touch()
    (tmp_path / "image.txt").write_bytes(b"\x89PNG\0\0\1\2" * 9)
    documents = read_documents([tmp_path])
    assert documents.texts == ("a.PY\nend\n", "docs/b.md\nend\n", "docs/c.txt\nend\n")
    assert "1 file(s) were skipped" in documents.notes[-1]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b" \n\n", "is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" * 20, "is not text"),
        (b"def f(x):\n    return x\n", "has 0 copies"),
        (b"the same line\n" * 2000, "has 0 copies"),
    ],
    ids=["empty", "blank", "binary", "short", "predictable"],
)
def test_a_text_without_copies_exits_2_with_the_cause(data, cause, command, tmp_path):
    (tmp_path / "a.txt").write_bytes(data)
    done = command("measure", "--model", "code-mini", "--text", tmp_path / "a.txt")
    assert done.code == 2
    assert cause in done.err


def test_a_rerun_on_an_edited_text_is_refused(model, tmp_path):
    path, options = tmp_path / "a.py", {"examples": 4, "out": tmp_path / "out", **QUIET}
    path.write_text(FILE.read_text())
    interp.measure_phases(model, text=path, **options)
    path.write_text(FILE.read_text().replace("capture", "seize"))
    with pytest.raises(interp.InterpError, match="task"):
        interp.measure_phases(model, text=path, **options)


@pytest.mark.slow
def test_code_mini_has_its_weak_boundary_on_another_projects_code(model):
    result = interp.measure_phases(model, text=PROJECT, examples=300, **QUIET)
    assert result.accuracy[:3].max() - result.accuracy[3] >= 0.15
