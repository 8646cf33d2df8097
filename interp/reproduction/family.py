"""The family, and what the paper reports for each member's full-size counterpart."""

from typing import NamedTuple

REFERENCE = "reference"
CONTROL = "full-attention"
MODULUS = 24


class Member(NamedTuple):
    """``stride`` is the period that the paper finds, and ``gap`` is from its Table 8, in points."""

    claim: str
    stride: int
    gap: str


_PERIOD, _SURVIVES = "The period is the stride", "The effect survives"
MEMBERS = {
    REFERENCE: Member(f"{_PERIOD}: W/S = 8/8", 8, "75.3, 59.2, 70.3, 36.6 over four seeds"),
    "reference-seed1": Member(f"{_PERIOD}: 8/8, seed 1", 8, "as for seed 0"),
    "reference-seed2": Member(f"{_PERIOD}: 8/8, seed 2", 8, "as for seed 0"),
    "w4s4": Member(f"{_PERIOD}: 4/4", 4, "50.5"),
    "w6s6": Member(f"{_PERIOD}: 6/6", 6, "not listed"),
    "w12s12": Member(f"{_PERIOD}: 12/12", 12, "63.2"),
    "w8s4": Member(f"{_PERIOD}, not the window: 8/4", 4, "39.8"),
    "w8s6": Member(f"{_PERIOD}, not the window: 8/6", 6, "31.9"),
    "no-rope": Member(f"{_SURVIVES} without RoPE", 8, "40.9"),
    "mean-pooling": Member(f"{_SURVIVES} mean pooling", 8, "19.2"),
    "vector-gates": Member(f"{_SURVIVES} vector gates", 8, "34.0"),
    "tied": Member(f"{_SURVIVES} tied keys and values", 8, "39.1"),
    "open-tail": Member(f"{_SURVIVES} an open tail", 8, "33.9"),
    "deepseek-style": Member(f"{_SURVIVES} the DeepSeek style", 4, "38.3"),
    "one-kv-head": Member(f"{_SURVIVES} one KV head", 8, "as for 8/8, which has one"),
    "vector-gates-wide": Member(f"{_SURVIVES} vector gates, in wide heads", 8, "34.0"),
    "tied-wide": Member(f"{_SURVIVES} tied keys and values, in wide heads", 8, "39.1"),
    "tied-vector": Member(f"{_SURVIVES} both, in wide heads", 8, "not listed"),
}
# These are shown, and count among the reference's seeds. They are no claims of their own.
OTHER_SEEDS = ("reference-seed1", "reference-seed2")
WIDE = ("vector-gates-wide", "tied-wide", "tied-vector")
FAMILY = (CONTROL, *MEMBERS)

FLAT_CONTROL = "The control is flat"
# What a reader must know of a claim's model, whatever is measured on it.
CAVEATS = {
    FLAT_CONTROL: "it is at its ceiling",
    MEMBERS["w8s6"].claim: "seed 1 was chosen, after seed 0 gave period 3",
    MEMBERS["w12s12"].claim: "the family's recipe failed in four seeds, and was changed",
    **{MEMBERS[name].claim: "it takes wider heads, and another recipe" for name in WIDE},
}
