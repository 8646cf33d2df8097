"""Naming an option in a message: as a flag while a command runs, and otherwise as a keyword."""

from collections.abc import Iterator
from contextlib import contextmanager

from interp.exports import function_of

_FLAGS = {"columns": "--column", "heads": "--head", "interventions": "--with"}
# For the whole process, since a server's errors are worded in other threads.
_flag_blocks = 0


@contextmanager
def as_flags() -> Iterator[None]:
    global _flag_blocks
    _flag_blocks += 1
    try:
        yield
    finally:
        _flag_blocks -= 1


def uses_flags() -> bool:
    return _flag_blocks > 0


def either(on_the_command_line: str, in_python: str) -> str:
    return on_the_command_line if uses_flags() else in_python


def spelled(name: str, value: object = None) -> str:
    """``--max-tokens`` or ``max_tokens=``, with any value."""
    if not uses_flags():
        return f"{name}=" if value is None else f"{name}={value!r}"
    flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
    if isinstance(value, dict):
        return " ".join(f"{flag} {key}={item}" for key, item in value.items())
    return flag if value is None or value is True else f"{flag} {value}"


def call_of(command: str, **options: object) -> str:
    """``interp.cycle --windows`` or ``interp.cycle_gates(windows=True)``."""
    given = [spelled(name, value) for name, value in options.items()]
    if uses_flags():
        return " ".join([f"interp.{command}", *given])
    return f"interp.{function_of(command)}" + (f"({', '.join(given)})" if given else "")
