import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import interp
from interp.tasks import balance
from interp.tasks.suites import build_suite
from interp.tasks.tokenizer import HubTokenizer, WordTokenizer
from interp.tasks.words import ANIMALS, NAMES, WORDS


def ids_suite(**options):
    return build_suite(None, 400, {}, **options)


def moments(distribution, residue, modulus):
    offsets = np.arange(len(distribution))[residue::modulus]
    weights = distribution[residue::modulus]
    mean = np.average(offsets, weights=weights)
    return mean, np.average((offsets - mean) ** 2, weights=weights)


def test_the_papers_short_suite_has_mean_72_and_variance_209():
    distribution = balance.offset_distribution(144, 24)
    assert np.flatnonzero(distribution)[[0, -1]].tolist() == [24, 120]
    for residue in range(24):
        assert moments(distribution, residue, 24) == pytest.approx((72, 209))


@given(st.integers(2, 40), st.integers(0, 300))
def test_depth_has_one_mean_and_variance_at_every_residue(modulus, spare):
    distribution = balance.offset_distribution(balance.least_filler(modulus) + spare, modulus)
    found = np.array([moments(distribution, residue, modulus) for residue in range(modulus)])
    assert np.ptp(found, axis=0) == pytest.approx([0, 0], abs=1e-7)


def test_a_sample_is_balanced_too():
    position = ids_suite(modulus=24).prompts(range(256)).position.reshape(256, 24)
    # Independent draws would give a standard error of 0.9 tokens at each residue.
    assert np.ptp(position.mean(axis=0)) < 0.8
    assert np.ptp(position.std(axis=0)) < 1.5


@given(
    st.integers(2, 13),
    st.integers(50, 400),
    st.sampled_from(["prefix", "in-sequence"]),
    st.integers(0, 99),
)
def test_an_example_differs_between_phases_only_in_its_filler(modulus, length, padding, seed):
    suite = ids_suite(modulus=modulus, length=length, padding=padding, seed=seed)
    prompts = suite.prompts([3])
    assert prompts.tokens.shape == (modulus, length)
    assert (prompts.position % modulus).tolist() == list(range(modulus))
    for row, position, gold in zip(prompts.tokens, prompts.position, prompts.gold, strict=True):
        assert np.flatnonzero(row == row[-1]).tolist() == [position, length - 1]
        assert np.flatnonzero(row == gold).tolist() == [position + 1]
        assert row[row != 0].tolist() == prompts.tokens[0][prompts.tokens[0] != 0].tolist()
    assert set(prompts.rivals[0]) == set(prompts.tokens[0]) & set(suite.lexicon.values) - {gold}


def test_in_sequence_padding_is_the_papers_at_its_size():
    suite = ids_suite(modulus=24, records=64, padding="in-sequence")
    assert (suite.filler, suite.target, suite.demos) == (144, 24, 8)
    for row in suite.prompts(range(2)).tokens:
        keys = np.flatnonzero(np.isin(row, suite.lexicon.keys))
        gaps = np.diff(keys[:65]) - 2
        assert (keys[0], gaps[-1]) == (24, 24)
        assert gaps[:-1].max() <= 4
        assert gaps[:-1].sum() == 96


def test_examples_depend_only_on_seed_split_and_number():
    suite = ids_suite()
    assert (suite.prompts(range(40)).tokens[-8:] == suite.prompts([39]).tokens).all()
    others = suite.prompts(range(40), "calibration"), ids_suite(seed=1).prompts(range(40))
    records = [
        {tuple(row[row != 0]) for row in p.tokens} for p in (suite.prompts(range(40)), *others)
    ]
    assert len(set.union(*records)) == 120


def test_a_cards_records_yield_to_a_shorter_length_and_its_length_to_a_larger_modulus():
    card = {"records": 24, "length": 120, "demos": 0, "end": ""}

    def sizes(**options):
        suite = build_suite(WordTokenizer(WORDS), len(WORDS), card, **options)
        return suite.records, suite.length

    assert sizes() == sizes(modulus=24) == (24, 120)
    assert sizes(length=40) == (9, 40)
    assert sizes(length=500) == (24, 500)
    assert sizes(modulus=48) == (24, 190)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"length": 20}, "need at least 30 tokens"),
        ({"length": 60, "records": 30}, "30 records"),
        ({"records": 500}, "distinct words for 199"),
        ({"task": "text"}, "use task ids"),
    ],
)
def test_a_suite_that_cannot_be_built_is_refused(options, message):
    with pytest.raises(interp.InterpError, match=message):
        ids_suite(**options)


class Merging(WordTokenizer):
    """Reads some pairs of words as one token, as subword tokenizers do at a seam."""

    def __init__(self, keys):
        super().__init__(WORDS)
        self.keys = keys

    def encode(self, text, special=True):
        for key in self.keys:
            text = text.replace(f". {key} ", f"{key} ")
        return super().encode(text)


def test_an_example_that_retokenising_moves_is_drawn_again():
    tokenizer = Merging(ANIMALS[:20])
    for row in build_suite(tokenizer, len(WORDS), {}).prompts(range(12)).tokens.tolist():
        assert tokenizer.encode(tokenizer.decode(row)) == row
    with pytest.raises(interp.InterpError, match="would move their phases"):
        build_suite(Merging(ANIMALS), len(WORDS), {}).prompts([0])


def test_an_unknown_word_is_named():
    with pytest.raises(interp.InterpError, match=r"'cats' is not one of .*nearest: cat"):
        WordTokenizer(WORDS).encode("dog Bob cats")


@pytest.mark.hub
@pytest.mark.parametrize("padding", ["prefix", "in-sequence"])
@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", 0),
        ("distilgpt2", 0),
        ("FacebookAI/roberta-base", 1),
        ("google-t5/t5-small", 0),
        ("google-bert/bert-base-uncased", 1),
    ],
)
def test_text_prompts_tokenise_to_what_was_intended(name, start, padding, hub_tokenizer):
    tokenizer = hub_tokenizer(name)
    suite = build_suite(HubTokenizer(tokenizer), len(tokenizer), {}, padding=padding, records=100)
    prompts = suite.prompts(range(2))
    assert suite.describe()["start_tokens"] == start
    for row, position, gold in zip(prompts.tokens, prompts.position, prompts.gold, strict=True):
        ids = tokenizer.encode(tokenizer.decode([*row[start:], gold]))
        assert ids[: len(row) + 1] == [*row, gold]
        assert (ids[position], ids[position + 1]) == (row[-1], gold)


def test_the_word_lists_have_no_repeats():
    assert len(set(WORDS)) == 1 + len(ANIMALS) + len(NAMES) == 129
