"""How each metric is stored and written."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Units:
    column: str
    name: str
    level: str
    difference: str
    proportion: bool = False
    # Decimals beyond the usual.
    finer: int = 0

    @property
    def scale(self) -> float:
        return 100 if self.proportion else 1

    @property
    def label(self) -> str:
        return self.name if self.level == "logits" else f"{self.name} ({self.level})"

    def number(self, value: float, signed: bool = False) -> str:
        """The explorer's page rounds by the same steps."""
        digits = (1 if self.proportion else 2) + self.finer
        # Adding zero turns -0.0 into 0.0.
        rounded = round(value * self.scale * 10**digits, 0) / 10**digits + 0
        return f"{rounded:{'+' if signed else ''}.{digits}f}"

    def amount(self, value: float) -> str:
        return self.number(value) + ("%" if self.proportion else f" {self.level}")

    def span(self, ends: Iterable[float], signed: bool = False) -> str:
        return "[" + ", ".join(self.number(end, signed) for end in ends) + "]"

    def change(self, value: float, ends: Iterable[float]) -> str:
        return f"{self.number(value, signed=True)} {self.span(ends, signed=True)}"


ACCURACY = Units("correct", "accuracy", "%", "points", proportion=True)
UNITS = {
    "accuracy": ACCURACY,
    "logprob": Units("logprob", "log-probability", "nats", "nats"),
    "logit-diff": Units("logit_diff", "logit difference", "logits", "logits"),
    "kl": Units("kl", "KL from clean", "nats", "nats"),
    "custom": Units("metric", "your metric", "units", "units"),
}
