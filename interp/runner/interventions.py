"""The interventions that a run's options put in force."""

import inspect
from importlib import import_module
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError
from torch import Tensor

from interp.common.advice import call_of
from interp.errors import InterpError, nearest
from interp.hooks.edits.base import Intervention
from interp.options.calls import BUILT_IN, PRESS, Call, read_call

_INSTALL = "in a clone, pip install '.[kvpress]' && pip install --no-deps kvpress==0.5.5"
_ANY_CLASS = ConfigDict(arbitrary_types_allowed=True)


def as_intervention(given: str | Intervention) -> Intervention:
    if not isinstance(given, str):
        return given
    call = read_call(given)
    kind = getattr(import_module(BUILT_IN[call.name]), call.name)
    if any(getattr(x, "array_type", x) is Tensor for x in get_type_hints(kind).values()):
        raise InterpError(
            f"{call.name} takes a tensor: use it from Python, or {call_of('attribute')}"
        )
    intervention: Intervention = _made(kind, call, given)
    return intervention


def _made(kind: type, call: Call, text: str) -> Any:
    """Literals are held to the fields' types, so that ``payload='no'`` does not count as true."""
    signature = inspect.signature(kind, eval_str=True)
    try:
        fields = signature.bind(*call.arguments, **call.keywords).arguments
    except TypeError as error:
        takes = ", ".join(signature.parameters)
        raise InterpError(f"{text}: {call.name}: {error}; it takes {takes}") from None
    values = {name: _with_presses(value, text) for name, value in fields.items()}
    try:
        made = kind(**values)
    except InterpError:
        raise
    except (AssertionError, AttributeError, TypeError, ValueError) as error:
        raise InterpError(f"{text}: {call.name}: {error}") from None
    for name, value in values.items():
        field = signature.parameters[name]
        if field.annotation is field.empty or value is field.default or value != fields[name]:
            continue  # A press checks the presses inside it.
        try:
            TypeAdapter(field.annotation, config=_ANY_CLASS).validate_python(value, strict=True)
        except ValidationError as error:
            raise InterpError(f"{text}: {name}: {error.errors()[0]['msg']}") from None
    return made


def _with_presses(value: Any, text: str) -> Any:
    if isinstance(value, list):
        return [_with_presses(each, text) for each in value]
    if not isinstance(value, Call):
        return value
    try:
        import kvpress
    except ImportError as error:
        raise InterpError(f"a press needs kvpress ({error}): {_INSTALL}") from None
    names = [name for name in kvpress.__all__ if name.endswith(PRESS)]
    if value.name not in names:
        raise InterpError(f"kvpress has no {value.name}; nearest: {nearest(value.name, names)}")
    return _made(getattr(kvpress, value.name), value, text)
