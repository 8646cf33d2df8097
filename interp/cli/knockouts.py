"""The flags that say which heads to knock out, and how."""

import argparse
from typing import get_args

from interp.common.heads import Reads, Unit
from interp.errors import InterpError
from interp.options.ablate import Mode


def add_head_options(group: argparse._ArgumentGroup, what: str = "head") -> None:
    group.add_argument(
        "--head",
        action="append",
        default=[],
        metavar="L12H3",
        help=f"layer 12, {what} 3, both from 0; repeat it, or list several with commas",
    )
    group.add_argument(
        "--layer", action="append", default=[], type=int, metavar="N", help="all heads of a layer"
    )


def named_heads(arguments: argparse.Namespace) -> list[str]:
    if negative := [layer for layer in arguments.layer if layer < 0]:
        raise InterpError(f"--layer {negative[0]}: layers count from 0")
    heads = [name for names in arguments.head for name in names.split(",")]
    return heads + [f"L{layer}" for layer in arguments.layer]


def add_unit_option(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--unit",
        choices=get_args(Unit),
        help="what head numbers count (default: kv on a lab model with several, else query)",
    )


def add_replacement_options(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--mode", choices=get_args(Mode), default="mean", help="the replacement (default: mean)")
    add(
        "--reads",
        choices=get_args(Reads),
        default="all",
        help="knock out only what a head reads from local tokens or from entries (default: all)",
    )
    add_unit_option(group)
