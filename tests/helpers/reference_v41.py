"""DeepSeek-V4.1 one token at a time, from its description. Only the MoE is transformers'."""

import math

import torch

from tests.helpers.reference import rms


def rope(x, position, dims, theta):
    out = list(x)
    for i in range(dims // 2):
        a, angle = len(x) - dims + 2 * i, position * theta ** (-2 * i / dims)
        out[a] = x[a] * math.cos(angle) - x[a + 1] * math.sin(angle)
        out[a + 1] = x[a + 1] * math.cos(angle) + x[a] * math.sin(angle)
    return torch.stack(out)


def mix(w, at, streams, spec):
    n, eps = spec.hc_mult, 1e-6
    m = w[at + "fn"] @ rms(streams.flatten(), spec.rms_norm_eps)
    scale, base = w[at + "scale"], w[at + "base"]
    pre = torch.sigmoid(m[:n] * scale[0] + base[:n]) + eps
    post = 2 * torch.sigmoid(m[n : 2 * n] * scale[1] + base[n : 2 * n])
    comb = (m[2 * n :] * scale[2] + base[2 * n :]).view(n, n).softmax(1) + eps
    for iteration in range(spec.hc_sinkhorn_iters):
        comb = comb / (comb.sum(1, keepdim=True) + eps) if iteration else comb
        comb = comb / (comb.sum(0, keepdim=True) + eps)
    return pre, post, comb


def attention(w, spec, layer, xs, shared, rounding, grids):
    at, ratio = f"model.layers.{layer}.self_attn.", spec.compress_ratios[layer]
    grids = grids if ratio == 2 else 1

    def linear(name, x):
        return w[f"{at}{name}.weight"] @ x

    def norm(name, x):
        return rms(x, spec.rms_norm_eps) * w[f"{at}{name}.weight"]

    def turn(x, position):
        theta = spec.compress_rope_theta if ratio else spec.rope_theta
        return rope(x, position, spec.qk_rope_head_dim, theta)

    if layer in spec.kv_source_layer_ids:
        shared["entries"], shared["keys"] = [], []
        shared["starts"] = [
            s for grid in range(grids) for s in range(-grid, len(xs) - ratio + 1, ratio)
        ]
        for start in shared["starts"]:
            window = xs[max(0, start) : start + ratio]
            pooled = torch.stack([linear("compressor.kv_proj", x) for x in window])
            if ratio == 2:
                pooled = pooled * torch.stack(
                    [linear("compressor.gate_proj", x) for x in window]
                ).softmax(0)
            latent = norm("compressor.kv_norm", pooled.sum(0))
            shared["entries"].append(rounding["entry"](turn(latent, start)))
            key = norm("indexer.k_norm", linear("indexer.k_proj", latent))
            shared["keys"].append(rounding["index"](turn(key, start)))

    local = [
        rounding["local"](turn(norm("kv_norm", linear("kv_proj", x)), t)) for t, x in enumerate(xs)
    ]
    outputs = []
    for t, x in enumerate(xs):
        c = norm("q_a_norm", linear("q_a_proj", x))
        if layer in spec.index_source_layer_ids:
            queries = linear("indexer.q_b_proj", c).view(spec.index_n_heads, -1)
            queries = torch.stack([rounding["index"](turn(q, t)) for q in queries])
            weights = linear("indexer.scorer.weights_proj", x)
            score = {
                j: float(weights @ (queries @ shared["keys"][j]).relu())
                for j, start in enumerate(shared["starts"])
                if start + ratio <= t + 1
            }
            size, picker = spec.candidate_block_size, spec.candidate_source_layer_id
            if layer == picker:
                rating = {
                    j // size: max(s for i, s in score.items() if i // size == j // size)
                    for j in score
                }
                rating[max(score, default=0) // size] = math.inf
                shared["blocks", t] = sorted(rating, key=rating.get)[-spec.candidate_topk_blocks :]
            elif 0 <= picker < layer:
                score = {j: s for j, s in score.items() if j // size in shared["blocks", t]}
            shared["chosen", t] = sorted(score, key=score.get)[-spec.index_topk :]
        memory = local[max(0, t + 1 - spec.sliding_window) : t + 1]
        raw = len(memory)
        memory = torch.stack(
            memory + [shared["entries"][j] for j in (shared["chosen", t] if ratio else [])]
        )
        heads = []
        for q, sink in zip(
            linear("q_b_proj", c).view(-1, spec.head_dim), w[at + "sinks"], strict=True
        ):
            weights = torch.exp(memory @ turn(q, t) / math.sqrt(spec.head_dim))
            weights[raw:] /= grids
            heads.append(turn(weights @ memory / (weights.sum() + sink.exp()), -t))
        groups = zip(
            w[at + "o_a_proj.weight"].chunk(spec.o_groups),
            torch.cat(heads).chunk(spec.o_groups),
            strict=True,
        )
        outputs.append(linear("o_b_proj", torch.cat([block @ group for block, group in groups])))
    return outputs


def reference_logits(network, tokens, rounding=None, grids=1):
    """[pos, vocab] for one prompt. ``rounding`` has a quantiser for local, entry and index."""
    rounding = rounding or dict.fromkeys(["local", "entry", "index"], lambda x: x)
    spec, w, shared = network.spec, network.state_dict(), {}
    states = [w["model.embed_tokens.weight"][token].repeat(spec.hc_mult, 1) for token in tokens]
    reads = [torch.eye(spec.hc_mult)[0]] * len(tokens)

    def inputs(gain):
        return [rms(r @ s, spec.rms_norm_eps) * w[gain] for r, s in zip(reads, states, strict=True)]

    for layer, block in enumerate(network.model.layers):
        at = f"model.layers.{layer}."
        for mixer, norm in (
            ("attn_hc.", "input_layernorm"),
            ("ffn_hc.", "post_attention_layernorm"),
        ):
            xs = inputs(f"{at}{norm}.weight")
            if mixer == "attn_hc.":
                outputs = attention(w, spec, layer, xs, shared, rounding, grids)
            else:
                outputs = block.mlp(torch.stack(xs)[None], tokens[None])[0]
            reads, posts, combs = zip(*(mix(w, at + mixer, s, spec) for s in states), strict=True)
            parts = zip(posts, outputs, combs, states, strict=True)
            states = [torch.outer(post, out) + comb.T @ s for post, out, comb, s in parts]
    return torch.stack([w["lm_head.weight"] @ x for x in inputs("model.norm.weight")])
