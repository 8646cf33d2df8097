"""The phase that is marked is one at which the fact is split."""

import numpy as np
import pytest

import interp
from interp.tasks.words import ANIMALS, NAMES


def measured(model, tokens, lead=lambda number: None, **how):
    """Items whose answer has so many tokens, and whose fact starts ``lead`` tokens before it."""
    words, items = [*ANIMALS[:12], *NAMES[:12]], []
    for number in range(4):
        at = 6 + number
        item = {"document": " ".join(words), "question": words[at - 1]}
        item["answer"] = " ".join(words[at : at + tokens])
        items.append(item | {"fact": "" if lead(number) is None else words[at - lead(number)]})
    return interp.measure_phases(model, task=items, progress=False, **how).to_dict()


@pytest.mark.parametrize("tokens", [2, 4])
@pytest.mark.parametrize("lead", [None, 0, 3])
def test_a_long_answer_straddles_at_the_mark(default, tokens, lead):
    found = measured(default, tokens, lambda number: lead, modulus=16)
    assert len(found["boundaries"]) == 2
    assert np.take(found["straddles"], found["boundaries"]).tolist() == [1, 1]


def test_a_short_answer_is_split_from_its_key_at_the_mark(default):
    assert measured(default, 1)["boundaries"] == [7]


def test_items_that_straddle_at_different_phases_get_no_mark(default):
    assert measured(default, 2, lambda number: number)["boundaries"] == []
