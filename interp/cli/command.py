"""Running a command: its exit codes, its one-line errors and its output."""

import argparse
import atexit
import ctypes
import gc
import io
import json
import os
import platform
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any, NoReturn, Protocol

import interp
from interp.checkpoints.locate import locate
from interp.cli.flags import add_flags, given_flags
from interp.cli.help import LINES, Formatter, HelpAll, introduction, one_screen
from interp.common.addresses import is_server
from interp.common.advice import as_flags
from interp.common.options import Options
from interp.common.progress import announce
from interp.common.writing import FIGURES, figure_file
from interp.errors import InterpError, printable
from interp.exports import function_of

Argv = Sequence[str] | None
_COMMON = ("model", "examples", "out")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Printable(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


def tune_process() -> None:
    """Settings that suit a process which does nothing but run one command."""
    # Imports make many objects and no garbage, and walking them all takes a second.
    gc.set_threshold(200_000)
    atexit.register(_skip_last_collection)
    # glibc would hand freed tensors back to the system, and getting them again is slow.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # It complains at length of objects that were not collected.
        gc.freeze()


class Command(argparse.ArgumentParser):
    """A parser whose mistakes are one line, like all others.

    ``--help`` shows the first ``examples``, and the options that any of them uses.
    """

    def __init__(
        self,
        name: str,
        description: str | None,
        examples: Sequence[str],
        schema: type[Options],
        figures: tuple[str, ...] = FIGURES,
    ) -> None:
        prog = f"python -m interp.{name}"
        self.purpose, self.examples = description or "", examples
        super().__init__(
            prog=prog,
            description=introduction(prog, self.purpose, examples),
            formatter_class=Formatter,
            # An abbreviation would stop working when a later option shares its start.
            allow_abbrev=False,
            add_help=False,
        )
        self.name, self.figures, self.schema = name, figures, schema
        own, common = self.add_argument_group(name), self.add_argument_group("common")
        self.add = own.add_argument  # For the flags that are no option of the function.
        self.own = own
        add_flags(self, schema, {Options.title: own, **dict.fromkeys(_COMMON, common)})
        common.add_argument(
            "--json", action="store_true", help="print one JSON object in place of the text"
        )
        if figures:
            text = f"also write the figure, as {', '.join(figures)}"
            common.add_argument("--figure", metavar="FILE", help=text)
        common.add_argument("-h", "--help", action="help", help="show the usual options")
        common.add_argument(
            "--help-all", action=HelpAll, nargs=0, default=argparse.SUPPRESS, help="show them all"
        )
        leading = [str(action.metavar) for action in self._get_positional_actions()]
        self.usage = " ".join(["%(prog)s", *leading, "[options]"])

    def format_help(self) -> str:
        if (everything := self.format_all()).count("\n") <= LINES:
            return everything
        return one_screen(self, self.purpose, self.examples, [f"--{name}" for name in _COMMON])

    def format_all(self) -> str:
        # Those that were added by hand say what to work on, so they come first.
        self.own._group_actions.sort(key=lambda action: action.dest in self.schema.advertised())
        return super().format_help()

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Of what is not recognised only flags are named, since a value may be a key."""
        flags, rest = self.parse_known_args(args, namespace)
        # argparse takes an unknown flag for a leading argument if its value has a space.
        spaced = (x for x in (sys.argv[1:] if args is None else args) if re.match(r"--\S+=.* ", x))
        rest += [x for x in spaced if x.partition("=")[0] not in self._option_string_actions]
        if rest:
            named = [x.partition("=")[0] for x in rest if re.match(r"--?[a-z][a-z_-]*(=|$)", x)]
            self.error(f"unrecognized arguments: {' '.join(named) or 'a value with no flag'}")
        return flags

    def error(self, message: str) -> NoReturn:
        raise InterpError(f"{message}; see --help")

    @as_flags()
    def run(
        self,
        argv: Argv,
        more: Callable[[argparse.Namespace], dict[str, Any]] = lambda flags: {},
        function: Callable[[Any], Printable] | None = None,
    ) -> int:
        """Print what the command's public function, or else ``function``, makes of the options.

        ``more`` gives any that have no flag of their own. A failed check gives 1, a mistake 2, and
        Ctrl-C 130.
        """
        if argv is None:
            tune_process()
        os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the locale.
        try:
            flags = self.parse_args(argv)
            if figure := getattr(flags, "figure", None):
                figure_file(figure, self.figures)
            if figure and getattr(flags, "dry_run", False):
                raise InterpError("a dry run has no figure: leave out --figure")
            # Ray, for one, reports its troubles on stdout.
            with redirect_stdout(sys.stderr), warnings.catch_warnings():
                warnings.showwarning = lambda text, *_, **__: announce(f"warning: {text}")
                options = self._options(flags, more(flags))
                result: Any = (function or getattr(interp, str(function_of(self.name))))(options)
            print(json.dumps(result.to_dict()) if flags.json else result, flush=True)
            if figure:
                result.save_figure(figure)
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

    def _options(self, flags: argparse.Namespace, more: dict[str, Any]) -> Options:
        """Validated, and with a model that can be found, before anything slow is imported."""
        given = given_flags(self, flags, self.schema) | more
        if not (self.schema.servers and is_server(given.get("model"))):
            locate(given.get("model"))
        return self.schema.of(**given)
