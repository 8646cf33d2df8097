"""The flags that name heads."""

from argparse import Namespace

from interp.cli.command import Command
from interp.errors import InterpError

ALL_SLOTS = (
    "every group of channels in turn, in a model like V4; a group is the channels whose gates "
    "prefer one slot of a window; --head L0S3 is that of slot 3 in layer 0, and --head L0S each of "
    "that layer's"
)


def add_head_flags(command: Command, what: str = "head", mlps: bool = False) -> None:
    text = f"{what} 3 of layer 12, both counted from 0; repeat it, or list several with commas"
    if mlps:
        text += "; L12MLP is the layer's MLP, and L3H0+L12H3 go together"
    command.add("--head", action="append", default=[], metavar="L12H3", help=text)
    command.add(
        "--layer", action="append", default=[], type=int, metavar="N", help="all heads of a layer"
    )


def named_heads(flags: Namespace) -> list[str]:
    if negative := [layer for layer in flags.layer if layer < 0]:
        raise InterpError(f"--layer {negative[0]}: layers count from 0")
    heads = [name for names in flags.head for name in names.split(",")]
    return heads + [f"L{layer}" for layer in flags.layer]
