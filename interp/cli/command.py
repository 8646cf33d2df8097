"""Running a command: its exit codes, its one-line errors and its output."""

import argparse
import io
import json
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any, NoReturn, Protocol

from interp.errors import InterpError, printable


class Summary(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


class Command(argparse.ArgumentParser):
    """A parser whose mistakes are one line, like all others."""

    def __init__(self, name: str, description: str | None, examples: Sequence[str]) -> None:
        prog = f"python -m interp.{name}"
        super().__init__(
            prog=prog,
            usage="%(prog)s [options]",
            description=description,
            epilog="examples:\n"
            + "\n".join(f"  {prog} {example}".rstrip() for example in examples),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            # An abbreviation would stop working when a later option shares its start.
            allow_abbrev=False,
        )
        self.add_argument("--json", action="store_true", help="print one JSON object instead")

    def error(self, message: str) -> NoReturn:
        raise InterpError(f"{message}; see --help")

    def run(self, argv: Sequence[str] | None, job: Callable[[argparse.Namespace], Summary]) -> int:
        """Print what ``job`` returns. A failed check gives 1, a mistake 2, and Ctrl-C 130."""
        os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the locale.
        try:
            arguments = self.parse_args(argv)
            with redirect_stdout(sys.stderr):  # Ray, for one, reports its troubles on stdout.
                result = job(arguments)
            print(json.dumps(result.to_dict()) if arguments.json else result, flush=True)
            return 0 if getattr(result, "passed", True) else 1
        except InterpError as error:
            print("error:", printable(" ".join(str(error).split())), file=sys.stderr)
            return 2
        except KeyboardInterrupt:
            print("interrupted: with --out, the same command goes on from here", file=sys.stderr)
            return 130
        except BrokenPipeError:
            # The reader has left, as `head` does. Python would fail again flushing at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
