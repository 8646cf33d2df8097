"""Two questions that the study of extra grids left open. About five minutes on one core.

    python -m benchmarks.grids_exploration

This is exploration: its settings were not fixed beforehand.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

import interp
from benchmarks.timing import print_table

SEED, CALIBRATION_SEED, EXAMPLES = 3403, 3404, 100
# Extra entries that are kept, for each of the model's own.
EXTRA = 0.25
QUIET = {"progress": False}
Rows = Iterator[dict[str, object]]


def percent(shares: Tensor, prompts) -> str:
    phases = range(int(prompts.phase.max()) + 1)
    return " ".join(f"{100 * shares[prompts.phase == p].float().mean():.0f}" for p in phases)


def v41_rows() -> Rows:
    """V4.1 pools two tokens alike. Can it tell the value after a key from the one before?"""
    model = interp.load("v41-mini")
    prompts = interp.make_prompts(model, examples=2 * EXAMPLES, seed=SEED)
    before = prompts.tokens.take_along_dim(prompts.position[:, None] - 1, dim=1)[:, 0]
    # Under two grids, entry e holds the tokens at e - 1 and e.
    holds_before = torch.arange(prompts.tokens.shape[1]) == prompts.position[:, None]

    def hide(scores: Tensor, hook: object) -> Tensor:
        return scores.masked_fill(holds_before[:, None, None], -math.inf)

    hooks = [(lambda name: name.endswith("hook_entry_scores"), hide)]
    for name, k, hidden in (
        ("One grid", 1, []),
        ("Two", 2, []),
        ("Two, one entry hidden", 2, hooks),
    ):
        with model.intervene(interp.ExtraGrids(k)):
            said = model.run_with_hooks(prompts.tokens, fwd_hooks=hidden)[:, -1].argmax(dim=-1)
        yield {
            "`v41-mini`": name,
            "Says the key's value, % by phase": percent(said == prompts.gold, prompts),
            "Says the value before the key": percent(said == before, prompts),
        }


def novelty(keys: Tensor, values: Tensor, is_own: Tensor) -> Tensor:
    """How unlike the latest entry of the model's own grid its key is."""
    entries = torch.arange(keys.shape[1])
    latest = entries.where(is_own, 0).cummax(dim=0).values
    return -torch.cosine_similarity(keys.flatten(2), keys[:, latest].flatten(2), dim=-1)


RULES: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "At random": lambda keys, values, is_own: torch.rand(keys.shape[:2]),
    "Largest key": lambda keys, values, is_own: keys.flatten(2).norm(dim=-1),
    "Largest value": lambda keys, values, is_own: values.flatten(2).norm(dim=-1),
    "Newest key": novelty,
}


@dataclass(frozen=True)
class KeepUseful(interp.Intervention):
    """Under ``ExtraGrids``, hide the added entries that a rule rates below each layer's bar.

    A rule sees only what an engine has when it writes the entry. The first pass sets the bars.
    """

    rule: str
    bars: dict[int, Tensor] = field(default_factory=dict)
    whole_passes = True

    def edits(self, model):
        layers = [i for i, geometry in enumerate(model.geometry) if geometry.grids > 1]
        edits = {x: f for i in layers for x, f in self._edits(i, model.geometry[i].grids).items()}
        return {site: edit for site, edit in edits.items() if site in model.site_axes}

    def _edits(self, layer: int, k: int):
        pooled = {}

        def save(name):
            return lambda x, remaining: pooled.setdefault(name, []).append(x) or x

        def hidden() -> Tensor:
            if "hidden" not in pooled:
                keys, values = pooled["k"][-1], pooled.get("v", pooled["k"])[-1]
                is_own = torch.arange(keys.shape[1]) % k == k - 1
                rating = RULES[self.rule](keys, values, is_own)
                bar = self.bars.setdefault(layer, rating[:, ~is_own].quantile(1 - EXTRA / (k - 1)))
                pooled["hidden"] = (rating < bar) & ~is_own
            return pooled["hidden"]

        def attend(scores: Tensor, remaining: Tensor) -> Tensor:
            scores = scores.masked_fill(hidden()[:, None, None], -math.inf)
            pooled.clear()
            return scores + math.log(k / (1 + EXTRA))

        at = f"blocks.{layer}.attn."
        return {
            at + "compress_k.hook_pooled": save("k"),
            at + "compress_v.hook_pooled": save("v"),
            at + "indexer.hook_index_scores": lambda x, _: x.masked_fill(
                hidden()[:, None], -math.inf
            ),
            at + "hook_entry_scores": attend,
        }


def pruned_rows() -> Rows:
    torch.manual_seed(SEED)
    for name in ("reference", "w4s4", "code-mini", "v4-code"):
        model = interp.load(name)
        prompts = interp.make_prompts(model, examples=EXAMPLES, seed=SEED)
        calibration = interp.make_prompts(model, examples=8, seed=CALIBRATION_SEED).tokens
        grids = interp.ExtraGrids(min(x.stride for x in model.geometry if x.stride > 1))
        edits = {"One grid": [], "All grids": [grids]} | {x: [grids, KeepUseful(x)] for x in RULES}
        row = {"Model": f"`{name}`"}
        for label, each in edits.items():
            with model.intervene(*each):
                model(calibration, last=1)
                said = torch.cat([model(x, last=1)[:, 0] for x in prompts.tokens.split(50)])
            right = (said.argmax(dim=-1) == prompts.gold).float()
            worst = min(right[prompts.phase == p].mean() for p in prompts.phase.unique())
            row[label] = f"{100 * worst:.0f}, {100 * right.mean():.0f}"
        yield row


if __name__ == "__main__":
    with torch.no_grad():
        print_table(v41_rows())
        print_table(pruned_rows())
