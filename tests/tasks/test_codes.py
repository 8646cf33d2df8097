"""Codes of several tokens, and where an item's value and question stand."""

import re

import numpy as np
import pytest

import interp
from interp.readers.items import Item
from interp.tasks.codes import CodeSuite
from interp.tasks.options import SuiteOptions
from interp.tasks.own import OwnTask
from interp.tasks.tokenizer import HubTokenizer
from tests.helpers.models import hf_network

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ON_HUB = [pytest.param(name, marks=pytest.mark.hub) for name in (SMOL, "distilgpt2")]


@pytest.fixture(params=["v4", "code-mini", *ON_HUB], scope="module")
def tokenizer(request, hub_tokenizer):
    if request.param == "code-mini":
        return interp.load("code-mini").tokenizer
    is_v4 = request.param == "v4"
    return HubTokenizer(
        request.getfixturevalue("v4_tokenizer") if is_v4 else hub_tokenizer(request.param)
    )


def suite(tokenizer, vary_end=False, **options):
    return CodeSuite(tokenizer, SuiteOptions(**{"modulus": 10} | options), vary_end)


@pytest.mark.parametrize("size", [1, 3, 6, 12])
def test_the_text_gives_the_code_of_the_name_that_it_asks_for(tokenizer, size):
    (prompts,) = suite(tokenizer, value_tokens=size).groups(range(3))
    assert prompts.tokens.shape == (30, 256)
    assert prompts.answers.shape == (30, 1, size)
    assert prompts.phase(10).tolist() == [*range(10)] * 3
    twins = prompts.swapped()
    for i, tokens in enumerate(prompts.tokens.tolist()):
        answer, text = prompts.answers[i, 0].tolist(), tokenizer.decode(tokens)
        whole = tokenizer.decode(tokens + answer)
        assert tokenizer.encode(whole, special=False) == tokens + answer
        *records, asked = re.findall(r"code for (\w+) is (\d+)", whole)
        assert len(dict(records)) == 3
        assert asked in records
        assert tokens[slice(*prompts.value[i])] == answer
        assert prompts.position[i] == prompts.value_position[i] == prompts.value[i, 0]
        assert tokenizer.decode(tokens[prompts.key[i] :]).split()[0] == asked[0]
        assert (
            tokenizer.decode(tokens[-prompts.question[i] :]).split() == text.split("\n")[-1].split()
        )
        assert twins.tokens[i, prompts.position[i]] == twins.gold[i] != prompts.gold[i]


def test_fact_and_end_meet_every_pair_of_phases_whichever_moves(tokenizer):
    fixed = [*suite(tokenizer).fixed_texts(range(10), "evaluation")]
    distances = [(256 - position) % 10 for each in fixed for position in each.position]
    assert sorted(distances) == [*range(10)]
    moved = suite(tokenizer, vary_end=True).groups(range(10))
    pairs = {(each.tokens.shape[1] % 10, phase) for each in moved for phase in each.phase(10)}
    assert len(pairs) == 100


def test_an_example_depends_only_on_its_number_seed_and_split(tokenizer):
    (all_three,), (last,) = suite(tokenizer).groups(range(3)), suite(tokenizer).groups([2])
    assert np.array_equal(all_three.tokens[20:], last.tokens)
    others = suite(tokenizer, seed=1).groups([2]) + suite(tokenizer).groups([2], "calibration")
    assert not any(np.array_equal(each.answers, last.answers) for each in others)


@pytest.mark.parametrize("unmoved", [False, True])
@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize("fact", ["", "The vault", "40 817 B"])
def test_an_items_value_and_question_are_found_at_every_shift(tokenizer, fact, chat, unmoved):
    document = "It rained. The vault opens with 40 817 B"
    item = Item(id="x", document=document, question="What opens it?", answer="40 817 b", fact=fact)
    task = OwnTask((item,), tokenizer, 4, chat=chat, unmoved=unmoved)
    assert len(task.shifted(0)) == (1 if unmoved else 4)
    for each in task.shifted(0):
        tokens = each.query.tokens
        assert tokenizer.decode([tokens[at] for at in each.value]).strip() == "40 817 B"
        assert tokenizer.decode(tokens[-each.query.question :]).strip().startswith("What opens")
        assert (document + "\n\nWhat" in tokenizer.decode(tokens)) == unmoved


@pytest.mark.parametrize("unmoved", [False, True])
def test_under_a_scheme_a_chats_question_is_its_last_user_turn(tokenizer, unmoved):
    turns = [("user", "The key is 4081."), ("assistant", "Noted."), ("user", "Think. The key?")]
    messages = [{"role": role, "content": content} for role, content in turns]
    item = Item(id="x", messages=messages, answer="4081")
    for each in OwnTask((item,), tokenizer, 4, unmoved=unmoved, whole_turn=True).shifted(0):
        assert tokenizer.decode(each.query.tokens[-each.query.question :]).startswith("Think.")


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("default", {"task": "codes"}, "prose and digits"),
        ("code-mini", {"task": "codes", "length": 60}, "need at least"),
        ("code-mini", {"task": "codes", "records": 100}, "names"),
        ("code-mini", {"task": "codes", "padding": "prefix"}, "does not go with task='codes'"),
        ("code-mini", {"value_tokens": 3}, "goes with task='codes'"),
    ],
)
def test_what_does_not_fit_is_refused(model, options, words):
    with pytest.raises(interp.InterpError, match=words):
        interp.make_prompts(model, examples=1, **options)


def test_the_prompt_that_a_scheme_cuts_after_ends_in_a_word(tokenizer):
    (prompts,) = suite(tokenizer).groups([0])
    own = prompts.tokens.shape[1] - prompts.blank[0]
    assert tokenizer.decode(prompts.tokens[0, :own].tolist()).endswith(" is")
    assert not tokenizer.decode(prompts.tokens[0, own:].tolist()).strip()


@pytest.mark.hub
def test_a_user_gets_such_prompts_under_a_scheme(hub_tokenizer):
    words = hub_tokenizer(SMOL)
    (network := hf_network("llama")).resize_token_embeddings(len(words), mean_resizing=False)
    model = interp.wrap(network, words)
    with model.intervene(interp.ChunkKV(4, 4)):
        prompts = interp.make_prompts(model, task="codes", examples=1)
    assert {words.decode(row[-1:]) for row in prompts.tokens} == {" is"}
    assert words.decode(prompts.gold[:1]) == " "
