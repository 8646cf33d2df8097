"""Grow a filler before a prompt, and watch two tokens trade places."""

from argparse import Namespace
from typing import Any

from interp.cli.command import Argv, Command
from interp.experiments.filler.options import FillerOptions
from interp.readers.text import read_text


def main(argv: Argv = None) -> int:
    examples = ["", "--model smollm2-retrofit", "snippet.py --candidates 8 32 --model MODEL"]
    command = Command("filler", __doc__, examples, FillerOptions)
    command.usage = "%(prog)s [FILE --candidates A B] [options]"
    command.add(
        "path",
        nargs="?",
        metavar="FILE",
        help="a file with your own prompt; one final line break is dropped",
    )
    return command.run(argv, _prompt)


def _prompt(flags: Namespace) -> dict[str, Any]:
    if flags.path is None:
        return {}
    return {"prompt": read_text(flags.path, flags.encoding)[0].removesuffix("\n")}


if __name__ == "__main__":
    raise SystemExit(main())
