"""Several questions of one haystack, in the needle suites and in a user's items."""

import hashlib
import json

import numpy as np
import pytest

import interp
from interp.readers.items import Item
from interp.tasks.codes import CodeSuite
from interp.tasks.options import SuiteOptions
from interp.tasks.own import OwnTask
from interp.tasks.suites import build_suite
from interp.tasks.tokenizer import HubTokenizer

WINDOW, QUESTIONS = 70, 5
SUITES = {
    "ids": {"task": "ids", "records": 48},
    "ids among spacers": {"task": "ids", "records": 48, "padding": "in-sequence"},
    "text": {"records": 32},
    "bare": {"task": "128k", "length": 400},
    "worded": {"task": "128k", "length": 600},
    "worded among spacers": {"task": "128k", "length": 600, "padding": "in-sequence"},
    "codes": {"records": 12, "modulus": 4},
}
# Of the prompts as they were before a haystack could have several questions.
DIGESTS = {
    "ids": "d41bdb3931f4",
    "ids among spacers": "7045d4b64f2b",
    "text": "ebefa8c9f849",
    "bare": "6fe6ee4df2a2",
    "worded": "7d4c6cdb999a",
    "worded among spacers": "94b217858810",
    "codes": "2c9254d2b187",
}


@pytest.fixture(scope="module")
def words(v4_tokenizer):
    return HubTokenizer(v4_tokenizer)


def suite_of(name, words, **more):
    options = SUITES[name] | more
    if name == "codes":
        return CodeSuite(words, SuiteOptions(**options), False, WINDOW)
    return build_suite(None if name == "bare" else words, 1000, {}, None, WINDOW, **options)


def rows_of(groups):
    return [group[i : i + 1] for group in groups for i in range(len(group))]


def digest_of(suite):
    digest = hashlib.sha256(json.dumps(suite.describe()).encode())
    for task in (suite, suite.with_query_varied()):
        for prompts in [*task.groups([37], "calibration"), *task.fixed_texts([2], "evaluation")]:
            digest.update(repr([x.tolist() for x in vars(prompts).values()]).encode())
    return digest.hexdigest()[:12]


@pytest.mark.parametrize("name", SUITES)
def test_one_question_gives_the_papers_protocol(name, words):
    assert digest_of(suite_of(name, words, questions=1)) == DIGESTS[name]


@pytest.mark.parametrize("varied", [False, True])
@pytest.mark.parametrize("name", SUITES)
def test_questions_share_a_haystack_and_meet_every_phase(name, varied, words):
    suite = suite_of(name, words, questions=QUESTIONS)
    suite, examples = suite.with_query_varied() if varied else suite, range(5, 10)
    assert {*map(suite.haystack, examples)} == {5}
    assert suite.describe()["questions"] == QUESTIONS
    rows, stems, modulus = rows_of(suite.groups(examples)), {}, suite.modulus
    cells = sorted((x.example[0], x.phase(modulus)[0]) for x in rows)
    assert cells == [(example, phase) for example in examples for phase in range(modulus)]
    for row in rows:
        tokens, stem, value = row.tokens[0].tolist(), row.stem[0], row.value_position[0]
        assert stems.setdefault(row.shift[0], tokens[:stem]) == tokens[:stem]
        assert 0 <= len(tokens) - row.question[0] - stem <= varied * (modulus - 1) + 1
        assert (len(tokens) - 1) % modulus == (
            row.example[0] if varied else suite.length - 1
        ) % modulus
        answer = row.answers[0, 0].tolist()
        assert tokens[value : value + len(answer)] == answer
        assert answer[0] not in row.rivals
        assert stem - (value + len(answer) - 1) >= WINDOW
        for mention in suite.key_mentions():
            assert [tokens[at] for at in mention] == tokens[row.key[0] :][: len(mention)]
        if name != "codes":
            assert tokens[:stem].count(tokens[row.key[0]]) == 1  # It is no demonstration.
        if suite.tokenizer is not None:
            ids = tokens[len(suite.start) :] + answer
            assert words.encode(words.decode(ids), special=False) == ids
    assert len(stems) == modulus
    assert len({(x.shift[0], x.key[0]) for x in rows}) == len(rows)

    others = rows_of(suite.groups(examples, "calibration"))
    assert [x.shift[0] for x in others] == [x.shift[0] for x in rows]
    assert others[0].tokens.tolist() != rows[0].tokens.tolist()
    fixed = rows_of(suite.fixed_texts(examples, "evaluation"))
    assert [x.shift[0] for x in fixed] == [1] * QUESTIONS


def test_the_default_128k_test_keeps_depth_apart_from_phase():
    suite = build_suite(None, 129_280, {}, local_window=128, task="128k")
    assert suite.questions == 32
    assert suite.asked == range(7984, 8016)
    suite = build_suite(None, 1000, {}, task="128k", length=800)
    depths = suite.prompts(range(256)).position.reshape(256, 8)
    # Eight stratified draws of an offset whose steps are 8 tokens.
    assert np.ptp(depths.mean(axis=0)) < 3


def test_only_the_default_number_of_questions_shrinks_to_fit():
    options = {"local_window": 128, "task": "128k", "length": 240}
    suite = build_suite(None, 1000, {}, **options)
    assert 1 < suite.questions < 32
    assert suite.asked[0] == 1
    assert suite.with_query_varied().asked == suite.asked
    with pytest.raises(interp.InterpError, match=f"questions={suite.questions}"):
        build_suite(None, 1000, {}, **options, questions=suite.questions + 1)


def test_questions_ask_for_needles(tmp_path):
    (file := tmp_path / "items.jsonl").write_text('{"document": "cat Bob cat", "answer": "Bob"}')
    for other in ({"task": file}, {"text": file}):
        with pytest.raises(interp.InterpError, match="questions"):
            interp.measure_phases("default", questions=2, **other)
    with pytest.raises(interp.InterpError, match="too few"):
        interp.measure_phases("v4-code", task="codes", questions=2)
    result = interp.measure_phases("v4-code", questions=2, examples=2, progress=False)
    assert result.manifest.task_kind == "needles"
    assert result.manifest.haystacks == (0, 0)


@pytest.mark.parametrize(
    "how", [{}, {"chat": True}, {"shift": "question"}, {"shift": "all"}, {"unmoved": True}]
)
def test_items_on_one_document_share_it(how, words):
    facts = "The door code is 4711. The safe opens with 9035. "
    long, other = (facts + text * 12 for text in ("Nothing else happened. ", "It rained all day. "))
    asked = [("What is the door code?", "4711"), ("What opens the safe, please?", "9035")]
    listed = [(long, 0), (other, 0), (facts, 0), (long, 1), (facts, 1)]
    items = tuple(
        Item(id="item", document=text, question=asked[n][0], answer=(asked[n][1],))
        for text, n in listed
    )
    task = OwnTask(items, words, 4, **how)
    assert [*map(task.haystack, range(5))] == [0, 1, 2, 0, 2]
    assert not any(x.stem.any() for x in task.groups([1, 2, 4]))
    first, second = ({x.shift[0]: x for x in rows_of(task.groups([n]))} for n in (0, 3))
    assert first.keys() == second.keys() == {*range(1 if task.unmoved else 4)}
    for shift, one in first.items():
        (stem,), two = one.stem, second[shift]
        assert two.stem[0] == stem
        assert (one.tokens[0, :stem] == two.tokens[0, :stem]).all()
        assert long.strip() in words.decode(one.tokens[0, :stem].tolist())
    assert {x.query.stem for x in task.shifted(3)} == {x.stem[0] for x in second.values()}
    turned = rows_of(task.groups([0], "calibration"))
    assert {x.shift[0]: x.stem[0] for x in turned} == {k: x.stem[0] for k, x in first.items()}
