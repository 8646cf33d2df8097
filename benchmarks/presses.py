"""A press here beside the same press in kvpress's own pipeline.

Importing kvpress patches transformers, so it runs in a process of its own.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

import interp
from benchmarks.timing import SMOL, alone, best_of
from interp.runner.interventions import as_intervention

PRESSES = ("SnapKVPress(0.5)", "ChunkKVPress(SnapKVPress(0.5))", "KnormPress(0.5)")
TASK = {"task": "codes", "length": 256, "examples": 1, "modulus": 8, "progress": False}
# A space and six digits.
REPLY = 7


def chunk_press(chunk: int, window: int, ratio: float, scorer: Any = None, **more: int) -> Any:
    from kvpress import ChunkKVPress, SnapKVPress

    return ChunkKVPress((scorer or SnapKVPress)(ratio, window, **more), chunk)


def pipeline_of(network: Any, tokenizer: Any) -> Any:
    from kvpress import KVPressTextGenerationPipeline

    return KVPressTextGenerationPipeline(network, tokenizer, device=network.device)


@contextmanager
def with_cache_positions(network: Any) -> Iterator[None]:
    """kvpress reads a keyword that transformers no longer hands to attention."""

    def add(_: object, arguments: tuple, named: dict[str, Any]) -> tuple:
        return arguments, {**named, "cache_position": named["position_ids"][0]}

    with ExitStack() as stack:
        for block in network.model.layers:
            stack.enter_context(block.self_attn.register_forward_pre_hook(add, with_kwargs=True))
        yield


@torch.no_grad()
def logits_after_cut(network: Any, press: Any, tokens: Tensor, cut: int) -> Tensor:
    """[pos, vocab] for one prompt's tokens from ``cut`` on, as kvpress's pipeline feeds them."""
    cache = DynamicCache()
    with with_cache_positions(network), press(network):
        network.model(tokens[None, :cut], past_key_values=cache)
    positions = torch.arange(cut, len(tokens))[None]
    return network(tokens[None, cut:], position_ids=positions, past_key_values=cache).logits[0]


def _row(model: Any, text: str) -> dict[str, object]:
    scheme, replies = as_intervention(f"Press({text}, cut=-8)"), {}
    with model.intervene(scheme):
        prompts = interp.make_prompts(model, **TASK).tokens.split(1)
    pipeline = pipeline_of(model.network, model.tokenizer.original)

    def theirs() -> None:
        asked = ({"context_ids": x[:, :-8], "questions_ids": [x[:, -8:]]} for x in prompts)
        with with_cache_positions(model.network):
            ask = partial(pipeline.forward, press=scheme.press, max_new_tokens=REPLY)
            replies["theirs"] = [ask(inputs)[0] for inputs in asked]

    def generate() -> None:
        with model.intervene(scheme):
            replies["ours"] = [
                model.to_string(model.generate(x, REPLY)[0, -REPLY:]) for x in prompts
            ]

    measure = partial(interp.measure_phases, model, interventions=scheme, **TASK)
    base, *ours = best_of(2, theirs, generate, measure)
    if replies["ours"] != replies["theirs"]:
        raise AssertionError(f"the replies of {text} differ: {replies}")
    ratios = {
        name: f"{x / base:.2f}" for name, x in zip(("generate", "measure"), ours, strict=True)
    }
    return {"Press": f"`{text}`", "kvpress": f"{base:.1f} s", **ratios}


def _rows() -> list[dict[str, object]]:
    model = interp.load(SMOL, device="cpu")
    return [_row(model, text) for text in PRESSES]


def rows() -> Iterator[dict[str, object]]:
    yield from alone(_rows)
