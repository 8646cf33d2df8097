"""The model that runs is the one given, or the pass is refused."""

import warnings
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.nn.functional import dropout, pad
from torch.testing import assert_close

import interp
from interp.hooks.engine.sweep import sweep
from interp.hooks.info import ModelInfo
from interp.kernels.geometry import Geometry
from tests.helpers.models import NETWORKS, VOCAB, hf_network, hooked, lab_network, random_tokens

TOKENS = random_tokens(2, 40)
CLOSE = {"atol": 1e-4, "rtol": 0}
IDS = {"task": "ids", "records": 3, "examples": 1, "progress": False}
RESULT = "blocks.0.attn.hook_result"


# Head results


@pytest.mark.parametrize(
    ("kind", "changes", "reader"),
    [
        ("llama", {"attention_bias": True}, "post_attention_layernorm"),
        ("granite", {"embedding_multiplier": 12.0}, "post_attention_layernorm"),
        ("mixtral", {"num_local_experts": 2}, "post_attention_layernorm"),
    ],
)
def test_heads_add_up_to_what_attention_adds_to_the_stream(kind, changes, reader):
    network, middle = hf_network(kind, **changes).requires_grad_(False), []
    block, mask = network.model.layers[0], torch.arange(40) >= torch.tensor([[0], [9]])
    with getattr(block, reader).register_forward_pre_hook(lambda _, x: middle.append(x[0])):
        network(TOKENS[:1])
    _, cache = interp.wrap(network).run_with_cache(TOKENS, attention_mask=mask)
    added, bias = middle[0][0] - cache["resid_pre", 0][0], block.self_attn.o_proj.bias
    heads = cache.stack_head_results(layer=1).sum(dim=0)[0]
    assert_close(heads if bias is None else heads + bias, added, **CLOSE)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("granite", {"residual_multiplier": 0.8, "embedding_multiplier": 1000.0}),
        ("olmo2", {}),
        ("glm4", {}),
    ],
)
def test_rescaled_heads_are_refused_by_every_route(kind, changes, dtype):
    model = interp.wrap(hf_network(kind, **changes).to(dtype).requires_grad_(False))
    _, cache = model.run_with_cache(TOKENS)
    for route in (
        cache.stack_head_results,
        cache.compute_head_results,
        lambda: cache["result", 0],
        lambda: model.run_with_cache(TOKENS, names_filter=RESULT),
        lambda: model.run_with_cache(TOKENS, names_filter=lambda name: name.endswith("result")),
    ):
        with pytest.raises(interp.InterpError, match=r"rescales|matches no site"):
            route()


@pytest.mark.parametrize("name", ["llama", "lab"])
def test_heads_are_checked_against_the_pass_at_hand(name):
    model = hooked(name)
    projection = next(x for path, x in model.network.named_modules() if path.endswith("o_proj"))
    with projection.register_forward_hook(lambda module, inputs, y: 0.5 * y):
        _, cache = model.run_with_cache(TOKENS)
        with pytest.raises(interp.InterpError, match="do not add up"):
            model.run_with_cache(TOKENS, names_filter=RESULT)
    with pytest.raises(interp.InterpError, match="do not add up"):
        cache.stack_head_results()


# Torch hooks


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "name", ["v4", "v41-engram", "qwen-next", "minimax", "llama", "lab", "retrofit"]
)
def test_a_hook_on_any_module_fires_or_is_refused(name, dtype):
    network = lab_network(tie_embeddings=False) if name == "lab" else NETWORKS[name]()
    model = interp.wrap(network.to(dtype).requires_grad_(False))
    # The last of each kind, and no container.
    kinds = {
        (type(x), path.rpartition(".")[2].strip("0123456789")): x
        for path, x in network.named_modules()
        if type(x).forward is not nn.Module.forward
    }
    refused = []
    for (_, leaf), module in kinds.items():
        calls = []
        with module.register_forward_hook(lambda *_, calls=calls: calls.append(1)):
            try:
                model(TOKENS[:1, :8])
            except interp.InterpError:
                refused.append(leaf)
            else:
                assert calls, leaf
    assert not [leaf for leaf in refused if leaf.endswith(("_proj", "lm_head"))]


@pytest.mark.parametrize("name", ["llama", "v4"])
def test_a_hook_on_a_head_in_half_precision_changes_the_logits(name):
    model = interp.wrap(NETWORKS[name]().bfloat16().requires_grad_(False))
    clean = model(TOKENS)
    with model.network.lm_head.register_forward_hook(lambda module, inputs, y: 2 * y):
        assert model(TOKENS).equal(2 * clean)
    head = model.network.lm_head
    head.forward = lambda x: 0 * nn.Linear.forward(head, x)
    assert not model(TOKENS).any()


def test_a_backward_hook_or_a_forward_of_ones_own_runs_or_is_refused():
    model = hooked("v4")
    layer, clean = model.network.model.layers[1], model(TOKENS)
    refused = pytest.raises(interp.InterpError, match="would never run")
    with layer.register_full_backward_hook(lambda *_: None), refused:
        model(TOKENS)
    layer.self_attn.o_b_proj.forward = own = lambda x: x.new_zeros(*x.shape[:2], 32)
    with model.hooks([("blocks.1.hook_attn_out", lambda x, hook: 0 * x)]):
        silent = model(TOKENS)
    assert model(TOKENS).equal(silent)
    assert not silent.equal(clean)
    assert layer.self_attn.o_b_proj.forward is own
    layer.mlp.forward = lambda x, **_: 0 * x
    with pytest.raises(interp.InterpError, match="your forward of"):
        model(TOKENS)


# Pieces


class Fading(nn.Module):
    """Each entry holds some of the one before it."""

    def __init__(self, window, d_model, kv_heads, d_head):
        super().__init__()
        self.project = nn.Linear(d_model, kv_heads * d_head)

    def forward(self, windows):
        own = self.project(windows).mean(dim=2)
        return own + 3 * pad(own, (0, 0, 1, -1))


def test_a_pooling_that_reads_earlier_windows_is_the_same_in_any_pieces():
    network = lab_network({"window": 4, "stride": 4, "local": 3, "gate": Fading})
    model = interp.wrap(network.requires_grad_(False))
    whole = network(TOKENS) @ network.unembedding.T
    with warnings.catch_warnings(action="error"):
        interp.measure_phases(model, length=24, **IDS)
    assert_close(model(TOKENS, positions=slice(13, 22)), whole, **CLOSE)
    edit = interp.ZeroHead(0, 0, last=2)
    with model.intervene(edit):
        edited = model(TOKENS)[:, -1]
    assert_close(sweep(model, TOKENS, [[], [edit]]), torch.stack([whole[:, -1], edited]), **CLOSE)
    generated = model.generate(TOKENS[:, :10], 20)
    assert generated[:, 10:].equal(model(generated)[:, 9:-1].argmax(dim=-1))


@dataclass(frozen=True)
class RunningValues(interp.Intervention):
    def edits(self, model):
        return {"blocks.0.attn.hook_v": lambda v, remaining: v.cumsum(dim=1)}


@dataclass(frozen=True)
class Halve(interp.Intervention):
    def edits(self, model):
        return {"blocks.0.attn.hook_v": lambda v, remaining: v / 2}


def test_an_edit_across_positions_is_never_split_outside_an_experiment(monkeypatch):
    model = hooked("llama")
    with model.intervene(RunningValues()):
        whole, generated = model(TOKENS), model.generate(TOKENS[:, :3], 20)
        assert generated[:, 3:].equal(model(generated)[:, 2:-1].argmax(dim=-1))
        monkeypatch.setattr("interp.hooks.model.core.SEGMENT", 16)
        assert_close(model(TOKENS), whole, **CLOSE)
        with pytest.raises(interp.InterpError, match="must be whole"):
            model(TOKENS, positions=slice(-4, None))
    with model.intervene(Halve()):
        assert_close(model(TOKENS, positions=slice(-4, None)), model(TOKENS), **CLOSE)
    assert not model.runs_whole()


class SmallValues(interp.ChunkKV):
    def score(self, attention, keys, values):
        return -values.norm(dim=-1)


class OwnQuest(interp.Quest):
    pass


@pytest.mark.parametrize("cut", ["prompt", "document", -5])
@pytest.mark.parametrize("kind", [SmallValues, OwnQuest])
def test_a_subclass_of_a_scheme_is_split_with_no_warning(kind, cut):
    words = [f"w{n}" for n in range(VOCAB)]
    model = interp.wrap(hf_network("llama").requires_grad_(False), words)
    item = {"document": " ".join(words[:40]), "question": "w20", "answer": "w21 w22 w23"}
    scheme = kind(4, 4, keep=3, cut=cut) if kind is SmallValues else kind(4, 3, cut=cut)
    with warnings.catch_warnings(action="error"):
        interp.measure_phases(model, task=[item], interventions=scheme, progress=False)
    with model.intervene(scheme):
        assert not model.splits_untried


@dataclass(frozen=True)
class Noise(interp.Intervention):
    def edits(self, model):
        return {"blocks.0.attn.hook_v": lambda v, remaining: v + torch.randn_like(v)}


def test_a_random_edit_is_not_said_to_look_at_several_positions():
    with pytest.warns(UserWarning, match="Noise differs from one pass"):
        interp.measure_phases(hooked("lab"), interventions=Noise(), length=24, **IDS)


# The checks


class Plain(nn.Module):
    def __init__(self, change=lambda h: h, positions=1000):
        super().__init__()
        self.embed, self.out = nn.Embedding(VOCAB, 16), nn.Linear(16, VOCAB)
        self.place, self.change = nn.Embedding(positions, 16), change

    def forward(self, tokens):
        return self.out(self.change(self.embed(tokens) + self.place(torch.arange(tokens.shape[1]))))


def leaking(where):
    return Plain(lambda h: h + pad(h, (0, 0, -1, 1)) * where(torch.arange(h.shape[1]))[:, None])


@pytest.mark.parametrize(
    "where",
    [
        lambda at: at >= 240,
        lambda at: (at >= 100) & (at < 130),
        *(lambda at, phase=phase: at % 16 == phase for phase in (0, 5, 14)),
    ],
)
def test_a_look_ahead_is_found_late_in_a_stretch_and_at_one_phase(where):
    assert interp.check_model(interp.wrap(leaking(where), stride=16)).faults["causal"]


def test_every_run_checks_its_own_first_prompt():
    model = interp.wrap(leaking(lambda at: at >= 300), stride=4)
    interp.measure_phases(model, length=280, **IDS)
    with pytest.raises(interp.InterpError, match="not causal"):
        interp.measure_phases(model, length=320, **IDS)
    assert not interp.check_model(model, random_tokens(1, 320)).passed


def test_a_module_with_few_positions_is_checked_on_as_many():
    report = interp.check_model(interp.wrap(Plain(positions=64), stride=4))
    assert (report.passed, report.length) == (True, 64)


class Summing(interp.HookedModel):
    """Its logits are those of the sum of all embeddings so far."""

    def __init__(self, in_place=False, rate=0.0):
        sizes = {"n_layers": 1, "n_heads": 1, "n_kv_heads": 1, "d_model": 16, "d_head": 16}
        cfg = ModelInfo("sums", **sizes, d_vocab=VOCAB, n_ctx=512, unit="query")
        network = nn.Sequential(nn.Embedding(VOCAB, 16), nn.Dropout(rate), nn.Linear(16, VOCAB))
        super().__init__(nn.ModuleList(network), cfg, [Geometry(4, 4)], [], None)
        self.network.train(rate > 0)
        self.in_place = in_place

    def compute(self, tokens, past, tap, keep):
        embed, drop, out = self.network
        before = past.recalled("sum", torch.zeros(len(tokens), 1, 16))
        sums = before + drop(embed(tokens)).cumsum(dim=1)
        past.store("sum", before.copy_(sums[:, -1:]) if self.in_place else sums[:, -1:])
        return out(sums[:, -keep:])


def test_a_past_that_a_fork_damages_is_found_and_whole_passes_mend_it():
    assert interp.check_model(Summing()).passed
    model = Summing(in_place=True)
    assert "fork" in interp.check_model(model).faults["the same in pieces"]
    model.whole_passes = True
    assert interp.check_model(model).passed


def test_dropout_is_switched_off_or_named():
    assert interp.check_model(interp.wrap(Plain(nn.Dropout(0.3)), stride=4)).passed
    assert interp.check_model(interp.wrap(hf_network("gpt2").train())).passed
    always = interp.check_model(interp.wrap(Plain(lambda h: dropout(h, 0.3)), stride=4))
    assert [name for name, fault in always.faults.items() if fault] == ["the same each time"]
    assert "dropout" in str(always)
    model = Summing(rate=0.3)
    with pytest.raises(interp.InterpError, match=r"model\.network\.eval\(\)"):
        interp.measure_phases(model, length=24, **IDS)
    model.network.eval()
    assert interp.check_model(model).passed


# Interventions


@pytest.mark.parametrize("given", [nn.Sequential(nn.ReLU()), print, interp.Quest, 3, [Halve(), {}]])
def test_what_is_no_intervention_is_refused_in_one_line(given):
    model, line = hooked("lab"), r"\A[^\n]*not an intervention[^\n]*\Z"
    with pytest.raises(interp.InterpError, match=line), model.intervene(given):
        pass
    with pytest.raises(interp.InterpError, match=line):
        interp.measure_phases(model, interventions=given, length=24, **IDS)
    assert not model.interventions


@dataclass(frozen=True)
class Through(interp.Intervention):
    layer: int
    function: object

    def edits(self, model):
        return {}


def test_a_description_holds_values_and_no_address():
    assert Through(1, lambda x: x).describe() == Through(1, lambda x: x).describe()
    assert Through(1, print).describe().startswith("Through(layer=1)")
    values = [torch.zeros(2), torch.ones(2), nn.Linear(2, 2), nn.Linear(2, 2), {"a": torch.ones(2)}]
    assert len({Through(1, x).describe() for x in values}) == len(values)
