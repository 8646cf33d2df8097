"""Prompts that start with one stem share its pass, and keep their logits."""

from dataclasses import dataclass, replace

import pytest
import torch
from torch.testing import assert_close

import interp
from interp.hooks.edits.grid import MoveGrid
from interp.hooks.engine.arguments import Pass
from interp.hooks.engine.sharing import SharedPasts
from interp.hooks.engine.sweep import sweep
from tests.helpers.models import NETWORKS, hf_network, hooked, random_tokens

STEM, QUESTIONS = 37, 3
CLOSE = {"atol": 1e-4, "rtol": 0}


def asked(question=5, seed=0):
    stem = random_tokens(1, STEM).expand(QUESTIONS, -1)
    return torch.cat([stem, random_tokens(QUESTIONS, question, seed + 1)], dim=1)


def sharing(model, **more):
    return Pass(stem=STEM, shared=SharedPasts(model), **more)


def counted(model, monkeypatch):
    """A list that gets the number of tokens in each piece."""
    sizes, compute = [], model.compute_pieces

    def counting(pieces):
        pieces = list(pieces)
        sizes.extend(piece.tokens.numel() for piece in pieces)
        return compute(pieces)

    monkeypatch.setattr(model, "compute_pieces", counting)
    return sizes


@pytest.mark.parametrize("name", NETWORKS)
@torch.no_grad()
def test_every_model_runs_a_stem_once_for_passes_sweeps_and_replies(name, monkeypatch):
    model = hooked(name)
    layer, short, long = model.heads.layers[0], asked(), asked(9, seed=1)
    variants = [[], [interp.ZeroHead(layer, 0, last=2)], [interp.ZeroHead(layer, 1, last=1)]]

    def everything(how):
        with model.intervene(*variants[1]):
            reply = model.generate(short, 4, how=how)
        swept = sweep(model, short, variants, how=how)
        return [model(x, last=2, how=how).cpu() for x in (short, long)], swept, reply

    expected, sizes = everything(Pass()), counted(model, monkeypatch)
    assert_close(everything(sharing(model)), expected, **CLOSE)
    if not model.runs_whole() and model.position_scheme(42) == model.position_scheme(46):
        assert sizes.count(STEM) == 1
        assert sum(sizes) < STEM + 2 * STEM * QUESTIONS


@pytest.mark.parametrize("name", ["lab", "v4"])
@torch.no_grad()
def test_each_shift_of_gates_runs_the_stem_once(name, monkeypatch):
    model = hooked(name)
    variants = [[], [interp.CycleGates(1)], [interp.ShiftWindows(1)]]
    expected, sizes = sweep(model, asked(), variants), counted(model, monkeypatch)
    assert_close(sweep(model, asked(), variants, how=sharing(model)), expected, **CLOSE)
    assert sum(sizes) == len(variants) * (STEM + 5 * QUESTIONS)


@pytest.mark.parametrize("cut", ["prompt", "document", 20])
@pytest.mark.parametrize("scheme", [interp.ChunkKV(4, 8, keep=5), interp.Quest(4, keep=2)], ids=str)
@torch.no_grad()
def test_under_a_scheme_only_what_precedes_its_choice_is_shared(scheme, cut, monkeypatch):
    model = interp.wrap(hf_network("llama", num_hidden_layers=3))
    with model.intervene(replace(scheme, cut=cut)):

        def replies(how):
            found = []
            for question in (5, 7):
                for offset in (0, 1):
                    with model.intervene(MoveGrid(offset)):
                        own = replace(how, question=question)
                        tokens = asked(question)
                        found += [
                            model.generate(tokens, 3, how=own),
                            model(tokens, last=1, how=own),
                        ]
            return found

        expected, sizes = replies(Pass()), counted(model, monkeypatch)
        assert_close(replies(sharing(model)), expected, **CLOSE)
    assert cut == 20 or max(sizes) <= STEM


@dataclass(frozen=True)
class FadeWithDistance(interp.Intervention):
    def edits(self, model):
        return {"blocks.0.hook_resid_pre": lambda x, remaining: x / (1 + remaining[..., None] / 9)}


@torch.no_grad()
def test_nothing_is_shared_that_would_change_a_logit():
    model, others = hooked("lab"), random_tokens(QUESTIONS, 42, seed=7)
    by_row = interp.PatchSite(
        "blocks.0.hook_resid_pre", torch.randn(QUESTIONS, 42, model.cfg.d_model)
    )

    def everything(make):
        with model.intervene(FadeWithDistance()):
            how = make(model)
            found = [model(x, last=1, how=how) for x in (asked(), asked(9), others, others[:1])]
        how = make(model)
        found.append(
            sweep(model, asked(), [[], [by_row], [interp.ZeroHead(0, 0, last=20)]], how=how)
        )
        with model.hooks([("blocks.0.hook_resid_pre", lambda x, hook: x.flip(1))]):
            return [*found, model(asked(), last=1, how=how)]

    assert_close(everything(sharing), everything(lambda model: Pass()), **CLOSE)
