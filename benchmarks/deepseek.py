"""A random 6-layer, 24-head V4, beside its peers: ``python -m benchmarks.deepseek``.

Each long pass runs in a process of its own, so that its peak memory is its own.
"""

import argparse
import copy
import multiprocessing
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import nnsight
import psutil
import torch
from torch import Tensor
from transformer_lens.model_bridge import TransformerBridge
from transformers import AutoTokenizer, DeepseekV4ForCausalLM

import interp
from benchmarks import peers
from benchmarks.sweep import compare
from benchmarks.timing import machine
from interp.deepseek.build import build_network
from interp.deepseek.config import DeepSeekConfig

CHUNK = 512
SPEC = DeepSeekConfig(
    model_type="deepseek_v4",
    vocab_size=1024,
    compress_ratios=(0, 4, 128, 4, 128, 4),
    hidden_size=128,
    qk_rope_head_dim=8,
    sliding_window=128,
    index_n_heads=16,
    index_topk=64,
    n_routed_experts=4,
    num_experts_per_tok=2,
    moe_intermediate_size=64,
    tie_word_embeddings=False,
)


def network() -> DeepseekV4ForCausalLM:
    torch.manual_seed(0)
    model = build_network(SPEC).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if "position_bias" in name:
            parameter.normal_()
    return model


def prompt(batch: int, length: int) -> Tensor:
    return torch.randint(1024, (batch, length), generator=torch.Generator().manual_seed(0))


def bridge(model: DeepseekV4ForCausalLM) -> TransformerBridge:
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        tokenizer = AutoTokenizer.from_pretrained("distilgpt2")
        return TransformerBridge.boot_transformers(folder, hf_model=model, tokenizer=tokenizer)


def head_sweep() -> None:
    model, tokens, width = network(), prompt(4, 512), SPEC.head_dim
    lens, traced = bridge(network()), network()

    def by_module_hook(run: Callable, original: DeepseekV4ForCausalLM, heads: list) -> Tensor:
        # Neither has a site for a V4 head's output, so this hooks the projection's input.
        results = []
        for layer, head in heads:

            def zero(module: object, inputs: tuple, head: int = head) -> tuple:
                z = inputs[0].clone(memory_format=torch.contiguous_format)
                z.view(*tokens.shape, -1, width)[:, -1, head] = 0
                return (z,)

            with original.model.layers[layer].self_attn.o_a_proj.register_forward_pre_hook(zero):
                results.append(run()[:, -1])
        return torch.stack(results)

    plain = copy.deepcopy(model)
    others = {
        "transformers": lambda heads: by_module_hook(
            lambda: plain(tokens, logits_to_keep=1, use_cache=False).logits, plain, heads
        ),
        "TransformerLens": lambda h: by_module_hook(lambda: lens(tokens), lens.original_model, h),
        "nnsight": lambda heads: peers.with_nnsight(traced, tokens, heads, width, "o_a_proj"),
    }
    compare(interp.wrap(model), tokens, others)


def ours(model: DeepseekV4ForCausalLM) -> Callable:
    hooked = interp.wrap(model)
    live = hooked.sites(lambda site: site.endswith(("hook_z", "compress_k.hook_gate")))
    return lambda tokens: hooked.run_with_cache(tokens, names_filter=live, last=1)[0]


def in_chunks(model: DeepseekV4ForCausalLM) -> Callable:
    def run(tokens: Tensor) -> Tensor:
        past = None
        for chunk in tokens.split(CHUNK, dim=1):
            output = model(chunk, past_key_values=past, use_cache=True, logits_to_keep=1)
            past = output.past_key_values
        return output.logits

    return run


def with_nnsight(model: DeepseekV4ForCausalLM) -> Callable:
    traced = nnsight.NNsight(model)

    def run(tokens: Tensor) -> Tensor:
        with traced.trace(tokens, logits_to_keep=1, use_cache=False):
            logits = traced.output.logits.save()
        return logits

    return run


RUNNERS = {
    "phase-interp, z and gates cached": ours,
    "phase-interp, no hooks": lambda model: lambda tokens: interp.wrap(model)(tokens, last=1),
    f"transformers, chunks of {CHUNK}": in_chunks,
    "transformers": lambda model: lambda x: model(x, logits_to_keep=1, use_cache=False).logits,
    "TransformerLens": bridge,
    "nnsight": with_nnsight,
}


@torch.no_grad()
def one_pass(name: str, length: int) -> tuple[float, float, list[float]]:
    """Seconds, peak megabytes beyond those in use before, and the final logits."""
    run, process = RUNNERS[name](network()), psutil.Process()
    run(prompt(1, 16))
    samples, done = [process.memory_info().rss], threading.Event()

    def watch() -> None:
        while not done.wait(0.005):
            samples.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    logits = run(prompt(1, length))[0, -1]
    done.set()
    return time.perf_counter() - started, (max(samples) - samples[0]) / 1e6, logits.tolist()


def long_pass(length: int, names: list[str]) -> None:
    print(f"\nOne pass over {length:,} tokens")
    first = None
    for name in names:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, megabytes, logits = pool.submit(one_pass, name, length).result()
        first = first or logits
        error = max(abs(a - b) for a, b in zip(first, logits, strict=True))
        print(f"  {name:<34}{seconds:7.1f} s{megabytes:8.0f} MB; logits differ by {error:.0e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["sweep", "8k", "128k"], help="sweep 8k 128k")
    parser.add_argument("--no-dense", action="store_true", help="skip the peers that need 5 GB")
    arguments, names = parser.parse_args(), list(RUNNERS)
    print(machine())
    if "sweep" in arguments.parts:
        with torch.no_grad():
            head_sweep()
    if "8k" in arguments.parts:
        long_pass(8192, names[:3] if arguments.no_dense else names)
    if "128k" in arguments.parts:
        long_pass(131_072, names[:1])


if __name__ == "__main__":
    main()
