from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import interp
from interp.hooks.engine.arguments import PLAIN
from interp.runner.replies import judge_replies
from interp.tasks import balance
from interp.tasks.prompts import Prompts
from interp.tasks.suites import build_suite
from interp.tasks.tokenizer import WordTokenizer
from tests.helpers.models import hooked, random_tokens


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        sizes = (x.numel() for x in tree_leaves(result) if isinstance(x, torch.Tensor))
        self.elements = max([self.elements, *sizes])
        return result


@pytest.mark.parametrize("name", ["v4", "v41", "lab", "llama"])
def test_fetching_a_site_builds_nothing_quadratic(name):
    model, tokens = hooked(name), random_tokens(1, 2048)
    with LargestTensor() as linear:
        model.run_with_cache(
            tokens, names_filter=lambda site: site.endswith(("_z", "_gate")), last=1
        )
    with LargestTensor() as sliced:
        model.run_with_cache(tokens, last=1, positions=slice(-16, None))
    with LargestTensor() as whole:
        model.run_with_cache(tokens, names_filter="blocks.1.attn.hook_pattern", last=1)
    assert max(linear.elements, sliced.elements) * 6 < whole.elements


def test_a_site_too_large_to_hold_is_refused_with_its_size():
    model, tokens = hooked("v4"), random_tokens(1, 500_000)
    message = r"blocks.1.attn.hook_pattern would take 4,000.0 GB whole.*positions=slice"
    with pytest.raises(interp.InterpError, match=message):
        model.run_with_hooks(tokens, fwd_hooks=[("blocks.1.attn.hook_pattern", print)], last=1)
    with pytest.raises(interp.InterpError, match="GB whole"):
        model.run_with_cache(tokens, last=1)


def test_the_128k_suite_has_the_papers_positions():
    suite = build_suite(None, 129_280, {}, task="128k", questions=1)
    assert (suite.length, suite.records, suite.modulus) == (128_000, 16_000, 8)
    first = suite.prompts([0])
    assert (first.tokens[range(8), first.position] == first.tokens[:, -1]).all()
    quantiles = (balance.even_quantiles(i, 8, suite.strata, [0, 0, 0]) for i in range(256))
    a = np.array([balance.offsets_at(q, suite._offsets) for q in quantiles]) + 16_000 - 63_976
    assert a[0].tolist() == (first.position - 63_976).tolist()
    assert Counter(a[:, 1]) == {9: 2, 17: 68, 25: 146, 33: 40}
    assert Counter(a[:, 5]) == {37: 7, 29: 101, 21: 129, 13: 19}
    assert (set(a.mean(axis=0)), set((a**2).mean(axis=0))) == ({24}, {604})


def test_the_papers_layer_knockout_is_a_set_of_options(command):
    flags = "--task 128k --length 600 --all-layers --positions 16 --examples 1 --calibration 1"
    outcome = command("ablate", "--model", "v4-mini", *flags.split())
    assert "128k suite" in outcome.out
    assert "Mean ablation at the last 16 positions" in outcome.out


def test_a_reply_is_right_if_it_starts_with_the_answer_after_white_space(monkeypatch):
    class Pieces(WordTokenizer):
        def decode(self, ids):
            return "".join(self.words[i] for i in ids)

    model = hooked("lab")
    model.tokenizer = Pieces([" Alice", "\n", "Al", "ice", " Bob", "Alice."])
    replies = torch.tensor([[0, 4, 4], [1, 2, 3], [2, 4, 3], [4, 0, 0], [5, 1, 1], [1, 1, 1]])
    monkeypatch.setattr(model, "generate", lambda tokens, *_, **__: torch.cat([tokens, replies], 1))
    zeros = np.zeros((6, 1), dtype=np.int64)
    prompts = Prompts(zeros, zeros[:, 0], zeros[:, 0], zeros[:, 0], zeros, zeros)
    judged = judge_replies(model, prompts, (), replies[:, 0].numpy(), 3, PLAIN)
    assert judged.tolist() == [True, True, False, False, True, False]
