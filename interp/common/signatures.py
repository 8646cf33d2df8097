"""The type that a caller may give for an option, as source text."""

import os
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo


def accepted_type(field: FieldInfo, optional: bool) -> str:
    """Wherever there is a default, ``None`` stands for it."""
    extra: Any = field.json_schema_extra
    return (extra["accepts"] or _text(field.annotation)) + " | None" * optional


def _text(kind: Any) -> str:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _text(arguments[0])
    if origin in (Union, UnionType):
        is_path = os.PathLike[str] in arguments
        others = (x for x in arguments if x is not NoneType and not (is_path and x is str))
        return " | ".join(map(_text, others))
    if origin is tuple:  # One, or several.
        return "{0} | Iterable[{0}]".format(_text(arguments[0]))
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, arguments))}]"
    return str(kind.__name__)
