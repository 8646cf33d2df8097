"""Validated, immutable settings, and one-line errors for those that do not validate."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from interp.errors import InterpError


class Schema(BaseModel):
    """A frozen record that refuses fields it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, data: Any, source: object) -> Self:
        """Validate ``data``; ``source`` says in the error where it came from."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            fault = error.errors()[0]
            field = ".".join(str(part) for part in fault["loc"])
            if fault["type"] == "extra_forbidden":
                cause = "no such setting"
            else:
                cause = fault["msg"].removeprefix("Value error, ")
            raise InterpError(": ".join(filter(None, [str(source), field, cause]))) from None
