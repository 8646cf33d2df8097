"""The options of ``interp.filler``."""

import os
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import model_validator

from interp.checkpoints.card import Card
from interp.checkpoints.locate import bundled_models, locate
from interp.common.addresses import is_server
from interp.common.limits import MAX_MODULUS
from interp.common.options import UNSET, OneOrMany, option
from interp.options.run import RunOptions
from interp.options.shared import NEEDLES, Judged
from interp.options.values import LocalModel
from interp.readers.items import Item, Items
from interp.tasks import examples
from interp.tasks.tokenizer import WordTokenizer


class FillerOptions(RunOptions):
    positional = ("model", "prompt", "candidates")
    unused = (*NEEDLES, "half", "move", "examples", "metric", "seed", "columns", "keep_prompts")
    servers = True
    quoting = ("prompt",)

    prompt: str | None = option(
        None,
        "with chat, its last line starts the reply",
        None,
        "a piece of code, or a list of words",
    )
    candidates: Annotated[tuple[str, ...], OneOrMany] | None = option(
        None,
        "the two next tokens, as they would follow the prompt; each counts by its first token",
        {"nargs": 2, "metavar": ("A", "B")},
    )
    families: Annotated[tuple[str, ...], OneOrMany] | None = option(
        None,
        "the kind of filler: a docstring (A), comments with = or * (B, C), a reworded comment "
        "(D), or dots (plain); there may be several",
        {"name": "--family", "action": "append", "metavar": "{A,B,C,D,plain}"},
        default_text="A to D; for a lab model, plain",
    )
    shortest: int = option(24, "tokens in the shortest filler")
    modulus: int = option(16, "how many lengths of filler, in a row", UNSET, ge=2, le=MAX_MODULUS)

    @property
    def judged(self) -> Judged:
        return "first token"

    def items(self) -> Items:
        return _items(self)

    def _suite(self) -> dict[str, Any]:
        return super()._suite() | {"modulus": self.modulus}

    @model_validator(mode="after")
    def _one_prompt(self) -> Self:
        if (self.prompt is None) != (self.candidates is None) or len(self.candidates or "ab") != 2:
            raise ValueError("give a prompt and two candidates together, or neither")
        if not all(candidate.strip() for candidate in self.candidates or ()):
            raise ValueError("a candidate is blank: give two that can be seen")
        why = "does not apply: the sweep has one prompt and one metric"
        self.refuse(["task", "examples", "metric"], why)
        return self

    def without_effect(self) -> dict[str, str]:
        return super().without_effect() | dict.fromkeys(["seed", "shift"], "on a filler sweep")


def _items(options: FillerOptions) -> Items:
    """One for each family."""
    words = _reads_words(options)
    text, answer, rival = examples.WORDS if words else examples.CODE
    if options.prompt is not None and options.candidates is not None:
        text, answer, rival = options.prompt, *options.candidates
    fields: dict[str, object] = {"document": text}
    if options.chat:
        head, _, last = text.rpartition("\n")
        turns = [{"role": "user", "content": head or "Continue."}]
        if last:
            turns.append({"role": "assistant", "content": last})
        fields = {"messages": turns}
    fields |= {"answer": answer, "rival": rival, "filler_tokens": options.shortest}
    listed = {}
    for family in options.families or (["plain"] if words else "ABCD"):
        item = Item.parse({"id": family, "filler": family, **fields}, "")
        listed[item.filler] = item.model_copy(update={"id": item.filler})
    name = "the example prompt" if options.prompt is None else "the prompt"
    return Items(name=name, items=tuple(listed.values()))


def _reads_words(options: FillerOptions) -> bool:
    model = options.model
    if not LocalModel(model).is_named:
        model = getattr(model, "tokenizer", False)  # A function's may be a name.
        if not isinstance(model, str | os.PathLike):
            return isinstance(model, WordTokenizer)
    if is_server(model) and (model := options.tokenizer) is None:
        return options.served_model in bundled_models()
    source = locate(model)
    card = Card.read(source) if isinstance(source, Path) and source.is_dir() else None
    return card is not None and card.words is not None
