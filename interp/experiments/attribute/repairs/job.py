"""Trying three repairs on each miss, aimed at the needle and, as a control, at another record."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.experiments.attribute.repairs.result import AIMS, REPAIRS
from interp.hooks.edits.base import Intervention
from interp.hooks.edits.gates import Gate
from interp.hooks.edits.interventions import Write
from interp.hooks.edits.repairs import Aim, FavourEntries
from interp.runner.local import LocalEvaluator
from interp.tasks.prompts import Prompts

# For each layer that reads entries, the gates that wrote them: keys first, values last.
Writers = Mapping[int, Sequence[Gate]]
# A head holds a record if its gates give key and value this many times a uniform gate's weight.
_HELD = 1.6


def mended(
    evaluator: LocalEvaluator, writers: Writers, prompts: Prompts, correct: np.ndarray
) -> dict[str, Tensor]:
    """For each aim and repair, 1 where it turns a miss into a right answer."""
    columns = {f"{aim}_{repair}": torch.zeros(len(prompts)) for aim in AIMS for repair in REPAIRS}
    if not len(missed := np.flatnonzero(correct == 0)):
        return columns
    misses = prompts[missed]
    variants: dict[str, list[Intervention]] = {}
    apart = min(gates[0].geometry.window for gates in writers.values())
    keys = misses.position, other_records(misses, evaluator.task.modulus, apart)
    for aim, key in zip(AIMS, keys, strict=True):
        record = _Record(evaluator, writers, misses, key)
        repairs = record.writing(), record.selecting(), record.reading()
        variants |= {
            f"{aim}_{x}": edits for x, edits in zip(REPAIRS, repairs, strict=True) if edits
        }
    for name, rows in evaluator.score(misses, variants).groupby("condition"):
        columns[str(name)][missed] = torch.tensor(rows.correct.to_numpy(np.float32))
    return columns


def other_records(prompts: Prompts, modulus: int, window: int) -> np.ndarray:
    """Where another key stands: outside the needle's window, at its phase, and near, as far as
    there is such a record. In a prompt that names no rivals, any other place will do."""
    found = []
    spans = prompts.value_position - prompts.key
    for tokens, rivals, key, span in zip(
        prompts.tokens, prompts.rivals, prompts.key, spans, strict=True
    ):
        words, firsts = np.unique(tokens, return_index=True)
        places = firsts[np.isin(words, rivals)] - span
        places = places[(places >= 0) & (abs(places - key) >= window + span)]
        if not len(places):
            places = np.arange(len(tokens) - span)
        distance = abs(places - key)
        order = np.lexsort([distance, distance % modulus > 0, distance < window + span])
        found.append(places[order[0]])
    return np.array(found)


class _Record:
    """A key and its value in each prompt, and what each compressor made of them."""

    def __init__(
        self, evaluator: LocalEvaluator, writers: Writers, prompts: Prompts, key: np.ndarray
    ) -> None:
        self.model, self.writers, self.length = evaluator.model, writers, prompts.tokens.shape[1]
        value = key + prompts.value_position - prompts.key
        self.key, self.value = (torch.from_numpy(at)[:, None] for at in (key, value))
        gates = {gate for each in writers.values() for gate in each}
        widest = max(gate.geometry.window for gate in gates)
        self.near = int(key.min()), min(self.length, int(value.max()) + widest)
        sites = [gate.site(name) for gate in gates for name in ("gate", "payload")]
        seen = evaluator.observe(prompts, sites, slice(*self.near))
        self.seen = {site: x.float().cpu() for site, x in seen.items()}

    def writing(self) -> list[Intervention]:
        """A key's gate pools only the key, a value's gate only the value, and a tied one both.

        If some heads hold the record already, only those do. Writing it into the others would
        also make up for a fault further on.
        """
        edits: dict[Gate, Intervention] = {}
        for layer, gates in self.writers.items():
            is_held = self._best >= _HELD / gates[0].geometry.window
            heads = (self._written[layer] >= self._best / 2) | ~is_held
            for gate in gates:
                key, value = (self._at(gate, "payload", at) for at in (self.key, self.value))
                pooled = value if gate.branch == "values" else key
                if gate.branch == "tied":
                    pooled = value.lerp(key, self._share_of_key(gate))
                aim, site = self._aim(gate, heads), gate.site("pooled")
                masks, values = {site: aim.chosen[..., None]}, {site: pooled}
                edits[gate] = Write(masks, values, length=self.length, first_entry=aim.first)
        return list(edits.values())

    def selecting(self) -> list[Intervention]:
        sites = {layer: f"blocks.{layer}.attn.indexer.hook_index_scores" for layer in self.writers}
        return [
            FavourEntries(site, self._aim(self.writers[layer][0]))
            for layer, site in sites.items()
            if site in self.model.site_axes
        ]

    def reading(self) -> list[Intervention]:
        """Only in the heads that wrote the record at least half as well as any did. The others
        would read out its neighbours."""
        return [
            FavourEntries(
                f"blocks.{layer}.attn.hook_entry_scores",
                self._aim(gates[0], self._written[layer] >= self._best / 2),
            )
            for layer, gates in self.writers.items()
        ]

    @cached_property
    def _written(self) -> dict[int, Float[Tensor, "batch entry kv_head"]]:
        """For each layer, the lesser of the gates' weights on the key and on the value."""
        written = {}
        for layer, gates in self.writers.items():
            key = self._at(gates[0], "gate", self.key).mean(dim=-1)
            value = self._at(gates[-1], "gate", self.value).mean(dim=-1)
            both = self._holds(gates[0], self.key) & self._holds(gates[0], self.value)
            written[layer] = torch.minimum(key, value) * both[..., None]
        return written

    @cached_property
    def _best(self) -> Float[Tensor, "batch 1 1"]:
        every = [x.flatten(1) for x in self._written.values()]
        return torch.cat([*every, 0 * self.key], dim=1).amax(dim=1)[:, None, None]

    def _entries(self, gate: Gate) -> Int[Tensor, " entry"]:
        return torch.arange(*map(gate.geometry.entries_after, self.near))

    def _holds(self, gate: Gate, position: Tensor) -> Tensor:
        return gate.geometry.holds(self._entries(gate), position)

    def _aim(self, gate: Gate, heads: Tensor | bool = True) -> Aim:
        """The entries that hold both tokens, or at a boundary the key's."""
        key = self._holds(gate, self.key)
        both = key & self._holds(gate, self.value)
        chosen = both.where(both.any(dim=1, keepdim=True), key)
        return Aim(gate.geometry.entries_after(self.near[0]), chosen[..., None] & heads)

    def _at(
        self, gate: Gate, name: str, position: Tensor
    ) -> Float[Tensor, "batch entry kv_head dim"]:
        """A site at a token's slot. An entry that lacks it borrows from the first that has it."""
        x, holds = self.seen[gate.site(name)], self._holds(gate, position)
        slot = gate.geometry.slot(self._entries(gate), position)[..., None] == torch.arange(
            x.shape[2]
        )
        own = (x * slot[..., None, None]).sum(dim=2)
        first = (own * (holds & (holds.cumsum(dim=1) == 1))[..., None, None]).sum(1, keepdim=True)
        return own.where(holds[..., None, None], first)

    def _share_of_key(self, gate: Gate) -> Tensor:
        """A channel keeps the weight that it gave the two, and the rest goes to even them out."""
        key, value = (self._at(gate, "gate", at) for at in (self.key, self.value))
        if key.shape[-1] == 1:
            return torch.full_like(key, 0.5)
        rest = (1 - key - value).clamp(min=0)
        lacking = (0.5 - key.mean(-1, keepdim=True)) / rest.mean(-1, keepdim=True).clamp(min=1e-9)
        return (key + lacking.clamp(0, 1) * rest).clamp(max=1)
