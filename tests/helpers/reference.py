"""The lab model, one token, head and slot at a time, from its equations. Shares no code with it."""

import math

import torch


def rms(x, eps):
    return x / torch.sqrt((x * x).mean() + eps)


def rope(x, position, dims, theta):
    out = list(x)
    for i in range(dims // 2):
        a, b = len(x) - dims + i, len(x) - dims // 2 + i
        angle = position * theta ** (-2 * i / dims)
        out[a] = x[a] * math.cos(angle) - x[b] * math.sin(angle)
        out[b] = x[b] * math.cos(angle) + x[a] * math.sin(angle)
    return torch.stack(out)


def map_index(sharing, slot, window):
    if isinstance(sharing, tuple):
        return sharing[slot]
    return {"shared": 0, "half": int(slot >= window / 2), "slot": slot}[sharing]


def entry(w, prefix, layer, hs, closes_at, head):
    payloads, logits = [], []
    for slot in range(layer.window):
        position = closes_at - layer.window + 1 + slot
        if position < 0:
            continue
        h = hs[position]
        bank = w[prefix + "payload_map"]
        payload = h @ bank[map_index(layer.payload_maps, slot, layer.window), :, head]
        if layer.payload_bias:
            payload = payload + w[prefix + "payload_bias"][slot, head]
        if layer.payload_norm:
            payload = rms(payload, 1e-6) * w[prefix + "payload_gain"]
        logit = torch.zeros(1, dtype=h.dtype)
        if layer.gate != "mean":
            bank = w[prefix + "gate_map"]
            logit = h @ bank[map_index(layer.gate_maps, slot, layer.window), :, head]
            if layer.gate_bias:
                logit = logit + w[prefix + "gate_bias"][slot, head]
        payloads.append(payload)
        logits.append(logit)
    total = sum(logit.exp() for logit in logits)
    return sum(logit.exp() / total * p for logit, p in zip(logits, payloads, strict=True))


def on_grids(layer, t, grids):
    """The last tokens of the windows that have closed by position t, one grid after the other."""
    offsets = range(layer.offset, layer.offset + layer.stride, layer.stride // grids)
    return [p for offset in offsets for p in range(t + 1) if (p + 1 + offset) % layer.stride == 0]


def attention(w, prefix, config, layer, hs, t, grids):
    size, eps = config.d_head, config.norm_eps
    dims = size if layer.rope_dims is None else layer.rope_dims

    def project(name, position, head):
        return w[f"{prefix}{name}_proj.weight"][head * size : (head + 1) * size] @ hs[position]

    def finish(name, x, position):
        if config.qk_norm:
            x = rms(x, eps) * w[f"{prefix}{name}_norm.weight"]
        return rope(x, position, dims, config.rope_theta)

    closings = [p for p in range(t + 1) if (p + 1 + layer.offset) % layer.stride == 0]
    if layer.memory == "full":
        raw = range(t + 1)
    elif layer.memory == "window":
        raw = range(max(0, t - layer.local + 1), t + 1)
    else:
        raw = range(max(closings, default=-1) + 1, t + 1)

    outputs = []
    for head in range(config.n_heads):
        kv = head // (config.n_heads // config.n_kv_heads)
        q, memory = finish("q", project("q", t, head), t), []
        for p in raw:
            key = finish("k", project("k", p, kv), p)
            memory.append((key, key if layer.tied else project("v", p, kv)))
        for p in [] if layer.memory == "full" else on_grids(layer, t, grids):
            key = finish(
                "k", entry(w, prefix + "compress_k.", layer, hs, p, kv), p + 1 - layer.stride
            )
            value = key if layer.tied else entry(w, prefix + "compress_v.", layer, hs, p, kv)
            memory.append((key, value))
        weights = [torch.exp(q @ key / math.sqrt(size)) for key, _ in memory]
        weights[len(raw) :] = [weight / grids for weight in weights[len(raw) :]]
        z = sum(a * value for a, (_, value) in zip(weights, memory, strict=True)) / sum(weights)
        outputs.append(rope(z, -t, dims, config.rope_theta) if layer.tied else z)
    return w[prefix + "o_proj.weight"] @ torch.cat(outputs)


def reference_logits(config, w, tokens, grids=1):
    """[pos, vocab] for one prompt, from a dictionary of weights."""
    xs = [w["embed_tokens.weight"][token] for token in tokens]
    for number, layer in enumerate(config.layers):
        at = f"layers.{number}."
        hs = [rms(x, config.norm_eps) * w[at + "input_layernorm.weight"] for x in xs]
        xs = [
            x + attention(w, at + "self_attn.", config, layer, hs, t, grids)
            for t, x in enumerate(xs)
        ]
        for t, x in enumerate(xs if config.d_mlp else []):
            h = rms(x, config.norm_eps) * w[at + "post_attention_layernorm.weight"]
            gate, up = w[at + "mlp.gate_proj.weight"] @ h, w[at + "mlp.up_proj.weight"] @ h
            xs[t] = x + w[at + "mlp.down_proj.weight"] @ (gate * torch.sigmoid(gate) * up)
    head = w["embed_tokens.weight" if config.tie_embeddings else "lm_head.weight"]
    return torch.stack([head @ (rms(x, config.norm_eps) * w["norm.weight"]) for x in xs])
