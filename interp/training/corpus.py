"""A user's own text files, as next-token training data."""

import hashlib
import math
import warnings
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import ByteLevelBPETokenizer, Tokenizer
from transformers import PreTrainedTokenizerFast

from interp.checkpoints.locate import locate
from interp.checkpoints.pretrained import load_tokenizer
from interp.common.advice import spelled
from interp.common.limits import MAX_TEXT_BYTES
from interp.common.progress import progress_bar
from interp.errors import InterpError
from interp.models.retrofit.config import RetrofitConfig
from interp.readers.documents import read_documents, text_files
from interp.readers.text import decode_text
from interp.training.drills import drill, rare_tokens
from interp.training.recipe import Recipe, Stage

# Characters given to the tokenizer at a time, up to the next line break.
_PIECE = 1 << 18
OWN_TOKENIZER = "own"
_END, _BYTES = "<|endoftext|>", 256
_HELD_OUT_BATCHES = 64


class Corpus:
    """All the files' tokens in one row, with an end-of-text token after each file."""

    def __init__(self, recipe: Recipe, progress: bool) -> None:
        assert recipe.text is not None
        assert not isinstance(recipe.model, RetrofitConfig)
        paths = _text_files(recipe.text.files)
        if recipe.text.tokenizer == OWN_TOKENIZER:
            self.tokenizer = _new_tokenizer(paths, recipe.model.vocab_size)
        else:
            self.tokenizer = load_tokenizer(locate(recipe.text.tokenizer))
        if self.tokenizer is None:
            raise InterpError(f"text.tokenizer: {recipe.text.tokenizer} holds no tokenizer")
        if len(self.tokenizer) > recipe.model.vocab_size:
            raise InterpError(f"this tokenizer needs a model.vocab_size of {len(self.tokenizer)}")
        held_out = read_documents(recipe.text.held_out).texts if recipe.text.held_out else ()
        self.held_out = np.concatenate([[], *(x for text in held_out for x in self._encode(text))])
        with progress_bar("tokenise", len(paths), "files", progress) as bar:
            parts = []
            for path in paths:
                parts += self._encode(_text_of(path))
                bar.update()
        self.tokens = np.concatenate(parts)
        if len(self.tokens) <= (context := max(stage.context for stage in recipe.stages)):
            count = len(self.tokens)
            raise InterpError(f"the text has {count} tokens, too few for a context of {context}")

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.tokens.data).hexdigest()

    def batch(
        self, stage: Stage, rng: np.random.Generator
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Windows that start anywhere, so that no phase is favoured, and each token's successor."""
        windows = _windows(self.tokens, stage.context, stage.batch, rng)
        for window in windows[: math.ceil(stage.drills * stage.batch)]:
            drill(window, self._rare, rng)
        return windows[:, :-1], windows[:, 1:]

    def held_out_batches(self, context: int) -> list[tuple[NDArray[np.int64], NDArray[np.int64]]]:
        """The same for every model that has this tokenizer and context."""
        rng, count = (
            np.random.default_rng(0),
            _HELD_OUT_BATCHES if len(self.held_out) > context else 0,
        )
        batches = [_windows(self.held_out, context, 16, rng) for _ in range(count)]
        return [(windows[:, :-1], windows[:, 1:]) for windows in batches]

    @cached_property
    def _rare(self) -> NDArray[np.int64]:
        return rare_tokens(self.tokens)

    def _encode(self, text: str) -> list[NDArray[np.uint32]]:
        parts, start = [], 0
        while start < len(text):
            stop = text.find("\n", start + _PIECE) + 1 or len(text)
            parts.append(
                self.tokenizer.encode(text[start:stop], add_special_tokens=False, verbose=False)
            )
            start = stop
        end = self.tokenizer.eos_token_id
        return [np.array(part, np.uint32) for part in [*parts, [] if end is None else [end]]]


def _windows(
    tokens: np.ndarray, context: int, count: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    starts = rng.integers(len(tokens) - context, size=(count, 1))
    return tokens[starts + np.arange(context + 1)].astype(np.int64)


def _text_of(path: Path) -> str:
    try:
        return decode_text(path.read_bytes(), path)[0]
    except OSError as error:
        raise InterpError(f"cannot read {path}: {error.strerror}") from error


def _is_text(path: Path) -> bool:
    try:
        _text_of(path)
    except InterpError as error:
        warnings.warn(f"{error}, so it is skipped", stacklevel=2)
        return False
    return True


def _new_tokenizer(paths: list[Path], size: int) -> PreTrainedTokenizerFast:
    """Byte-level BPE, from the training text alone."""
    if size <= _BYTES:
        raise InterpError(f"a tokenizer of its own needs a model.vocab_size above {_BYTES}")
    learner = ByteLevelBPETokenizer()
    learner.train_from_iterator(
        map(_text_of, paths), size, special_tokens=[_END], show_progress=False
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(learner.to_str()), eos_token=_END
    )


def _text_files(names: tuple[str, ...]) -> list[Path]:
    """A file that is named must hold text. One that is found in a folder is skipped if not."""
    named = {Path(name).expanduser() for name in names}
    paths = [path for path in text_files(names) if path in named or _is_text(path)]
    if not paths:
        raise InterpError(
            f"this recipe trains on text: name files or folders with {spelled('text')}"
        )
    if (size := sum(path.stat().st_size for path in paths)) > MAX_TEXT_BYTES:
        raise InterpError(f"the text is {size:,} bytes, and the limit is {MAX_TEXT_BYTES:,}")
    return paths
