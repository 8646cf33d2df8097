"""Path patching at the final position, and the search for a circuit."""

from collections.abc import Iterator

import torch
from transformer_lens import patching
from transformer_lens.model_bridge import TransformerBridge

import interp
from benchmarks.timing import seconds

Row = dict[str, object]
GPT2 = "distilbert/distilgpt2"
NAMES = ["John", "Mary", "Tom", "Anna", "Paul", "Kate", "Mark", "Jane"]


def rows() -> Iterator[Row]:
    model = interp.load(device="cpu")
    tokens = interp.make_prompts(model, examples=32).tokens
    senders = [f"L{layer}H{head}" for layer in range(12) for head in range(4)]
    options = {"senders": senders, "receivers": "L12H3.v", "examples": 32, "progress": False}
    with torch.no_grad():
        clean = min(seconds(lambda: model(tokens, last=1)) for _ in range(3))
    ours = min(seconds(lambda: interp.attribute_phases(model, "path", **options)) for _ in range(3))
    yield _row("`default`: 48 heads to L12H3's value, 256 prompts", ours, "A clean pass", clean)
    yield _beside_transformer_lens()
    whole = seconds(lambda: str(interp.find_circuit(model, 2, progress=False)))
    yield {
        "Work": "`find_circuit` on `default`",
        "Time": f"{whole:.1f} s",
        "Beside": "",
        "Its time": "",
        "Ratio": "",
    }


def _beside_transformer_lens() -> Row:
    """Its own direct path patch, for one receiver: its public functions go over all of them."""
    model, text = interp.load(GPT2, device="cpu"), "When {} and {} went out, {} gave a drink to"
    items = [
        {"document": text.format(a, b, b), "answer": a, "corrupt": text.format(a, b, a), "rival": b}
        for a, b in zip(NAMES, NAMES[1:] + NAMES[:1], strict=True)
    ]
    task = {"task": items, "modulus": 2}
    senders = [(layer, head) for layer in range(5) for head in range(12)]
    options = {
        "senders": [f"L{i}H{h}" for i, h in senders],
        "receivers": "L5H0.q",
        "progress": False,
    }
    results = []
    ours = seconds(
        lambda: results.append(interp.attribute_phases(model, "path", **task, **options))
    )

    bridge = TransformerBridge.boot_transformers(GPT2, device="cpu").eval()
    prompts, found = interp.make_prompts(model, **task), []

    @torch.no_grad()
    def theirs() -> None:
        clean, corrupt = (bridge.run_with_cache(x.tokens)[1] for x in (prompts, prompts.swapped()))
        with patching._split_qkv_input(bridge):
            for layer, head in senders:
                change = corrupt["z", layer][:, :, head] - clean["z", layer][:, :, head]
                change[:, :-1] = 0
                hook = patching._make_direct_path_hook(
                    change @ bridge.blocks[layer].attn.W_O[head], 0, []
                )
                logits = bridge.run_with_hooks(
                    prompts.tokens, fwd_hooks=[("blocks.5.attn.hook_q_input", hook)]
                )
                found.append(logits[:, -1].log_softmax(dim=1)[range(len(prompts)), prompts.gold])

    taken, rows = seconds(theirs), results[0].rows
    mine = torch.tensor(
        rows.logprob[rows.condition.str.contains("->")].to_numpy(), dtype=torch.float32
    )
    torch.testing.assert_close(mine, torch.cat(found), atol=1e-3, rtol=0)
    size = f"{len(prompts)} prompts of {prompts.tokens.shape[1]} tokens"
    return _row(f"distilgpt2: 60 heads to L5H0's query, {size}", ours, "TransformerLens", taken)


def _row(work: str, ours: float, peer: str, theirs: float) -> Row:
    times = {"Time": f"{ours:.1f} s", "Beside": peer, "Its time": f"{theirs:.1f} s"}
    return {"Work": work, **times, "Ratio": f"{ours / theirs:.2f}"}
