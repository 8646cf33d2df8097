"""The options of ``interp.plan``."""

from argparse import ArgumentTypeError

from interp.common.limits import MAX_EXAMPLES, MAX_MODULUS
from interp.common.options import Options, option


def fraction(text: str) -> float:
    """From 1 up, or with %, the number is in points."""
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = -1
    if not 0 <= number <= 100:
        raise ArgumentTypeError(f"{text!r} is not a share: give points, 10, or a fraction, 0.1")
    return number / 100 if number >= 1 or text.endswith("%") else number


FRACTION = {"type": fraction, "metavar": "SHARE", "write": lambda share: f"{100 * share:.12g}%"}


class PlanOptions(Options):
    positional = ("gap",)

    gap: float = option(
        ...,
        "the gap to detect, from the best phase to the worst; 10, 10% and 0.1 mean the same; in "
        "Python a fraction",
        FRACTION | {"required": True},
        gt=0,
        le=1,
    )
    modulus: int = option(8, "the number of phases", ge=2, le=MAX_MODULUS)
    accuracy: float = option(
        0.5, "the expected mean accuracy; 0.5 needs the most examples", FRACTION, gt=0, lt=1
    )
    power: float = option(0.8, "the chance of detecting the gap", FRACTION, ge=0.5, lt=1)
    questions: int = option(
        1, "how many are asked of each haystack (set of records)", ge=1, le=MAX_EXAMPLES
    )
    correlation: float = option(
        0.02, "that of two answers from one haystack at one phase", ge=0, le=1
    )

    @property
    def design_effect(self) -> float:
        """How many of these examples are worth one that has a haystack to itself."""
        return 1 + (self.questions - 1) * self.correlation
