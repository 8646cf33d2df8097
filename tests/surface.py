"""The public interface as lines of text. ``python -m tests.surface`` adds new ones to the pin."""

import argparse
import inspect
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import interp
from interp.__main__ import COMMANDS
from interp.cli.command import Command
from interp.hooks.info import ModelInfo
from interp.kernels.attention import attend
from interp.kernels.compress import pool, windows
from interp.kernels.geometry import Geometry
from interp.kernels.past import Past
from interp.kernels.tap import NO_TAP, Tap
from interp.options.idealised import Setting
from interp.options.shared import RunOptions
from interp.results.base import Result
from interp.results.loading import result_kinds
from interp.training.recipe import Recipe

ROOT = Path(__file__).parents[1]
PIN = ROOT / "tests" / "fixtures" / "surface.txt"
MODEL_METHODS = """forward generate run_with_hooks run_with_cache hooks intervene to_tokens
to_string to_str_tokens to_single_token add_hook reset_hooks set_use_attn_result to_nnsight"""
FOR_ADAPTERS = {
    f"{each.__module__}.{each.__qualname__}": each
    for each in (
        *(interp.HookedModel.__init__, interp.HookedModel.compute, ModelInfo),
        *(Geometry, Geometry.entries_after, Geometry.first_raw, Past.extend, Tap.__call__, Tap.at),
        *(windows, pool, attend),
    )
}


def arguments(name, function):
    yield name
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, p in enumerate(given):
        default = "" if p.default is p.empty else f"={p.default!r}".replace(repr(NO_TAP), "NO_TAP")
        stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        where = "keyword" if p.kind in (p.KEYWORD_ONLY, p.VAR_KEYWORD) else f"argument {place}"
        yield f"{name} {where} {stars}{p.name}{default}"


def flags(name):
    with patch.object(Command, "run", lambda parser, *_, **__: parser):
        parser = import_module(f"interp.{name}").main([])
    for action in parser._actions:
        if action.help != argparse.SUPPRESS:
            for flag in action.option_strings or [action.metavar or action.dest]:
                yield f"interp.{name} {flag} nargs={action.nargs} default={action.default!r}"
                yield from (f"interp.{name} {flag} {choice}" for choice in action.choices or ())


def current():
    for name in interp.__all__:
        bare = name in ("HookedModel", "InterpError", "Intervention")
        yield from [name] if bare else arguments(name, getattr(interp, name))
    for name in [*MODEL_METHODS.split(), "axes"]:
        yield from arguments(f"HookedModel.{name}", getattr(interp.HookedModel, name))
    for name, each in FOR_ADAPTERS.items():
        yield from arguments(name, each)
    for name in ("edits", "describe"):
        yield from arguments(f"Intervention.{name}", getattr(interp.Intervention, name))
    for name in ("to_dict", "plot", "to_xarray", "save"):
        yield from arguments(f"result.{name}", getattr(Result, name))
    manual = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    for kind in result_kinds().values():
        own = (name for name in dir(kind) if name[0] != "_" and not hasattr(Result, name))
        yield from (f"result of {kind.experiment}: {name}" for name in own if f"`.{name}" in manual)
    yield from (f"option {name}" for name in RunOptions.advertised().keys() - {"model", "dry_run"})
    yield from (f"train_idealised setting {name}" for name in Setting.model_fields)
    for table in Recipe.model_json_schema()["$defs"].values():
        yield from (f"recipe field {name}" for name in table.get("properties", ()))
    yield from (f"recipe field {name}" for name in Recipe.model_fields)
    for name in COMMANDS:
        yield from flags(name)


def pinned():
    return set(PIN.read_text(encoding="utf-8").splitlines()) if PIN.exists() else set()


if __name__ == "__main__":
    PIN.write_text("\n".join(sorted(pinned() | set(current()))) + "\n", encoding="utf-8")
