"""Follow one prompt through the windows and heads, at each phase."""

from interp.cli.command import Argv, Command
from interp.cli.heads import add_head_flags, named_heads
from interp.common.writing import FIGURES
from interp.experiments.trace.options import TraceOptions


def main(argv: Argv = None) -> int:
    prompt = '"cat Alice dog Bob fox Carl owl Emma . . . . . . . . dog"'
    examples = [f"{prompt} --answer Bob", f"{prompt} --head L12H3 --figure trace.html"]
    command = Command("trace", __doc__, examples, TraceOptions, figures=(*FIGURES, ".html"))
    add_head_flags(command)
    return command.run(argv, lambda flags: {"heads": named_heads(flags) or None})


if __name__ == "__main__":
    raise SystemExit(main())
