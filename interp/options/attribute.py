"""The options of attribution. Checked before anything slow is loaded."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from interp.common.heads import Unit
from interp.common.schema import Schema

Method = Literal["direct", "patch", "gradient", "stages"]
Donor = Literal["value", "phase"]
Role = Literal["final", "key", "value", "needle", "all"]

_USED_BY = {
    "sites": ["patch"],
    "donor": ["patch", "gradient"],
    "from_phase": ["patch", "gradient"],
    "at": ["patch"],
    "unit": ["direct", "patch", "gradient"],
}


class AttributionOptions(Schema):
    method: Method = "direct"
    sites: tuple[str, ...] | None = Field(default=None, min_length=1)
    donor: Donor | None = None
    from_phase: NonNegativeInt | None = None
    at: Role | None = None
    unit: Unit | None = None

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        for name, methods in _USED_BY.items():
            if getattr(self, name) is not None and self.method not in methods:
                raise ValueError(
                    f"{name} goes with method {' or '.join(methods)}, not {self.method}"
                )
        if self.from_phase is not None and self.donor != "phase":
            raise ValueError("from_phase goes with donor phase")
        return self
