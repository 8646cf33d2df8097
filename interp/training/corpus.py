"""A user's own text files, as next-token training data."""

import hashlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from interp.checkpoints.locate import locate
from interp.checkpoints.pretrained import load_tokenizer
from interp.common.limits import MAX_TEXT_BYTES
from interp.common.progress import progress_bar
from interp.errors import InterpError
from interp.models.retrofit.config import RetrofitConfig
from interp.readers.text import decode_text
from interp.training.recipe import Recipe, Stage

# Characters given to the tokenizer at a time, up to the next line break.
_PIECE = 1 << 18


class Corpus:
    """All the files' tokens in one row, with an end-of-text token after each file."""

    def __init__(self, recipe: Recipe, progress: bool) -> None:
        assert recipe.text is not None
        assert not isinstance(recipe.model, RetrofitConfig)
        paths = _text_files(recipe.text.files)
        self.tokenizer = load_tokenizer(locate(recipe.text.tokenizer))
        if self.tokenizer is None:
            raise InterpError(f"text.tokenizer: {recipe.text.tokenizer} holds no tokenizer")
        if len(self.tokenizer) > recipe.model.vocab_size:
            raise InterpError(f"this tokenizer needs a model.vocab_size of {len(self.tokenizer)}")
        with progress_bar("tokenise", len(paths), "files", progress) as bar:
            parts = []
            for path in paths:
                parts += self._encode(path)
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
        starts = rng.integers(len(self.tokens) - stage.context, size=(stage.batch, 1))
        windows = self.tokens[starts + np.arange(stage.context + 1)].astype(np.int64)
        return windows[:, :-1], windows[:, 1:]

    def _encode(self, path: Path) -> list[NDArray[np.uint32]]:
        try:
            text, _ = decode_text(path.read_bytes(), path)
        except OSError as error:
            raise InterpError(f"cannot read {path}: {error.strerror}") from error
        if "\0" in text:
            raise InterpError(f"{path} is not a text file")
        parts, start = [], 0
        while start < len(text):
            stop = text.find("\n", start + _PIECE) + 1 or len(text)
            parts.append(
                self.tokenizer.encode(text[start:stop], add_special_tokens=False, verbose=False)
            )
            start = stop
        end = self.tokenizer.eos_token_id
        return [np.array(part, np.uint32) for part in [*parts, [] if end is None else [end]]]


def _text_files(names: tuple[str, ...]) -> list[Path]:
    """The files named, and the ``.txt`` files below any folder named."""
    paths = []
    for path in (Path(name).expanduser() for name in names):
        found = (
            sorted(p for p in path.rglob("*") if p.suffix.lower() == ".txt")
            if path.is_dir()
            else [path]
        )
        if not found or not all(file.is_file() for file in found):
            raise InterpError(f"{path} is not a file, or a folder with .txt files")
        paths += found
    if not paths:
        raise InterpError("this recipe trains on text: name files or folders with --text")
    if (size := sum(path.stat().st_size for path in paths)) > MAX_TEXT_BYTES:
        raise InterpError(f"the text is {size:,} bytes, and the limit is {MAX_TEXT_BYTES:,}")
    return paths
