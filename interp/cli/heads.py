"""The flags that name heads."""

from argparse import Namespace

from interp.cli.command import Command
from interp.errors import InterpError

ALL_SLOTS = (
    "where each channel has a gate, every group of channels that prefer one slot; --head L0S3 is "
    "one such group, and --head L0S those of layer 0"
)


def add_head_flags(command: Command, what: str = "head", mlps: bool = False) -> None:
    text = f"layer 12, {what} 3, both from 0; repeat it, or list several with commas"
    if mlps:
        text += "; L12MLP is the layer's MLP"
    command.add("--head", action="append", default=[], metavar="L12H3", help=text)
    command.add("--layer", action="append", default=[], type=int, metavar="N", help="all its heads")


def named_heads(flags: Namespace) -> list[str]:
    if negative := [layer for layer in flags.layer if layer < 0]:
        raise InterpError(f"--layer {negative[0]}: layers count from 0")
    heads = [name for names in flags.head for name in names.split(",")]
    return heads + [f"L{layer}" for layer in flags.layer]
