"""A command's help: one screen, or every option. Both come from the options' descriptions.

A description is clauses between semicolons. The one screen shows the first, and a clause that
starts with "in Python" is for docstrings only.
"""

import copy
import re
import textwrap
from argparse import SUPPRESS, Action, ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence
from typing import Any

LINES, COLUMNS = 30, 80
_EXAMPLES_ON_SCREEN = 4


class Formatter(RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=22, width=COLUMNS)

    def _split_lines(self, text: str, width: int) -> list[str]:
        return textwrap.wrap(text, width, break_on_hyphens=False)  # A flag must stay whole.


class HelpAll(Action):
    def __call__(self, parser: Any, *_: Any, **__: Any) -> None:
        print(parser.format_all(), end="")
        parser.exit()


def clauses(text: str, most: int | None = None) -> str:
    """What a flag shows of a description, with its default."""
    words, opening, default = text.partition(" (default: ")
    shown = [x for x in words.split("; ") if not x.startswith("in Python")]
    return "; ".join(shown[:most]) + opening + default


def introduction(prog: str, purpose: str, examples: Sequence[str]) -> str:
    """An example that is too long goes on after a backslash, so that it can be pasted."""
    lines = [*textwrap.wrap(purpose, COLUMNS), "", "examples:"]
    for example in examples:
        lines.append(f"  {prog}")
        for piece in filter(None, re.split(r" (?=--)", example)):
            if len(f"{lines[-1]} {piece} \\") > COLUMNS:
                lines[-1:] = [f"{lines[-1]} \\", "     "]
            lines[-1] += f" {piece}"
    return "\n".join(lines)


def one_screen(
    parser: ArgumentParser, purpose: str, examples: Sequence[str], always: Sequence[str]
) -> str:
    """The usual options are the leading arguments, the examples' flags, and those ``always``."""
    flags = [*re.findall(r"--[a-z-]+", " ".join(examples)), *always]
    actions = [x for group in parser._action_groups for x in group._group_actions]
    usual = [
        copy.copy(x)
        for x in actions
        if x.help != SUPPRESS and (not x.option_strings or x.option_strings[-1] in flags)
    ]
    usual.sort(key=lambda action: bool(action.option_strings))
    for action in usual:
        action.help = clauses(action.help or "", 1)
    formatter = Formatter(parser.prog)
    formatter.add_usage(parser.usage, [], [])
    formatter.add_text(introduction(parser.prog, purpose, examples[:_EXAMPLES_ON_SCREEN]))
    formatter.start_section("usual options (--help-all has every option, in full)")
    formatter.add_arguments(usual)
    formatter.end_section()
    return formatter.format_help()
