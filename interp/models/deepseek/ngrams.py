"""Which rows of Engram's tables a token looks up. No checkpoint stores any of this."""

from collections.abc import Iterator
from itertools import count, islice
from math import isqrt
from typing import Any

import numpy as np
import torch
from jaxtyping import Int
from tokenizers import Regex, normalizers
from torch import Tensor

from interp.models.deepseek.config import EngramConfig

_FOLD = normalizers.Sequence(
    [
        normalizers.NFKC(),
        normalizers.NFD(),
        normalizers.StripAccents(),
        normalizers.Lowercase(),
        normalizers.Replace(Regex("[ \t\r\n]+"), " "),
    ]
)
_TRIM = normalizers.Strip()
_SEED_PER_LAYER = 10_007


def token_classes(tokenizer: Any) -> Int[Tensor, " vocab"]:
    """Tokens that differ only in case, accents or white space share a class."""
    backend, ids = tokenizer.backend_tokenizer, range(len(tokenizer))
    numbers: dict[str, int] = {}
    classes = []
    for token, text in enumerate(backend.decode_batch([[i] for i in ids], False)):
        if "\ufffd" in text:  # A part of a character.
            label = backend.id_to_token(token)
        else:
            folded = _FOLD.normalize_str(text)
            trimmed = folded if folded == " " else _TRIM.normalize_str(folded)
            label = trimmed.replace("\ue000", " ") or text
        classes.append(numbers.setdefault(label, len(numbers)))
    return torch.tensor(classes, device="cpu")


class NgramHash:
    """One layer's. A column has a prime, and hashes the last 2 to ``max_ngram_size`` tokens."""

    def __init__(self, config: EngramConfig, layer: int) -> None:
        first = config.layer_ids.index(layer) * config.columns
        self.primes = list(islice(_primes(config.vocab_size), first, first + config.columns))
        # Products with a class then stay within int64.
        bound = max(1, (2**63 - 1) // config.compressed_vocab_size // 2)
        draws = np.random.default_rng(_SEED_PER_LAYER * layer)
        self.multipliers = (2 * draws.integers(0, bound, config.max_ngram_size) + 1).tolist()

    def rows(self, classes: Int[Tensor, "batch earlier+pos"]) -> Int[Tensor, "batch pos column"]:
        """``classes`` begins with the ``max_ngram_size - 1`` that come before the first token."""
        ngrams = classes.unfold(1, len(self.multipliers), 1).flip(-1)
        mixed, *earlier = (ngrams * classes.new_tensor(self.multipliers)).unbind(-1)
        orders = [mixed := mixed ^ product for product in earlier]
        primes = classes.new_tensor(self.primes)
        by_column = torch.stack(orders, -1).repeat_interleave(len(primes) // len(orders), -1)
        return by_column % primes + primes.cumsum(0) - primes


def _primes(least: int) -> Iterator[int]:
    return (n for n in count(max(2, least)) if all(n % d for d in range(2, isqrt(n) + 1)))
