"""A schema's options as flags."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from interp.cli.help import clauses
from interp.common.options import Options


def add_flags(
    parser: ArgumentParser, schema: type[Options], groups: Mapping[str, Any] = {}
) -> None:
    """``groups`` are those that some options or titles go into.

    A command that needs hooks hides a server's flags, but takes them, to say why it cannot.
    """
    titles = schema.advertised()
    by_title: dict[str, Any] = {
        title: parser.add_argument_group(title) for title in dict.fromkeys(titles.values())
    }
    by_title[Options.title] = groups.get(Options.title) or by_title.get(Options.title)
    for name, title in titles.items():
        field: Any = schema.model_fields[name]
        if (extra := field.json_schema_extra["flag"]) is not None and "by_hand" not in extra:
            is_hidden = title == "server" and not schema.servers
            flag = {
                "default": None if field.is_required() else field.default,
                "help": SUPPRESS if is_hidden else clauses(field.description).replace("%", "%%"),
                **_by_type(field.annotation),
                **extra,
            }
            flag.pop("write", None)
            spelling = flag.pop("name", f"--{name.replace('_', '-')}")
            if spelling != name:
                flag["dest"] = name
            groups.get(name, by_title[title]).add_argument(spelling, **flag)


def given_flags(parser: ArgumentParser, flags: Namespace, schema: type[Options]) -> dict[str, Any]:
    """The options that differ from the schema's defaults, or that are None unless given."""
    return {
        name: value
        for name, value in vars(flags).items()
        if name in schema.advertised()
        and not value == parser.get_default(name) == schema.model_fields[name].default
    }


def _by_type(annotation: Any) -> dict[str, Any]:
    union = get_origin(annotation) in (Union, UnionType)
    kind, *others = [
        x for x in (get_args(annotation) if union else [annotation]) if x is not NoneType
    ]
    if not others and get_origin(kind) is Literal:
        return {"choices": get_args(kind)}
    if not others and kind in (int, float):
        return {"type": kind, "metavar": "N"}
    return {"action": "store_true"} if kind is bool else {}
