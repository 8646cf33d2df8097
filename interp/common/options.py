"""Declaring an option once. A function's keywords, its help and a command's flags follow."""

import inspect
import textwrap
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import cache, wraps
from typing import Any, ClassVar, Self, TypeVar

from pydantic import BeforeValidator, ConfigDict, Field

from interp.common.advice import spelled, uses_flags
from interp.common.schema import Schema
from interp.common.signatures import accepted_type
from interp.errors import InterpError, nearest

Given = TypeVar("Given", bound="Options")
Returned = TypeVar("Returned")

# A flag that is None unless it is given.
UNSET = {"default": None}
# For a tuple, of which a single item may be given as it is.
OneOrMany = BeforeValidator(
    lambda value: (
        tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    )
)


def option(
    default: Any,
    text: str,
    flag: Mapping[str, Any] | None = {},
    default_text: str = "",
    accepts: str = "",
    **limits: Any,
) -> Any:
    """A field with its description.

    Args:
        default: ``...`` if the option is required.
        text: Clauses between semicolons. ``--help`` shows the first, and ``--help-all`` all but
            those that start with "in Python".
        flag: For argparse, beyond what the type says, and the flag's ``name`` if that differs.
            ``write`` turns a value into its text. ``None`` if there is no flag.
        default_text: The default in words, where it depends on the model or the task.
        accepts: The type that a caller may give, where the field's own does not say.
        **limits: For pydantic.
    """
    if default_text or not (default is None or default is ... or isinstance(default, bool | tuple)):
        text += f" (default: {default_text or default})"
    extra: Any = {"flag": flag, "default_text": default_text, "accepts": accepts}
    return Field(default, description=text, json_schema_extra=extra, **limits)


class UnknownOption(InterpError, TypeError):
    """A keyword that the function does not take."""


class Options(Schema):
    """The options of a function and its command. Only those with a description are advertised.

    Attributes:
        title: The heading in ``--help-all`` of the options that a class declares.
        positional: The function's leading arguments.
        rest: The name of its ``**`` argument, if it has one.
        unused: Inherited options that do not apply.
        servers: Whether the model may be a server.
    """

    model_config = ConfigDict(validate_default=True)

    title: ClassVar[str] = "experiment"
    positional: ClassVar[tuple[str, ...]] = ()
    rest: ClassVar[str] = ""
    unused: ClassVar[tuple[str, ...]] = ()
    servers: ClassVar[bool] = False

    @classmethod
    def of(cls, /, *arguments: Any, **keywords: Any) -> Self:
        """From a call's arguments, among which ``None`` stands for the default."""
        if len(arguments) == 1 and not keywords and isinstance(arguments[0], cls):
            return arguments[0]
        for name in keywords.keys() - cls.model_fields.keys():
            raise UnknownOption(f"{name}: no such setting; {cls._meant_by(name)}")
        named = cls.signature().bind(*arguments, **keywords).arguments
        named |= named.pop(cls.rest, {})
        required = [name for name, field in cls.model_fields.items() if field.is_required()]
        options = cls.parse({k: v for k, v in named.items() if v is not None or k in required}, "")
        for name, why in options.without_effect().items():
            if options.has(name):
                warnings.warn(f"{name} has no effect {why}, and is ignored", stacklevel=3)
        return options

    @classmethod
    def _meant_by(cls, keyword: str) -> str:
        by_flag = {cls.flag_of(name): name for name in cls.keywords()}
        flag = (
            "--head" if keyword in ("layer", "layers", "all") else f"--{keyword.replace('_', '-')}"
        )
        if flag in by_flag:
            return f"use {by_flag[flag]}="
        return f"nearest: {nearest(keyword, cls.keywords())}"

    @classmethod
    def flag_of(cls, name: str) -> str:
        """An option that has no flag, or a leading argument, gets no dashes."""
        extra: Any = cls.model_fields[name].json_schema_extra or {"flag": None}
        if extra["flag"] is None:
            return name
        return str(extra["flag"].get("name", f"--{name.replace('_', '-')}"))

    def implied_flags(self) -> list[str]:
        """What a command must be told, and its function need not."""
        return []

    def without_effect(self) -> dict[str, str]:
        """The options that the other options leave no part to play, and where."""
        return {}

    def has(self, name: str) -> bool:
        """Whether an option was given."""
        return name in self.model_fields_set and getattr(self, name) is not False

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self if name in self.model_fields_set}

    def part(self, kind: type[Given]) -> Given:
        """The options of one of its bases, as a value of their own."""
        values = {name: getattr(self, name) for name in kind.model_fields}
        return kind.model_construct(self.model_fields_set & values.keys(), **values)

    def refuse(self, names: Iterable[str], why: str) -> None:
        for name in filter(self.has, names):
            flag = self.flag_of(name)
            raise InterpError(f"{flag if flag[0] == '-' and uses_flags() else spelled(name)} {why}")

    @classmethod
    def advertised(cls) -> dict[str, str]:
        """Each option's heading, with the command's own options first."""
        headings: dict[str, str] = {}
        for base in cls.__mro__[: cls.__mro__.index(Options)]:
            for name in inspect.get_annotations(base):
                field = cls.model_fields.get(name)
                if field is not None and field.description and name not in cls.unused:
                    headings.setdefault(name, vars(base).get("title", Options.title))
        return headings

    @classmethod
    def keywords(cls) -> list[str]:
        names = (k for k, title in cls.advertised().items() if cls.servers or title != "server")
        return [name for name in dict.fromkeys([*cls.positional, *names]) if name != "dry_run"]

    @classmethod
    @cache
    def signature(cls) -> inspect.Signature:
        parameter = inspect.Parameter
        parameters: list[inspect.Parameter] = []
        for name in cls.keywords():
            field: Any = cls.model_fields[name]
            default = None if field.json_schema_extra["default_text"] else field.default
            leading = name in cls.positional
            kind = parameter.POSITIONAL_OR_KEYWORD if leading else parameter.KEYWORD_ONLY
            if field.is_required():
                after_optional = leading and any(p.default is not p.empty for p in parameters)
                default = None if after_optional else parameter.empty
            annotation = accepted_type(field, default is not parameter.empty)
            parameters.append(parameter(name, kind, default=default, annotation=annotation))
        if cls.rest:
            parameters.append(parameter(cls.rest, parameter.VAR_KEYWORD))
        return inspect.Signature(parameters)


def takes(schema: type[Given]) -> Callable[[Callable[[Given], Returned]], Callable[..., Returned]]:
    """Make a function of validated options into one that takes them as arguments."""

    def decorate(function: Callable[[Given], Returned]) -> Callable[..., Returned]:
        @wraps(function)
        def public(*arguments: Any, **keywords: Any) -> Returned:
            return function(schema.of(*arguments, **keywords))

        return documented(public, schema)

    return decorate


def documented(function: Any, schema: type[Options]) -> Any:
    """Show the schema's options in the function's signature and docstring."""
    lines = (f"{name}: {schema.model_fields[name].description}." for name in schema.keywords())
    indent: Any = {"initial_indent": "    ", "subsequent_indent": "        "}
    described = "\n".join(textwrap.fill(line, 92, **indent) for line in lines)
    function.__doc__ = f"{inspect.getdoc(function)}\n\nArgs:\n{described}"
    function.__signature__, function.schema = schema.signature(), schema
    return function
