"""The cost of knocking out every head, in clean passes: ``python -m benchmarks.sweep``."""

import argparse
import copy
from collections.abc import Callable

import torch
from torch import Tensor
from transformer_lens.model_bridge import TransformerBridge

import interp
from benchmarks import peers
from benchmarks.timing import best_of, machine
from interp.experiments.donors import Donors
from interp.experiments.gradient import donor_outputs, estimate
from interp.experiments.run import Run
from interp.explanations import AttributionOptions
from interp.hooks.sweep import sweep

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def compare(model: interp.HookedModel, tokens: Tensor, others: dict[str, Callable]) -> None:
    """Time our sweep and each of ``others(heads)``, and check that they agree."""
    heads = model.heads.all()
    variants = [[interp.ZeroHead(*head, last=1)] for head in heads]
    clean = best_of(5, lambda: model(tokens, last=1))
    print(
        f"\n{model.cfg.name}: {len(heads)} heads, {list(tokens.shape)} tokens, {clean:.3f} s a pass"
    )
    ours = sweep(model, tokens, variants)
    seconds = best_of(5, lambda: sweep(model, tokens, variants))
    print(f"  {'phase-interp':<18}{seconds / clean:7.2f} passes")
    for name, other in others.items():
        results: list[Tensor] = []
        seconds = best_of(1, lambda: results.append(other(heads)))  # noqa: B023
        error = (results[0] - ours).abs().max()
        print(f"  {name:<18}{seconds / clean:7.2f} passes; logits differ by {error:.0e}")


def default_model() -> None:
    model = interp.load(device="cpu")
    tokens = torch.from_numpy(next(Run(model, {}).batches(range(8))).tokens)
    # TransformerLens and nnsight have no loader for it; plain hooks do what they would.
    compare(model, tokens, {"plain hooks": lambda h: peers.with_hooks(model, tokens, h, last=1)})
    prompts = next(Run(model, {}).batches(range(8)))
    donors = Donors(Run(model, {}), AttributionOptions()).of(prompts)
    seconds = best_of(
        5, lambda: estimate(model, prompts, donor_outputs(model, donors), "logit-diff")
    )
    passes = seconds / best_of(5, lambda: model(prompts.tokens, last=1))
    print(f"  gradient attribution of all heads, with the donor's pass: {passes:.2f} passes")
    quiet = {"progress": False}
    measure = best_of(3, lambda: interp.measure_phases(model, **quiet))
    ablate = best_of(3, lambda: interp.ablate_heads(model, "all", calibration=1, **quiet))
    print(f"  ablate --all takes {ablate:.1f} s, {ablate / measure:.2f} times as long as measure")


def smol(length: int, with_peers: bool) -> None:
    model = interp.load(SMOL, device="cpu")
    tokens = torch.from_numpy(Run(model, {"length": length}).task.prompts([0]).tokens[:1])
    others: dict[str, Callable] = {}
    if with_peers:
        bridge = TransformerBridge.boot_transformers(SMOL, device="cpu", dtype=torch.float32)
        network, width = copy.deepcopy(model.network), model.cfg.d_head
        others["TransformerLens"] = lambda h: peers.with_hooks(bridge, tokens, h)
        others["nnsight"] = lambda h: peers.with_nnsight(network, tokens, h, width, "o_proj")
    compare(model, tokens, others)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-peers", action="store_true", help="skip the slow peers on SmolLM2")
    with_peers = not parser.parse_args().no_peers
    print(machine())
    with torch.no_grad():
        default_model()
        smol(109, with_peers)
        smol(512, with_peers=False)


if __name__ == "__main__":
    main()
