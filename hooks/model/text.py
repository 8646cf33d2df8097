"""From text to token ids and back, under TransformerLens's names."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from interp.errors import InterpError
from interp.hooks.info import ModelInfo
from interp.hooks.model.padding import PAD, Padding
from interp.tasks.tokenizer import Tokenizer

Tokens = str | Sequence[str] | Sequence[int] | Sequence[Sequence[int]] | Tensor | np.ndarray
Side = Literal["left", "right"]


class Tokenising:
    cfg: ModelInfo
    tokenizer: Tokenizer | None

    def to_tokens(
        self,
        text: str | Sequence[str],
        prepend_bos: bool | None = None,
        padding_side: Side = "right",
    ) -> Int[Tensor, "batch pos"]:
        """The ids that the model sees, by default with any BOS that its tokenizer adds.

        Shorter texts are padded with -100, which the model takes for padding without a mask.
        """
        if padding_side not in ("left", "right"):
            raise InterpError(f"padding_side {padding_side!r}: use left or right")
        texts = [text] if isinstance(text, str) else text
        if not _are_texts(texts):
            raise InterpError("give a text, or a list of texts")
        rows = [torch.tensor(self._encode(each, prepend_bos), dtype=torch.long) for each in texts]
        return pad_sequence(rows, True, PAD, padding_side).to(self.cfg.device)

    def to_string(self, tokens: Sequence[int] | Tensor, by_row: bool = False) -> Any:
        """One text; with ``by_row``, a list with one for each row, less its padding."""
        ids = torch.as_tensor(tokens)
        if by_row:
            return [self.to_string(row[row != PAD]) for row in torch.atleast_2d(ids)]
        listed = ids.flatten().tolist()
        for token in listed:
            if not isinstance(token, int) or not 0 <= token < self.cfg.d_vocab:
                raise InterpError(f"{token} is no token id: those lie in 0-{self.cfg.d_vocab - 1}")
        return self._tokenizer().decode(listed)

    def to_str_tokens(self, tokens: Tokens, prepend_bos: bool | None = None) -> list[Any]:
        """Each token's text; for several prompts, a list for each."""
        if not isinstance(tokens, str) and _are_texts(tokens):
            return [self.to_str_tokens(str(text), prepend_bos) for text in tokens]
        ids = self._encode(tokens, prepend_bos) if isinstance(tokens, str) else tokens
        rows = torch.atleast_2d(torch.as_tensor(ids))
        texts = [[self.to_string(token) for token in row if token != PAD] for row in rows]
        return texts[0] if len(texts) == 1 else texts

    def to_single_token(self, text: str) -> int:
        """The id of a text that is one token; any other raises."""
        if len(ids := self._encode(text, prepend_bos=False)) != 1:
            raise InterpError(f"{text!r} is {len(ids)} tokens: {self.to_str_tokens(text, False)}")
        return ids[0]

    def _encode(self, text: str, prepend_bos: bool | None) -> list[int]:
        tokenizer = self._tokenizer()
        if not prepend_bos:
            return tokenizer.encode(text, special=prepend_bos is None)
        if (bos := getattr(getattr(tokenizer, "original", None), "bos_token_id", None)) is None:
            raise InterpError(f"{self.cfg.name}'s tokenizer has no BOS: leave prepend_bos out")
        return [bos, *tokenizer.encode(text, special=False)]

    def _ids(self, tokens: Any, prepend_bos: bool | None, side: Side) -> Int[Tensor, "batch pos"]:
        if isinstance(tokens, str) or _are_texts(tokens):
            tokens = self.to_tokens(tokens, prepend_bos, side)
        elif prepend_bos:
            raise InterpError("prepend_bos is for text: token ids are taken as they are")
        try:
            ids = torch.atleast_2d(torch.as_tensor(tokens)).cpu()
        except (TypeError, ValueError, RuntimeError) as error:
            raise InterpError(
                "give one string, a list of strings, or token ids [batch, pos] in rows of equal "
                "length (pad them and pass attention_mask)"
            ) from error
        if ids.ndim != 2 or ids.numel() == 0 or ids.is_floating_point():
            raise InterpError(
                f"tokens must be integer ids [batch, pos], not {ids.dtype} {list(ids.shape)}"
            )
        return ids.long()

    def _prepare(
        self,
        tokens: Tokens,
        mask: Tensor | None,
        prepend_bos: bool | None = None,
        side: Side = "left",
    ) -> tuple[Tensor, Padding | None]:
        ids, padding = self._ids(tokens, prepend_bos, side), None
        if mask is None and (ids == PAD).any() and (ids != PAD).any(dim=1).all():
            mask = ids != PAD
        if mask is not None:
            padding = Padding(torch.atleast_2d(torch.as_tensor(mask)), ids.shape)
            ids = padding.to_computed(ids.where(padding.real, 0), ("batch", "pos"))
        if ids.min() < 0 or ids.max() >= self.cfg.d_vocab:
            raise InterpError(f"token ids must lie in 0-{self.cfg.d_vocab - 1}")
        return ids, padding

    def _tokenizer(self) -> Tokenizer:
        if self.tokenizer is None:
            raise InterpError("this model has no tokenizer: pass token ids, or wrap it with one")
        return self.tokenizer


def _are_texts(given: object) -> bool:
    return (
        isinstance(given, list | tuple) and bool(given) and all(isinstance(x, str) for x in given)
    )
