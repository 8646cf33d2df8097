"""The 0.6B replication's files, the only pickles that are read."""

import collections
import os
import zipfile

import numpy as np
import pytest
import torch
from torch.nn.functional import rms_norm, silu
from torch.testing import assert_close

import interp
from tests.helpers.models import VOCAB, random_tokens
from tests.helpers.replication import write_replication

SMALL = {"vocab_size": VOCAB, "num_hidden_layers": 2, "hidden_size": 16, "intermediate_size": 24}
SMALL |= {"num_attention_heads": 4, "head_dim": 8, "local_window": 5, "scale": 0.3}


def plain_logits(state, tokens, full):
    """Query by query, from the format's equations."""

    def norm(x, gain):
        return rms_norm(x, gain.shape, gain, 1e-6)

    def rotated(x, position):
        turn = torch.polar(torch.ones(4), position * 1e6 ** -(torch.arange(4) / 4))
        turned = torch.complex(x[..., :4], x[..., 4:]) * turn
        return torch.cat([turned.real, turned.imag], dim=-1)

    def pooled(w, branch, window):
        logits = torch.zeros(8)
        if f"z_{branch}" in w:
            logits = (w[f"z_{branch}"] * window).sum(dim=1) + w[f"b_{branch}"]
        return w[f"c_{branch}"] @ (logits.softmax(dim=0) @ window)

    x = state["model.embed_tokens.weight"][tokens]
    for layer in range(2):
        own = {name: t for name, t in state.items() if f".{layer}." in name}
        w = {name.removesuffix(".weight").split(".")[-1]: t for name, t in own.items()}
        h, outputs = norm(x, w["input_layernorm"]), []
        for t in range(len(tokens)):
            raw = range(0 if full else max(0, t - 4), t + 1)
            memory = [(w["k_proj"] @ h[u], w["v_proj"] @ h[u], u) for u in raw]
            for start in () if full else range(0, t - 6, 8):
                memory.append((*(pooled(w, b, h[start : start + 8]) for b in "kv"), start))
            keys = torch.stack([rotated(norm(k, w["k_norm"]), at) for k, _, at in memory])
            q = rotated(norm((w["q_proj"] @ h[t]).view(4, 8), w["q_norm"]), t)
            z = (q @ keys.T / 8**0.5).softmax(dim=1) @ torch.stack([v for _, v, _ in memory])
            outputs.append(w["o_proj"] @ z.flatten())
        x = x + torch.stack(outputs)
        h = norm(x, w["post_attention_layernorm"])
        x = x + (silu(h @ w["gate_proj"].T) * (h @ w["up_proj"].T)) @ w["down_proj"].T
    return norm(x, state["model.norm.weight"]) @ state["lm_head.weight"].T


@pytest.fixture
def path(tmp_path):
    return tmp_path / "seed-42.pt"


@pytest.mark.parametrize("changes", [{}, {"variant": "C1"}, {"layout_kind": "full"}])
def test_it_equals_a_plain_reference(path, changes):
    state, tokens = write_replication(path, **SMALL | changes), random_tokens(1, 35)
    model = interp.load(path)
    assert model.cfg.name == str(path)
    expected = plain_logits(state, tokens[0], "layout_kind" in changes)
    assert_close(model(tokens)[0].cpu(), expected, atol=1e-4, rtol=1e-4)


def test_knockouts_cycling_and_gates_run_on_it(path):
    state, few = write_replication(path, **SMALL), {"examples": 2, "metric": "logprob"}
    assert len(interp.ablate_heads(path, "all", calibration=1, **few).heads) == 8
    assert interp.cycle_gates(path, shifts=[1], **few).manifest.modulus == 8
    gates = interp.read_gate_biases(path).rows
    favourite = state["model.layers.0.self_attn.b_k"].softmax(dim=0).max()
    assert np.isclose(gates.select_dtypes(float), favourite, atol=1e-5).any()


@pytest.mark.parametrize("file", ["", "/c0-1p75b/seed-43.pt"])
def test_the_hubs_cache_supplies_it(tmp_path, monkeypatch, file):
    name = file or "/c0-3p5b/seed-42.pt"
    repository = tmp_path / "models--wsedoc--phase-sensitive-kv"
    saved = repository / f"snapshots/{'a' * 40}{name}"
    for each in (saved, repository / "refs/main"):
        each.parent.mkdir(parents=True)
    (repository / "refs/main").write_text("a" * 40)
    write_replication(saved, **SMALL)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    model = interp.load(f"wsedoc/phase-sensitive-kv{file}")
    assert model.cfg.name == f"wsedoc/phase-sensitive-kv{name}"


class Makes:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)


def test_a_pickle_that_names_another_class_is_refused_and_never_runs(path, tmp_path):
    """torch's own list would admit the Counter."""
    for extra, name in ((Makes(tmp_path / "ran"), "mkdir"), (collections.Counter(), "Counter")):
        write_replication(path, **SMALL, extra=extra)
        with pytest.raises(interp.InterpError, match=f"names '.*{name}', so it is not opened"):
            interp.load(path)
    torch.save({"model": Makes(tmp_path / "ran")}, path, pickle_protocol=4)
    with pytest.raises(interp.InterpError, match="not opened"):
        interp.load(path)
    assert not (tmp_path / "ran").exists()


def test_other_files_name_their_fault(path):
    def cut():
        write_replication(path, **SMALL)
        path.write_bytes(path.read_bytes()[:5000])

    for write, cause in [
        (lambda: write_replication(path, **SMALL, variant="C3"), "variant 'C3'"),
        (lambda: write_replication(path, **SMALL, stride="8"), "stride is '8'"),
        (lambda: torch.save({"weight": torch.ones(2)}, path), "not a checkpoint of"),
        (lambda: zipfile.ZipFile(path, "w").close(), "truncated or damaged"),
        (lambda: path.write_text(""), "truncated or damaged"),
        (cut, "truncated or damaged"),
        (path.unlink, "no file"),
    ]:
        write()
        with pytest.raises(interp.InterpError, match=cause):
            interp.load(path)
