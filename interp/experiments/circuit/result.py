"""The result of ``interp.circuit``: the parts that carry a phase, and the edges between them."""

from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from interp import plots
from interp.common.advice import call_of, spelled
from interp.common.heads import depth
from interp.common.units import ACCURACY
from interp.experiments.attribute.path.names import parse_part, parse_receivers
from interp.experiments.attribute.path.result import ARROW, share_of
from interp.experiments.circuit.layout import Layout, lay_out
from interp.plots.data import Curve
from interp.results.base import CLEAN, plain
from interp.results.measure import Paired
from interp.results.panels import Guide, axes_of
from interp.results.summary import Table, cells
from interp.stats.effects import paired_effects
from interp.stats.profile import paired_profile
from interp.stats.resampling import ALPHA

ONLY, WITHOUT = "only", "without"
_KEYS = {CLEAN: "accuracy", ONLY: "accuracy_with_only", WITHOUT: "accuracy_without"}
LEAST_ACCURACY = 0.2
_SMALLEST_SHARE = 0.05
# Of the clean accuracy: what parts that suffice keep, and what their removal leaves at most.
_SUFFICIENT, _BROKEN = 0.8, 0.5


class Circuit(Paired):
    """Every figure is from the examples that played no part in choosing it."""

    experiment = "circuit"
    _view = "circuit"
    _guide = Guide(
        "Heads and MLPs were knocked out, the least needed first, for as long as the rest kept "
        "the answer. What was left was tested on new examples.",
        "Boxes are the parts, from the first layer up. An arrow is a path into a later part's "
        "query (q), key (k), value (v) or gate, with its share of the sender's effect. The parts "
        "carry the phase if they score well alone, and the model fails without them.",
    )

    @property
    def nodes(self) -> list[str]:
        """In the order of the forward pass. None if the phase has no circuit of its own."""
        return self._parts if self._is_own else []

    @property
    def edges(self) -> list[dict[str, Any]]:
        """Each has ``from``, ``to``, ``input``, and its ``share`` of the sender's effect."""
        return self._edges if self._is_own else []

    def _json(self) -> dict[str, Any]:
        shared = self._parts and not self._is_own
        summary = super()._json() | {
            "nodes": self.nodes,
            "edges": self.edges,
            "shared": {"nodes": self._parts, "edges": self._edges} if shared else None,
            "confirmed": self._confirmed,
            "finding": self._finding(),
        }
        for name, key in _KEYS.items():
            _, value, ci = self._accuracy(name)
            summary |= {key: value[self._phase], f"{key}_ci": ci[self._phase]}
            summary[f"{key}_by_phase"] = value
        return summary

    def plot(self) -> "plots.Figure":
        from interp.experiments.circuit.plot import circuit_figure

        frame = self._frame(self._headline)._replace(units=ACCURACY)
        return circuit_figure(
            self._layout, self._edges, [*map(self._accuracy, self._labels)], frame
        )

    @property
    def _phase(self) -> int:
        return int(self._settings["phase"])

    @property
    def _parts(self) -> list[str]:
        return sorted(self._settings["nodes"], key=lambda x: (depth(parse_part(x)), len(x), x))

    @property
    def _linked(self) -> list[str]:
        return [name for name in self._parts if name in self.manifest.identity.conditions]

    def _accuracy(self, name: str) -> Curve:
        return Curve.mean(name, self._table(name, "correct"), self._haystacks, proportion=True)

    @property
    def _at_phase(self) -> list[float]:
        return [self._mean(name, "correct")[self._phase] for name in _KEYS]

    @cached_property
    def _is_own(self) -> bool:
        """Whether phases differ at all: as they are, with only the parts, or without them."""
        profiles = [
            paired_profile(self._table(x, "correct"), True, None, self._haystacks) for x in _KEYS
        ]
        return min(profile.p_value for profile in profiles) <= ALPHA / len(profiles)

    @property
    def _confirmed(self) -> bool:
        clean, only, without = self._at_phase
        carries = only >= _SUFFICIENT * clean and without <= _BROKEN * clean
        return bool(self.nodes and clean >= LEAST_ACCURACY and carries)

    @property
    def _headline(self) -> str:
        if not self.nodes:
            return f"phase {self._phase} has no circuit" + " of its own" * bool(self._parts)
        if self._confirmed:
            return f"the circuit of phase {self._phase}"
        return f"parts chosen for phase {self._phase}, but not confirmed"

    @cached_property
    def _edges(self) -> list[dict[str, Any]]:
        """The paths that detectably change the logit difference, if their sender does."""
        if not (names := self.manifest.identity.conditions[3:]):
            return []
        changes = {
            x: (self._table(x, "logit_diff") - self._table(CLEAN, "logit_diff"))[:, self._phase]
            for x in names
        }
        effects = paired_effects(
            np.stack([*changes.values()], axis=1)[..., None], False, self._haystacks
        )
        found = {name for name, detected in zip(names, effects.detected, strict=True) if detected}
        edges = []
        for name in (name for name in names if ARROW in name and name in found):
            sender, _, end = name.partition(ARROW)
            share, ci = share_of(changes[name], changes[sender], self._haystacks)
            if sender in found and abs(share) >= _SMALLEST_SHARE:
                (receiver,) = parse_receivers(end)
                edge = {"from": sender, "to": str(receiver.part or end), "input": receiver.input}
                edges.append(
                    edge | {"share": share, "share_ci": ci, "change": changes[name].mean()}
                )
        return list(plain(edges))

    def _finding(self) -> str:
        clean, only, without = map(ACCURACY.amount, self._at_phase)
        if not self._parts:
            stages = call_of("attribute", method="stages")
            return (
                f"No circuit: phase {self._phase} scores {clean}, too little for anything to "
                f"carry. {stages} says where it is lost."
            )
        parts = (
            f"{', '.join(self._parts)}: alone they score {only} of a clean {clean}, and without "
            f"them the model scores {without}."
        )
        if not self._is_own:
            return (
                f"No circuit belongs to phase {self._phase}, since no phase differs detectably. "
                f"All are carried by {parts}"
            )
        if self._confirmed:
            return f"Phase {self._phase} is carried by {parts}"
        return (
            f"Not confirmed on the held-out examples. The search chose for phase {self._phase} "
            f"{parts}"
        )

    def _subject(self) -> str:
        return f"phase {self._phase}"

    def _panel(self) -> dict[str, Any]:
        looks = {CLEAN: "clean", ONLY: "moved", WITHOUT: "edited"}
        return {
            **axes_of(self.manifest, ACCURACY),
            **self._guide.after(self._method()),
            "headline": f"{self._headline.capitalize()}.",
            "phase": self._phase,
            "layout": self._layout and self._layout._asdict(),
            "edges": self._edges,
            "conditions": [
                {"name": label, "kind": looks[name]}
                | {field: 100 * x for field, x in self._accuracy(name).to_dict().items()}
                for name, label in self._labels.items()
            ],
        }

    @cached_property
    def _layout(self) -> Layout | None:
        levels = [[*names] for _, names in groupby(self._linked, lambda x: depth(parse_part(x)))]
        return lay_out(levels, self._edges) if levels else None

    @property
    def _labels(self) -> dict[str, str]:
        return {CLEAN: CLEAN} | (
            {ONLY: "only these", WITHOUT: "without them"} if self._parts else {}
        )

    def _method(self) -> str:
        where = "the final position" if self._settings["positions"] == "final" else "every position"
        others = len(range(*self._settings["chosen_on"]))
        return f"mean ablation and path patching at {where}, chosen on {others} other examples"

    def _tables(self) -> list[Table]:
        paths = [
            {name: edge[name] for name in ("from", "to", "input")}
            | {
                "share": f"{edge['share']:.2f}",
                "95% interval": "[{:.2f}, {:.2f}]".format(*edge["share_ci"]),
                "change (logits)": f"{edge['change']:+.2f}",
            }
            for edge in self._edges
        ]
        legend = (
            "Each row is a path. Its share is of the change in the logit difference when the "
            "sender takes its output from a prompt with another value."
        )
        scores = {
            label + " %" * (name == CLEAN): cells(self._mean(name, "correct"), ACCURACY)
            for name, label in self._labels.items()
        }
        parts = ", with only the circuit's parts, and without them" if self._parts else ""
        caption = f"Accuracy with nothing knocked out{parts}:"
        return [Table(paths, legend=[legend]), self._by_phase(scores, caption)]

    def _findings(self) -> list[str]:
        return [self._finding()]

    def _notes(self) -> list[str]:
        notes = super()._notes()
        ends = {edge[end] for edge in self._edges for end in ("from", "to")}
        if alone := [name for name in self._linked if name not in ends]:
            which = f"to or from {', '.join(alone)}" if ends else "between these parts"
            found = (
                f"No path {which} was detected on the {self.manifest.examples} held-out examples"
            )
            notes.insert(0, f"{found}: raise {spelled('examples')}.")
        if len(self._linked) < len(self._parts):
            notes.append(
                f"Paths were patched only among the {len(self._linked)} most needed parts."
            )
        return notes
