"""Prompts as a user gets them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from interp.errors import InterpError
from interp.hooks.model.padding import PAD
from interp.tasks.prompts import Prompts


class PromptSet:
    """A row for each example at each phase. ``prompts[prompts.phase == 2]`` takes some.

    Attributes:
        tokens: [prompt, pos]. If lengths differ, shorter prompts have -100 in front, which the
            model takes for padding.
        gold: The right next token.
        rival: The wrong one that is right in ``swapped()``; -100 if the task has none.
        position: Where the key stands, from the prompt's own first token. For codes, the value.
        value_position: Where the value stands.
        phase: That position, modulo the task's modulus.
        example: Which example a prompt renders.
    """

    def __init__(self, rows: Sequence[Prompts], modulus: int) -> None:
        self._rows, self._modulus = list(rows), modulus
        longest = max((row.tokens.shape[1] for row in rows), default=0)
        tokens = np.full((len(rows), longest), PAD)
        for padded, row in zip(tokens, rows, strict=True):
            padded[longest - row.tokens.shape[1] :] = row.tokens[0]
        self.tokens: Int[Tensor, "prompt pos"] = torch.from_numpy(tokens)
        self.gold, self.position, self.value_position, self.example = (
            torch.tensor([int(getattr(row, name)[0]) for row in rows], dtype=torch.long)
            for name in ("gold", "position", "value_position", "example")
        )
        self.rival = torch.tensor(
            [int([PAD, *row.rivals[0]][-1]) for row in rows], dtype=torch.long
        )
        self.phase = torch.tensor([int(row.phase(modulus)[0]) for row in rows], dtype=torch.long)

    @classmethod
    def of(cls, groups: Sequence[Prompts], modulus: int) -> "PromptSet":
        return cls([group[i : i + 1] for group in groups for i in range(len(group))], modulus)

    def swapped(self) -> "PromptSet":
        """The same prompts with the target's value exchanged, or the corrupt ones of your items."""
        return PromptSet([row.swapped() for row in self._rows], self._modulus)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> "PromptSet":
        chosen = torch.arange(len(self))[index]
        if chosen.ndim > 1:
            raise InterpError("choose prompts by a number, a slice, a list or a mask")
        return PromptSet([self._rows[i] for i in chosen.reshape(-1).tolist()], self._modulus)

    def __repr__(self) -> str:
        return f"PromptSet({len(self)} prompts of up to {self.tokens.shape[1]} tokens)"
