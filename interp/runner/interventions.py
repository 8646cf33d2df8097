"""The interventions that a run's options put in force."""

import inspect
from importlib import import_module
from typing import get_type_hints

from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from interp.common.advice import call_of
from interp.errors import InterpError
from interp.hooks.edits.base import Intervention
from interp.options.calls import BUILT_IN, read_call


def as_intervention(given: str | Intervention) -> Intervention:
    """Text is held to the fields' types, so that ``payload='no'`` does not count as true."""
    if not isinstance(given, str):
        return given
    call = read_call(given)
    kind = getattr(import_module(BUILT_IN[call.name]), call.name)
    signature, types = inspect.signature(kind), get_type_hints(kind)
    if any(getattr(each, "array_type", each) is Tensor for each in types.values()):
        raise InterpError(
            f"{call.name} takes a tensor: use it from Python, or {call_of('attribute')}"
        )
    try:
        fields = signature.bind(*call.arguments, **call.keywords).arguments
    except TypeError as error:
        raise InterpError(f"{given}: {error}; it takes {', '.join(signature.parameters)}") from None
    intervention: Intervention = kind(**fields)
    for name, value in fields.items():
        try:
            TypeAdapter(types[name]).validate_python(value, strict=True)
        except ValidationError as error:
            raise InterpError(f"{given}: {name}: {error.errors()[0]['msg']}") from None
    return intervention
