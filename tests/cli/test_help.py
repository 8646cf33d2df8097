"""--help fits a screen, and --help-all leaves nothing out."""

import re
import shlex

import pytest

from interp.__main__ import COMMANDS, main
from interp.cli.command import Command


@pytest.fixture(params=COMMANDS)
def parser(request, monkeypatch):
    with monkeypatch.context() as patch:
        made = []
        patch.setattr(Command, "run", lambda self, *_, **__: made.append(self) or 0)
        main([request.param])
    return made[0]


def shown(parser, flag, capsys):
    with pytest.raises(SystemExit) as stop:
        main([parser.name, flag])
    assert stop.value.code == 0
    return capsys.readouterr().out


def fits_a_screen(text):
    return len(text.splitlines()) <= 30 and max(map(len, text.splitlines())) <= 80


def examples_in(text):
    return re.findall(r"^  python -m interp\.\w+(.*)", text.replace("\\\n", ""), re.MULTILINE)


def flags_in(text):
    return set(re.findall(r"^  (?:-h, )?(--[a-z-]+)", text, re.MULTILINE))


def test_help_fits_a_screen_and_explains_its_examples(parser, capsys):
    text = shown(parser, "--help", capsys)
    assert fits_a_screen(text), text
    assert "--help-all" in text
    assert examples_in(text)
    assert set(re.findall(r"--[a-z-]+", " ".join(examples_in(text)))) <= flags_in(text)


def test_help_all_has_every_option_and_examples_that_parse(parser, capsys):
    text, schema = shown(parser, "--help-all", capsys), parser.schema
    declared = {schema.flag_of(name) for name in schema.keywords()}
    assert {flag for flag in declared if flag.startswith("--")} <= flags_in(text)
    assert "in Python" not in " ".join(text.split())
    assert [*map(shlex.split, examples_in(text))] == [*map(shlex.split, parser.examples)]
    for example in parser.examples:
        parser.parse_args(shlex.split(example))


def test_the_list_of_commands_fits_a_screen_and_starts_at_diagnose(capsys):
    assert main([]) == 0
    text = capsys.readouterr().out
    assert fits_a_screen(text), text
    named = re.findall(r"^  (?:python -m interp\.)?(\w+)", text, re.MULTILINE)
    assert (named[0], sorted(named)) == ("diagnose", COMMANDS)
