"""A design's figures over its training seeds."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from interp.stats.extremes import summaries_by_example
from interp.stats.haystacks import UNSHARED, Haystacks
from interp.stats.resampling import ALPHA, Array


def over_seeds(
    tables: Array, proportion: bool, haystacks: Haystacks = UNSHARED
) -> tuple[Array, Array]:
    """From [example, seed, phase]: the seeds' average of each summary, and [summary, 2] its 95%
    interval. That spans Student's intervals for the observed and the held-out summaries."""
    observed, held_out = summaries_by_example(tables, haystacks)
    # An example that is held out also helps to pick the others' phases, so it may count twice.
    ends = np.vstack(
        [
            _interval(observed, proportion, 1, haystacks),
            _interval(held_out, proportion, [1, 2, 2], haystacks),
        ]
    )
    least = [0, 0, 0] if proportion else [-np.inf, -np.inf, 0]
    spans = np.clip([ends.min(axis=0), ends.max(axis=0)], least, 1 if proportion else np.inf)
    return observed.mean(axis=(0, 1)), spans.T


def _interval(parts: Array, proportion: bool, weight: ArrayLike, haystacks: Haystacks) -> Array:
    """[2, summary], from [example, seed, summary]. All seeds were asked the same examples, so their
    spread leaves out the noise that they have in common."""
    examples, seeds = parts.shape[:2]
    if examples < 2:
        return np.outer([-np.inf, np.inf], np.ones(parts.shape[2]))
    between = parts.mean(axis=0).var(axis=0, ddof=1) / seeds
    own, of_mean = (
        x.var(axis=0, ddof=1) * haystacks.design_effect(x) for x in (parts, parts.mean(axis=1))
    )
    common = (seeds * of_mean - own.mean(axis=0)).clip(min=0) / (seeds - 1)
    # One made-up error, or seeds that are never wrong would be known to be flawless.
    common = (np.multiply(weight, common) + proportion / examples) / examples
    t_seeds, t_examples = stdtrit([seeds - 1, haystacks.freedom(examples)], 1 - ALPHA / 2)
    margin = np.sqrt(t_seeds**2 * between + t_examples**2 * common)
    return np.asarray(parts.mean(axis=(0, 1)) + np.array([-margin, margin]))
