"""What a run would take, as a dry run estimates it."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from interp.errors import format_bytes


class Effort(NamedTuple):
    """What a job says of its own work.

    Attributes:
        passes: For each prompt, in clean passes.
        setup: How many more examples it runs, once, before its first row.
        reply_tokens: The longest reply that it asks for, under each of its ``conditions``.
        forking: How many of its passes go on from a stem, where prompts share one.
    """

    conditions: int
    passes: float
    setup: int
    reply_tokens: int
    forking: float = 1


@dataclass(frozen=True)
class Cost:
    """Of the work that is still to do. A figure that does not apply is ``None``.

    Attributes:
        prompt_tokens: Their sum over the prompts; for a server, over the requests.
        reply_tokens: The most that the model can generate.
        cached_tokens: How many of those a server's prefix cache should give, if any is shared.
        dollars: For the prompt tokens, with those hits.
        dollars_without_hits: With none. No prompt is then asked again to check the cache.
        passes: The work for each prompt, in clean passes.
        long_passes: How many shared prefixes are computed, if any is shared.
        batch_bytes: What a batch of ``batch`` prompts takes, beside ``weight_bytes``.
        operations: Floating-point operations in the weights' products, attention and the indexer.
        seconds: For one worker on this machine, with as much loading as the dry run did.
    """

    model: str
    prompts: int
    prompt_tokens: int
    requests: int | None = None
    reply_tokens: int | None = None
    cached_tokens: int | None = None
    dollars: float | None = None
    dollars_without_hits: float | None = None
    passes: float | None = None
    long_passes: int | None = None
    weight_bytes: int | None = None
    batch: int | None = None
    batch_bytes: int | None = None
    operations: float | None = None
    seconds: float | None = None
    notes: tuple[str, ...] = ()

    def then(self, other: "Cost") -> "Cost":
        """This job, and another on the same prompts."""
        names = ["passes", "operations", "seconds"]
        if self.requests is not None:
            names = ["requests", "prompt_tokens", "reply_tokens"]
        optional = ("long_passes", "cached_tokens", "dollars", "dollars_without_hits")
        names += [x for x in optional if (getattr(self, x), getattr(other, x)) != (None, None)]
        sums: dict[str, Any] = {
            x: (getattr(self, x) or 0) + (getattr(other, x) or 0) for x in names
        }
        return replace(max(self, other, key=lambda cost: cost.prompts), **sums)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        lines = [f"Dry run of {self.model}; these are estimates."]
        if self.requests is not None:
            lines.append(
                f"{self.requests:,} requests to send, with {self.prompt_tokens:,} prompt tokens "
                f"and at most {self.reply_tokens:,} reply tokens."
            )
        elif self.passes is None:
            lines.append(f"Work: {self.prompts:,} prompts, {self.prompt_tokens:,} tokens.")
        else:
            lines += [
                f"Work: {self.prompts:,} prompts, {self.prompt_tokens:,} tokens, "
                f"{self.passes:,.2f} clean passes over each, {self.operations:.1e} operations.",
                f"Memory: {format_bytes(self.weight_bytes or 0)} of weights, and up to "
                f"{format_bytes(self.batch_bytes or 0)} for a batch of {self.batch}.",
            ]
        if self.long_passes is not None:
            lines.append(
                f"Long passes: {self.long_passes:,}, each over a prefix that prompts share."
            )
        if self.cached_tokens is not None:
            lines.append(f"The server's prefix cache should give {self.cached_tokens:,} tokens.")
        if self.dollars is not None and self.dollars_without_hits is not None:
            lines.append(
                f"Cost of the prompts: {in_dollars(self.dollars)} with cache hits, and "
                f"{in_dollars(self.dollars_without_hits)} without."
            )
        if self.requests is None and self.reply_tokens:
            lines.append(f"That work allows for replies of {self.reply_tokens:,} tokens in all.")
        if self.seconds is not None:
            lines.append(f"Time: {_duration(self.seconds)} for one worker on this machine.")
        return "\n".join([*lines, *self.notes])


def in_dollars(amount: float) -> str:
    """To the cent, or else to two digits."""
    places = 1 - math.floor(math.log10(amount)) if 0 < amount < 0.1 else 2
    return f"${amount:,.{places}f}"


def _duration(seconds: float) -> str:
    for size, unit in ((86_400, "days"), (3_600, "hours"), (60, "minutes")):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.1f} seconds"
