"""The options of ``interp.attribute``."""

from typing import Annotated, Literal, Self

from pydantic import PositiveInt, ValidationInfo, field_validator, model_validator

from interp.common.options import OneOrMany, option
from interp.experiments.attribute.path.names import parse_part, parse_receivers
from interp.options.run import RunOptions
from interp.options.shared import Judged, UnitOptions

Role = Literal["final", "key", "value", "needle", "all"]

FORCED_QUERIES = 16

_USED_BY = {
    "sites": ["patch"],
    "donor": ["patch", "gradient", "path"],
    "from_phase": ["patch", "gradient", "path"],
    "at": ["patch", "path"],
    "unit": ["direct", "patch", "gradient", "path", "tokens"],
    "senders": ["path"],
    "receivers": ["path"],
    "budgets": ["selection"],
    "last": ["selection"],
}


_METRICS = {
    "direct": ["logit-diff"],
    "gradient": ["logit-diff", "logprob"],
    "stages": ["accuracy"],
    "probe": ["accuracy"],
    "tokens": ["logit-diff"],
}


class Method(UnitOptions):
    method: Literal[
        "direct", "patch", "gradient", "stages", "tokens", "lens", "path", "selection", "probe"
    ] = option(
        "direct",
        "each part's share of the answer's logit (direct), and its source tokens (tokens), "
        "activation patching (patch), its linear estimate (gradient), path patching (path), "
        "whether a miss was in writing, selecting or reading (stages), what each layer would "
        "answer (lens), what the indexer drops (selection), or what a pooled window stores "
        "(probe)",
    )
    sites: Annotated[tuple[str, ...], OneOrMany] | None = option(
        None,
        "for patch: a site, or the end of a site's name for every layer; there may be several; a "
        "site with heads is patched head by head",
        {"name": "--site", "action": "append", "metavar": "NAME"},
        default_text="attn.hook_z",
        min_length=1,
    )
    donor: Literal["value", "phase"] | None = option(
        None,
        "patch from the prompt with another value, or at a strong phase; the first shows what "
        "carries the answer, and the second what a weak phase lacks",
        default_text="value",
    )
    from_phase: int | None = option(
        None, "the donor's phase", default_text="the best on other examples", ge=0
    )
    at: Role | None = option(
        None,
        "patch the final token, the key, the value, both (needle) or all; for a site of entries, "
        "those that hold them",
        default_text="final, or for entries needle",
    )

    senders: Annotated[tuple[str, ...], OneOrMany] | None = option(
        None,
        "for path: where paths start, a head or an MLP such as L4H0 or L4MLP; there may be several",
        {"name": "--from", "action": "append", "metavar": "PART"},
        default_text="each one",
        min_length=1,
    )
    receivers: Annotated[tuple[str, ...], OneOrMany] | None = option(
        None,
        "for path: where paths end, such as L12H3.q, .k, .v or .gate, L12H3 for the first three, "
        "L12MLP or logits; there may be several",
        {"name": "--to", "action": "append", "metavar": "INPUT"},
        default_text="the logits, and with senders every later input",
        min_length=1,
    )
    budgets: Annotated[tuple[PositiveInt, ...], OneOrMany] | None = option(
        None,
        "for selection: also let each query keep this many blocks; there may be several",
        {"name": "--budget", "action": "append", "type": int, "metavar": "N"},
        min_length=1,
    )
    last: int | None = option(
        None,
        "for selection: force blocks for this many final queries",
        default_text=str(FORCED_QUERIES),
        ge=1,
    )

    @field_validator("senders", "receivers")
    @classmethod
    def _readable(
        cls, given: tuple[str, ...] | None, info: ValidationInfo
    ) -> tuple[str, ...] | None:
        names = [name for each in given or () for name in each.split(",")]
        for name in names:
            (parse_part if info.field_name == "senders" else parse_receivers)(name)
        return tuple(names) or None


class AttributeOptions(Method, RunOptions):
    positional = ("model", "method")
    edits = True

    @property
    def judged(self) -> Judged:
        return super().judged if self.method == "selection" else "first token"

    @property
    def can_move_grid(self) -> bool:
        return self.method == "selection"

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        for name, methods in _USED_BY.items():
            if getattr(self, name) is not None and self.method not in methods:
                raise ValueError(
                    f"{name} goes with method {' or '.join(methods)}, not {self.method}"
                )
        if self.from_phase is not None and self.donor != "phase":
            raise ValueError("from_phase goes with donor phase")
        allowed = _METRICS.get(self.method, [self.metric])
        if self.has("metric") and self.metric not in allowed:
            raise ValueError(f"method {self.method} takes metric {' or '.join(allowed)}, or none")
        return self
