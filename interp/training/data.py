"""Successor recall, the task that lab models are trained on."""

import numpy as np
from numpy.typing import NDArray

from interp.training.recipe import Stage

FILLER_ID = 0


def successor_batch(
    vocab_size: int, stage: Stage, rng: np.random.Generator
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Tokens [batch, pos] that end with the queries, and the answers [batch, query].

    A row is filler, a run of distinct tokens, filler, and then some of those tokens again. The
    answer to each is the token that followed it. Any token can be a key, and the run starts
    anywhere in the filler.
    """
    rows, queries = np.arange(stage.batch)[:, None], stage.queries or stage.context - 1

    def distinct(among: int, count: int) -> NDArray[np.int64]:
        return rng.random((stage.batch, among)).argsort(axis=1)[:, :count]

    filler = int(rng.integers(*stage.filler, endpoint=True))
    context = 1 + distinct(vocab_size - 1, stage.context)
    asked = distinct(stage.context - 1, queries)
    tokens = np.full((stage.batch, filler + stage.context + queries), FILLER_ID)
    starts = rng.integers(0, filler, (stage.batch, 1), endpoint=True)
    tokens[rows, starts + np.arange(stage.context)] = context
    tokens[:, -queries:] = context[rows, asked]
    return tokens, context[rows, asked + 1]
