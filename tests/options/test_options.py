"""Options are declared once, and none is ignored in silence."""

import inspect
import pydoc
import warnings

import pytest

import interp

FUNCTIONS = [f for name in interp.__all__ if hasattr(f := getattr(interp, name), "schema")]
FEW = {"examples": 1, "progress": False}


@pytest.fixture
def items(tmp_path):
    (tmp_path / "items.csv").write_text("document,question,answer\ncat Alice dog Bob,cat,Alice\n")
    return tmp_path / "items.csv"


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_help_describes_every_keyword(function):
    shown = pydoc.render_doc(function, renderer=pydoc.plaintext)
    for name, parameter in inspect.signature(function).parameters.items():
        assert parameter.kind == parameter.VAR_KEYWORD or f"  {name}: " in shown


def test_the_usual_keywords_are_in_the_signature():
    keywords = inspect.signature(interp.ablate_heads).parameters
    assert keywords.keys() >= {"examples", "length", "modulus", "seed", "device", "out"}
    assert "served_model" not in keywords


@pytest.mark.parametrize(
    ("function", "options", "ignored"),
    [
        (interp.measure_phases, {"shift": "all"}, "shift"),
        (interp.measure_phases, {"task": "ids", "link": ":"}, "link"),
        (interp.measure_phases, {"task": "FILE", "demos": 2}, "demos"),
        (interp.measure_phases, {"task": "FILE", "seed": 2}, "seed"),
        (interp.measure_phases, {"task": "FILE", "examples": 5}, "examples"),
        (interp.ablate_heads, {"mode": "zero", "calibration": 2}, "calibration"),
        (interp.analyse_gates, {"knockouts": False, "metric": "logprob"}, "metric"),
    ],
)
def test_an_option_without_effect_gets_a_warning(function, options, ignored, items):
    options = FEW | {name: items if x == "FILE" else x for name, x in options.items()}
    with pytest.warns(UserWarning, match=f"^{ignored} has no effect") as caught:
        function("reference", **options)
    assert caught[0].filename == __file__
    del options[ignored]
    with warnings.catch_warnings(action="error"):
        function("reference", **options)


def test_a_command_warns_in_one_line_and_only_of_flags_that_were_given(command):
    flags = ["--head", "L0H0", "--model", "reference", "--mode", "zero", "--examples", 1]
    assert "warning" not in command("ablate", *flags).err
    said = command("ablate", *flags, "--calibration", 3).err
    (line,) = (line for line in said.splitlines() if "calibration" in line)
    assert line.startswith("warning:")
