"""An intervention written as text. It is read as a name and literals, and never evaluated."""

import ast
from contextlib import suppress
from typing import Any, NamedTuple

from interp.common.advice import either, spelled
from interp.errors import InterpError, nearest
from interp.exports import EXPORTS

# The module of each public class of `hooks` that can be made.
BUILT_IN = {
    name: f"interp.{module}"
    for module, names in EXPORTS.items()
    for name in names
    if module.startswith("hooks.")
    and name[0].isupper()
    and name not in ("HookedModel", "Intervention")
}
_LONGEST = 10_000
PRESS = "Press"


class Call(NamedTuple):
    name: str
    arguments: list[Any]
    keywords: dict[str, Any]


def read_call(text: str, option: str = "interventions") -> Call:
    """``CycleGates(1, where='L12')``, with or without ``interp.`` in front.

    Only a ``Press`` may hold further calls, which must be named as presses are.
    """
    if len(text) > _LONGEST:
        raise InterpError(f"{spelled(option)} takes at most {_LONGEST:,} characters")
    try:
        tree = ast.parse(text.strip().removeprefix("interp."), mode="eval").body
        found = _call(tree if isinstance(tree, ast.Call) else ast.Call(tree, [], []))
    except InterpError as error:
        raise InterpError(f"{spelled(option)} {text[:80]!r} {error}") from None
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise InterpError(
            f"{spelled(option)} {text[:80]!r}: write one name with numbers and quoted "
            "text, such as CycleGates(1, where='L12') or Press(SnapKVPress(0.5)); for several, "
            f"{either('repeat --with', 'give a list') if option != 'each' else 'give a [list]'}"
        ) from None
    if found.name.endswith(PRESS) and found.name != PRESS:
        raise InterpError(f"a press goes inside Press, as in Press({found.name}(...))")
    if found.name not in BUILT_IN:
        raise InterpError(
            f"no intervention {found.name!r}; nearest: {nearest(found.name, BUILT_IN)}"
        )
    return found


def _call(tree: ast.Call) -> Call:
    name = ast.unparse(tree.func).removeprefix("kvpress.")
    value = _value if name.endswith(PRESS) else ast.literal_eval
    keywords = {each.arg or "": value(each.value) for each in tree.keywords}
    if not name.isidentifier() or "" in keywords:
        raise ValueError
    if len(keywords) < len(tree.keywords):
        raise InterpError("gives a keyword twice")
    return Call(name, [*map(value, tree.args)], keywords)


def _value(tree: ast.expr) -> Any:
    """A literal, a press, or a list of those."""
    if isinstance(tree, ast.List):
        return [*map(_value, tree.elts)]
    if isinstance(tree, ast.Call) and ast.unparse(tree.func).endswith(PRESS):
        return _call(tree)
    return ast.literal_eval(tree)


def listed_calls(text: str) -> list[str]:
    """Those of ``[ZeroHead(1, 2), CycleGates(1)]``. Any other text is one call."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        if isinstance(tree := ast.parse(text.strip()[:_LONGEST], mode="eval").body, ast.List):
            return [*map(ast.unparse, tree.elts)]
    return [text]
