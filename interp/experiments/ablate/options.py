"""The options of ``interp.ablate``."""

from typing import Annotated, Any, Literal

from pydantic import PositiveInt, field_validator

from interp.common.heads import Head, HeadLayout, Part, Reads, parse_parts
from interp.common.limits import MAX_EXAMPLES
from interp.common.options import OneOrMany, option
from interp.errors import InterpError
from interp.options.run import RunOptions
from interp.options.shared import HEAD_FLAG, UnitOptions


class Knockouts(UnitOptions):
    heads: Annotated[tuple[str, ...], OneOrMany] = option(
        "all",
        'one knockout or several, each "L12H3", a whole layer "L12", an MLP "L12MLP", or '
        "some that go together, "
        '"L3H0+L12H3"; "all" is each head in turn and "layers" each layer',
        HEAD_FLAG,
    )
    keep_only: bool = option(False, "keep what is named, and knock out every other head and MLP")
    mode: Literal["mean", "zero", "resample"] = option(
        "mean",
        "what replaces a head's output: its mean over separate examples, zero, or (resample) its "
        "output on a separate example at the same phase",
    )
    positions: Literal["final", "all"] | PositiveInt = option(
        "final", "the final position, this many last ones, or all", {"metavar": "{final,K,all}"}
    )
    reads: Reads = option(
        "all", "knock out all of a head's output, or only its local or its compressed reads"
    )
    selection: Literal["recomputed", "frozen"] = option(
        "recomputed", "whether later indexers are recomputed, or frozen to their clean choice"
    )
    calibration: int = option(
        16, "examples behind the mean, each at every phase", ge=1, le=MAX_EXAMPLES
    )

    @field_validator("heads")
    @classmethod
    def _readable(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not names:
            raise ValueError("name at least one, such as L12H3")
        for name in names:
            if name not in ("all", "layers"):
                parse_parts(name)
        return names

    @field_validator("positions", mode="before")
    @classmethod
    def _known(cls, value: Any) -> Any:
        if value not in ("final", "all") and not (str(value).isdecimal() and int(value) > 0):
            raise ValueError(f"{value!r} is not final, all, or a number of last positions")
        return value

    def last(self, length: int) -> int | None:
        """How many final positions are edited; ``None`` for all."""
        if isinstance(self.positions, str):
            return 1 if self.positions == "final" else None
        if self.positions > length:
            raise InterpError(f"positions is {self.positions}, but a prompt has {length} tokens")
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
        idle = {} if self.mode == "mean" else {"calibration": f"on {self.mode} ablation"}
        return super().without_effect() | idle

    def implied_flags(self) -> list[str]:
        return [] if self.has("heads") else ["--head", "all"]
