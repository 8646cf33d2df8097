"""What an empty panel says: a command that works for this model, or why there can be none."""

import json
import shlex
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from interp.common.advice import spelled, uses_flags
from interp.exports import function_of
from interp.options.command_line import quoted
from interp.options.run import RunOptions
from interp.results.base import Result
from interp.results.manifest import TRACED, Manifest
from interp.results.measure import Measurement

# An option's flag, and its values.
Given = dict[str, list[str]]

_OF_MODEL = ("model", "server")
_OF_TASK = "task length records modulus value_tokens padding text distance wording chat".split()
_OF_TASK += ["columns", "encoding"]
_SERVED = "A server or a function gives only replies, and this takes the model's weights."
_TOO_OLD = (
    "No result yet, and the others do not record what their model allows. Add this one to the "
    "report, and this panel will say what to run:"
)


class _Way(NamedTuple):
    """``name`` is its key among a manifest's refusals, and starts with its command."""

    name: str
    options: dict[str, Any] = {}


# For each panel, the first that the model allows.
_WAYS = {
    "prompt": [_Way("measure")],
    "profile": [_Way("measure")],
    "shift": [_Way("cycle"), _Way("cycle windows", {"windows": True})],
    "map": [_Way("ablate", {"heads": "all"})],
    "gates": [_Way("gates")],
    "attribution": [
        _Way(f"attribute {method}", {"method": method}) for method in ("patch", "lens", "selection")
    ],
    "circuit": [_Way("circuit")],
    "remedies": [_Way("diagnose")],
    "trace": [_Way("trace", {"prompt": TRACED, "keep_prompts": True})],
}
_FOR_ANY_MODEL = ("measure", "diagnose")


def advice(results: Sequence[Result], profile: Measurement | None) -> dict[str, dict[str, str]]:
    """By panel. One that has none is hidden while it is empty."""
    views = {result._view for result in results}
    if views == {"trace"} or "each" in results[0].manifest.identity.model:
        return {}
    manifest = min(
        (result.manifest for result in results if result._view != "trace"),
        key=lambda x: (x.refusals is None, not _given(x)),
    )
    # The best phase is the likeliest to have a circuit.
    best = int(np.argmax(profile._clean.value)) % manifest.modulus if profile else 0
    found = {panel: _advice(ways, manifest, best) for panel, ways in _WAYS.items()}
    return {x: y for x, y in found.items() if x != "remedies" or "diagnosis" not in views}


def _advice(ways: Sequence[_Way], manifest: Manifest, phase: int) -> dict[str, str]:
    refusals = manifest.refusals
    if ways[0].name not in _FOR_ANY_MODEL:
        if "served" in manifest.identity.model:
            return {"words": f"There can be no result here. {_SERVED}"}
        if refusals is None:
            words = _TOO_OLD
            return {"words": words, "command": _command(_Way("measure"), manifest)}
        if not (allowed := [way for way in ways if way.name not in refusals]):
            return {"words": f"There can be no result here: {refusals[ways[0].name]}."}
        ways = allowed
    way = _Way("circuit", {"phase": phase}) if ways[0].name == "circuit" else ways[0]
    same = "" if _given(manifest) else ", with the same model and task as the others"
    words = f"No result yet. Add this one to the report{same}:"
    return {"words": words, "command": _command(way, manifest)}


def _given(manifest: Manifest) -> Given:
    """The model and the task of its command. It is empty if no command names the model."""
    if not (manifest.command or "").startswith("python"):
        return {}
    words, given = shlex.split(manifest.command or "")[3:], Given()
    values: list[str] = []
    for word in words:
        if word.startswith("--"):
            flag, equals, value = word.partition("=")
            values = given.setdefault(flag, [])
            values += [value] * bool(equals)
        else:
            values.append(word)
    leading = [*takewhile(lambda word: not word.startswith("--"), words)]
    model = leading if manifest.identity.experiment.startswith("compare") else []
    return {"--model": model or ["default"]} | given


def _command(way: _Way, manifest: Manifest) -> str:
    """A call in Python for a page in a notebook, or if the model was an object."""
    command, given = way.name.split()[0], _given(manifest)
    names = [name for name, title in RunOptions.advertised().items() if title in _OF_MODEL]
    names += [] if command == "trace" else _OF_TASK
    same = {name: given[flag] for name in names if (flag := RunOptions.flag_of(name)) in given}
    out = {"out": f"runs/{manifest.model_name.rstrip('/').split('/')[-1]}-{command}"}
    if not (given and uses_flags()):
        model = repr(same.pop("model")[0]) if given else "model"
        options = way.options | {name: _value(name, x) for name, x in same.items()} | out
        keywords = ", ".join(f"{name}={value!r}" for name, value in options.items())
        return f"interp.{function_of(command)}({model}, {keywords})"
    words = ["python", "-m", f"interp.{command}"]
    for name, value in way.options.items():
        own = {"prompt": [value], "heads": ["--all"]}
        words += own.get(name) or spelled(name, value).split()
    for name, values in (same | {"out": [out["out"]]}).items():
        flag = RunOptions.flag_of(name)
        words += [word for value in values for word in (flag, value)] or [flag]
    return " ".join(map(quoted, words)).replace("'$EXTRA_BODY'", '"$EXTRA_BODY"')


def _value(name: str, words: list[str]) -> Any:
    """Of a flag, as a keyword's."""
    if len(words) != 1:
        return words or True
    is_number = (
        name not in ("revision", "served_model") and words[0].replace(".", "", 1).isdecimal()
    )
    return json.loads(words[0]) if is_number else words[0]
