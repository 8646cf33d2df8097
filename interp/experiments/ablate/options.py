"""The options of ``interp.ablate``."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import PositiveInt, field_validator, model_validator

from interp.common.advice import spelled
from interp.common.heads import Head, HeadLayout, Part, Reads, Slot, parse_parts, parse_slots
from interp.common.limits import MAX_EXAMPLES
from interp.common.options import OneOrMany, option
from interp.errors import InterpError
from interp.options.run import RunOptions
from interp.options.shared import HEAD_FLAG, UnitOptions
from interp.tasks.prompts import Task

Places = Literal["final", "all", "first-key", "second-key", "keys"]
_MENTIONS = {"first-key": slice(1), "second-key": slice(1, 2), "keys": slice(None)}
# A rank among fewer random groups is never as rare as 5%.
FEWEST_RANDOM = 19


class Knockouts(UnitOptions):
    heads: Annotated[tuple[str, ...], OneOrMany] = option(
        "all",
        'one knockout or several, each "L12H3", a whole layer "L12", an MLP "L12MLP", or '
        "some that go together, "
        '"L3H0+L12H3"; "all" is each head in turn and "layers" each layer; "L0S3" is the channels '
        'of layer 0 whose gates prefer slot 3, "L0S" each such group there, and "slots" each in '
        "the layers of the smallest stride",
        HEAD_FLAG,
    )
    keep_only: bool = option(False, "knock out every head and MLP but those named")
    mode: Literal["mean", "zero", "resample"] = option(
        "mean",
        "what replaces a head's output; the mean is over separate examples, and resample takes "
        "its output on a separate example at the same phase",
    )
    positions: Places | PositiveInt = option(
        "final",
        "where to knock out: at the final position, the last K, or all, which costs a pass for "
        "each knockout; or where a needle suite's question names the key first, second, or each "
        "time",
        {"metavar": "{final,K,all,first-key,second-key,keys}"},
    )
    reads: Reads = option(
        "all",
        "knock out all of a head's output, or only what it reads from the last few (local) "
        "tokens, or from pooled windows",
    )
    selection: Literal["recomputed", "frozen"] = option(
        "recomputed", "whether later indexers are recomputed, or frozen to their clean choice"
    )
    calibration: int = option(
        16, "examples behind the mean, each at every phase", ge=1, le=MAX_EXAMPLES
    )
    random_groups: int = option(
        FEWEST_RANDOM,
        "against how many random groups of its size a group of channels is tested; each takes a "
        "pass, and 0 skips the test",
        ge=0,
        le=9999,
    )

    @field_validator("heads")
    @classmethod
    def _readable(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not names:
            raise ValueError("name at least one, such as L12H3")
        for name in names:
            if name not in ("all", "layers") and not parse_slots(name):
                parse_parts(name)
        if len({bool(parse_slots(name)) for name in names}) > 1:
            raise ValueError("groups of channels and heads need a run each")
        return names

    @field_validator("random_groups")
    @classmethod
    def _enough(cls, count: int) -> int:
        if 0 < count < FEWEST_RANDOM:
            raise ValueError(f"the test cannot reach 5% with under {FEWEST_RANDOM}; 0 skips it")
        return count

    @model_validator(mode="after")
    def _suits_slots(self) -> Self:
        if self.slots():
            why = "is for heads: a group of channels is set to its mean, or zero, in every entry"
            unfit = {
                "keep_only": self.keep_only,
                "mode": self.mode == "resample",
                "positions": self.positions != "all",
                "reads": self.reads == "local",
                "selection": self.selection == "frozen",
            }
            for name in (name for name, is_unfit in unfit.items() if is_unfit and self.has(name)):
                raise InterpError(f"{spelled(name, getattr(self, name))} {why}")
        return self

    def slots(self) -> list[tuple[Slot, ...]]:
        """The groups of channels in each knockout; empty if the knockouts are of heads."""
        return [slots for name in self.heads if (slots := parse_slots(name))]

    @field_validator("positions", mode="before")
    @classmethod
    def _known(cls, value: Any) -> Any:
        if value not in get_args(Places) and not (str(value).isdecimal() and int(value) > 0):
            raise ValueError(
                f"{value!r} is not {', '.join(get_args(Places))}, or a number of last positions"
            )
        return value

    def mask(self, task: Task) -> tuple[int, ...]:
        """If only mentions of the key are edited, how many tokens follow each edited one."""
        if not isinstance(self.positions, str) or self.positions not in _MENTIONS:
            return ()
        mentions, asked = task.key_mentions(), spelled("positions", self.positions)
        if not mentions:
            raise InterpError(
                f"{asked} is for a needle suite, whose question names a key: give a number of last "
                f"positions, or {spelled('task', 'text')}"
            )
        if not (chosen := mentions[_MENTIONS[self.positions]]):
            raise InterpError(
                f"{asked} needs a question that names the key twice, and this one names it once: "
                f"use {spelled('positions', 'first-key')}, or the worded {spelled('task', '128k')}"
            )
        return tuple(-1 - at for mention in chosen for at in mention)

    def last(self, task: Task) -> int | None:
        """How many final positions hold the edits; ``None`` for all."""
        if mask := self.mask(task):
            return max(mask) + 1
        if isinstance(self.positions, str):
            return 1 if self.positions == "final" else None
        if self.positions > task.length:
            raise InterpError(
                f"positions is {self.positions}, but a prompt has {task.length} tokens"
            )
        return self.positions

    def groups(self, layout: HeadLayout, swept: list[int]) -> list[tuple[Part, ...]]:
        """The heads of each knockout. ``all`` and ``layers`` cover the ``swept`` layers."""
        groups: list[tuple[Part, ...]] = []
        for name in self.heads:
            if name == "all":
                groups += [(head,) for head in layout.all() if head.layer in swept]
            elif name == "layers":
                groups += [(Head(layer),) for layer in swept]
            else:
                groups.append(parse_parts(name))
        if self.keep_only and not {"all", "layers"} & {*self.heads}:
            return [tuple(dict.fromkeys(part for group in groups for part in group))]
        return groups


class AblateOptions(Knockouts, RunOptions):
    positional = ("model", "heads")
    edits = True

    @property
    def can_move_grid(self) -> bool:
        return True

    def without_effect(self) -> dict[str, str]:
        if self.slots():
            return super().without_effect() | {"unit": "on groups of channels"}
        idle = {} if self.mode == "mean" else {"calibration": f"on {self.mode} ablation"}
        return super().without_effect() | idle | {"random_groups": "on heads"}

    def implied_flags(self) -> list[str]:
        return [] if self.has("heads") else ["--head", "all"]
