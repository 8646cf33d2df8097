"""The optimisation loop, which can stop anywhere and go on to the same weights."""

import math
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import nn

from interp.common.devices import has_bf16
from interp.common.progress import progress_bar
from interp.errors import InterpError
from interp.training.recipe import Recipe, Stage
from interp.training.state import restore_state, save_state
from interp.training.trainee import Trainee

# Tokens [batch, pos], and the answers [batch, query] at their last positions.
Batches = Callable[[Stage, np.random.Generator], tuple[np.ndarray, np.ndarray]]

# Few numbers that must travel far: gate biases, and the gains that sharpen attention.
_FAST = (
    "gate_bias",
    "position_bias",
    "q_norm.weight",
    "k_norm.weight",
    "kv_norm.weight",
    "entry_gain",
)


def optimise(
    trainee: Trainee,
    recipe: Recipe,
    batches: Batches,
    state: Path,
    snapshot: Callable[[int], None],
    progress: bool,
) -> float:
    """Train in place, from ``state`` if that exists. Returns the seconds spent."""
    network = trainee.network
    optimiser = _optimiser(network, recipe)
    done, seconds = restore_state(state, network, optimiser) if state.exists() else (0, 0.0)
    started = time.perf_counter() - seconds
    with (
        progress_bar("train", recipe.steps, "steps", progress, done) as bar,
        warnings.catch_warnings(),
    ):
        # Under autocast, a norm's input is in BF16 and its gain is not.
        warnings.filterwarnings("ignore", "Mismatch dtype between input and weight")
        for step in range(done, recipe.steps):
            if step in recipe.snapshots:
                snapshot(step)
            loss = _step(trainee, optimiser, recipe, batches, step)
            if not np.isfinite(loss):
                raise InterpError(f"the loss is {loss} at step {step}: lower optimiser.rate")
            if (step + 1) % recipe.save_every == 0:
                save_state(state, network, optimiser, step + 1, time.perf_counter() - started)
            bar.set_postfix(loss=f"{loss:.2f}", refresh=False)
            bar.update()
    return time.perf_counter() - started


def autocasts(recipe: Recipe, device: torch.device) -> bool:
    """Where BF16 is emulated, it would be many times slower."""
    return recipe.autocast and has_bf16(device)


def rate_share(recipe: Recipe, step: int) -> float:
    """The share of the peak learning rate at a step."""
    settings = recipe.optimiser
    warm = (step + 1) / max(1, settings.warmup_steps)
    cool = min(1, (recipe.steps - step) / max(1, settings.cooldown * recipe.steps))
    return min(warm, math.sin(cool * math.pi / 2) ** 2 if settings.decay == "cosine" else cool)


def _optimiser(network: nn.Module, recipe: Recipe) -> torch.optim.AdamW:
    fast = [p for name, p in network.named_parameters() if name.endswith(_FAST)]
    slow = [p for name, p in network.named_parameters() if not name.endswith(_FAST)]
    groups = [
        {"params": slow, "factor": 1.0, "weight_decay": recipe.optimiser.weight_decay},
        {"params": fast, "factor": recipe.optimiser.fast_factor, "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)


def _step(
    trainee: Trainee, optimiser: torch.optim.AdamW, recipe: Recipe, batches: Batches, step: int
) -> float:
    stage, parameters = recipe.stage_at(step), list(trainee.network.parameters())
    device = parameters[0].device
    for group in optimiser.param_groups:
        group["lr"] = recipe.optimiser.rate * group["factor"] * rate_share(recipe, step)

    # Each step has its own generator, so a resumed run sees the same data.
    rng, total = np.random.default_rng([recipe.seed, step]), 0.0
    optimiser.zero_grad()
    for _ in range(stage.accumulate):
        tokens, answers = (torch.from_numpy(x).to(device) for x in batches(stage, rng))
        with torch.enable_grad():
            with torch.autocast(device.type, torch.bfloat16, autocasts(recipe, device)):
                loss = trainee.loss(tokens, answers, stage)
            (loss / stage.accumulate).backward()
        total += loss.item() / stage.accumulate
    torch.nn.utils.clip_grad_norm_(parameters, 1.0)
    optimiser.step()
    return total
