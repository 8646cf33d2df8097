"""Build ``docs/api.md`` from the docstrings: ``python docs/api.py``."""

import inspect
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import interp
from interp.experiments.saved import result_kinds
from interp.results.base import Result

PAGE = Path(__file__).with_suffix(".md")
GROUPS = {
    "A weak phase, its cause and a remedy": "diagnose_model",
    "Models and prompts": "load wrap check_model make_prompts",
    "Finding a weak phase": """measure_phases audit_documents sweep_filler score_file compare_models
        plan_examples dry_run""",
    "Finding its cause": """ablate_heads find_specialists analyse_gates read_gate_biases cycle_gates
        attribute_phases trace_prompt find_circuit entry_lens""",
    "Mending and training": "rebalance_heads train_model train_idealised reproduce_paper",
    "Opening and sharing results": "load_result build_report plot_profiles published_results",
}
_MODEL = """forward generate run_with_hooks run_with_cache hooks add_hook reset_hooks intervene
to_tokens to_string to_str_tokens to_single_token axes set_use_attn_result to_nnsight"""
# An option that this many functions have is described once.
_SHARED_BY = 4


def page() -> str:
    public = {name: getattr(interp, name) for name in interp.__all__}
    uses = Counter(option for each in public.values() for option in _options(each))
    shared = [option for option, count in uses.items() if count >= _SHARED_BY]
    lines = [
        "# API reference",
        "Every name is `interp.NAME`. `python docs/api.py` builds this page from the docstrings.",
    ]
    for title, names in GROUPS.items():
        lines.append(f"## {title}")
        for name in names.split():
            lines += _function(name, public.pop(name), shared)
    lines += ["## Shared options", _bullets(shared), "## The hooked model"]
    lines += _class(model := public.pop("HookedModel"), called=False)
    for name in _MODEL.split():
        lines += _function(name, getattr(model, name), shared)
    error = public.pop("InterpError")
    lines.append("## Interventions")
    for each in public.values():
        assert issubclass(each, interp.Intervention), f"give {each.__name__} a group"
        lines += _class(each, called=each is not interp.Intervention)
    lines.append("## Results")
    for kind in (Result, *sorted(result_kinds().values(), key=lambda kind: kind.experiment)):
        lines += [*_class(kind, called=False), _bullets(list(_members(kind)))]
    lines += ["## Errors", *_class(error, called=False)]
    return "\n\n".join(filter(None, lines)) + "\n"


def _options(function: Any) -> list[tuple[str, str]]:
    schema = getattr(function, "schema", None)
    return (
        [(x, f"{schema.model_fields[x].description}.") for x in schema.keywords()] if schema else []
    )


def _function(name: str, function: Any, shared: list[tuple[str, str]]) -> list[str]:
    text, options = inspect.getdoc(function) or "", _options(function)
    if not options:
        return [f"### `{name}`", f"`{name}{_signature(function)}`", *_prose(text)]
    common = ", ".join(f"`{each}`" for each, words in options if (each, words) in shared)
    return [
        f"### `{name}`",
        f"`{name}({', '.join([*function.schema.positional, '...'])})`",
        *_prose(text.partition("\n\nArgs:")[0]),
        _bullets([option for option in options if option not in shared]),
        common and f"[Shared options](#shared-options): {common}.",
    ]


def _class(kind: Any, called: bool) -> list[str]:
    call = f"`{kind.__name__}{_signature(kind)}`" if called else ""
    return [f"### `{kind.__name__}`", call, *_prose(inspect.getdoc(kind) or "")]


def _members(kind: type) -> Iterator[tuple[str, str]]:
    inherited = () if kind is Result else dir(Result)
    for name, member in inspect.getmembers(kind):
        is_value = isinstance(member, property | cached_property)
        if name[0] != "_" and name not in inherited and (is_value or inspect.isfunction(member)):
            words = (inspect.getdoc(member) or "").partition("\n\n")[0]
            yield name if is_value else f"{name}{_signature(member)}", words


def _signature(function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = [x.replace(annotation=x.empty) for x in parameters if x.name != "self"]
    return str(inspect.Signature(bare))


def _prose(text: str) -> Iterator[str]:
    for paragraph in text.split("\n\n"):
        if re.match(r"(Args|Attributes):\n", paragraph):
            yield _bullets(re.findall(r"^    (\S+): (.*(?:\n {8}.*)*)", paragraph, re.MULTILINE))
        else:
            yield _line(paragraph)


def _bullets(pairs: list[tuple[str, str]]) -> str:
    return "\n".join(f"- `{name}`" + (words and f": {_line(words)}") for name, words in pairs)


def _line(text: str) -> str:
    return " ".join(text.replace("``", "`").split())


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
