"""The command line that stands for some options."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from interp.common.options import Options
from interp.options.calls import BUILT_IN

# These say where and how a run goes, and decide none of its rows.
_LEFT_OUT = {"out", "progress", "dry_run", "ray", "ray_workers", "ray_gpus", "metric_function"}
_URL_WITH_A_SECRET = re.compile(r"https?://([^/]*@|.*\?)", re.IGNORECASE)


class NoCommand(Exception):
    """Its message says why there is none."""


def command_line(options: Options) -> str:
    """For a POSIX shell. If there is none, a comment that says why."""
    kind = type(options)
    modules = (base.__module__.split(".") for base in kind.__mro__)
    folder = next((x[2] for x in modules if x[:2] == ["interp", "experiments"]), None)
    flags: list[str] = []
    leading: list[str] = []
    try:
        if folder is None:
            raise NoCommand("this experiment has none")
        given = _given(options)
        for name in (name for name in (*kind.advertised(), *kind.model_fields) if name in given):
            value = given.pop(name)
            if name not in _LEFT_OUT and value is not None:
                words = list(_words(kind, name, value))
                (
                    flags if kind.flag_of(name) != name or isinstance(value, bool) else leading
                ).extend(words)
    except NoCommand as why:
        return f"# No command makes this result: {why}."
    words = [*flags, "--", *leading] if any(x[:1] == "-" for x in leading) else leading + flags
    words = ["python", "-m", f"interp.{folder}", *options.implied_flags(), *words]
    line = " ".join(map(quoted, words))
    return line.replace("--extra-body '$EXTRA_BODY'", '--extra-body "$EXTRA_BODY"')


def quoted(word: str) -> str:
    """Where double quotes are safe, they spare the escapes of single ones."""
    return f'"{word}"' if "'" in word and not re.search(r'["$`\\!]', word) else shlex.quote(word)


def _given(options: Options) -> dict[str, Any]:
    given = options.given()
    if given.get("metric_function") is not None:
        raise NoCommand("its metric is a Python function")
    interventions = list(given.get("interventions", ()))
    entries: Any = given.get("entries", ())
    model: Any = entries[0] if len(entries) == 1 else given.get("model")
    if hasattr(model, "load_options"):
        given |= model.load_options()
        interventions[:0] = model.interventions
        if entries:
            given["entries"] = given.pop("model", None)
    return given | {"interventions": [*map(call_text, interventions)] or None}


def call_text(intervention: Any) -> str:
    if isinstance(intervention, str):
        return intervention
    kind = type(intervention)
    is_ours = BUILT_IN.get(kind.__name__) == kind.__module__
    if not is_ours or intervention.describe() != repr(intervention):
        raise NoCommand(f"{kind.__name__} can be given only in Python")
    return repr(intervention)


def _words(kind: type[Options], name: str, value: Any) -> Iterator[str]:
    field: Any = kind.model_fields[name]
    flag, how = kind.flag_of(name), (field.json_schema_extra or {}).get("flag")
    if isinstance(value, bool):
        if value != field.default:
            yield f"--{'' if value else 'no-'}{name.replace('_', '-')}"
        return
    if how is None or name not in kind.advertised():
        raise NoCommand(f"{name}= has no flag")
    several = how.get("action") == "append" or how.get("nargs") in (2, "*")
    if "write" in how:
        value = how["write"](value)
    elif several and isinstance(value, Mapping):
        value = [f"{ours}={theirs}" for ours, theirs in value.items()]
    values = (
        value if several and isinstance(value, Iterable) and not isinstance(value, str) else [value]
    )
    texts = [_text(name, each) for each in values]
    if flag == name:
        yield from texts
    elif "nargs" in how:
        yield from (flag, *texts)
    else:
        for text in texts:
            yield from [f"{flag}={text}"] if text.startswith("-") else [flag, text]


def _text(name: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike | int | float):
        raise NoCommand(f"{name}= was an object in Python, not a name or a file")
    if _URL_WITH_A_SECRET.match(str(value)):
        raise NoCommand("its URL may hold a key, which is never saved")
    return str(value)
