"""A user's own module, adapter, intervention and pooling."""

import json
import warnings
from dataclasses import dataclass

import pytest
import torch
from torch import nn

import interp
from interp.hooks.info import ModelInfo
from interp.kernels.geometry import Geometry
from tests.helpers.own_model import LM

FEW = {"examples": 2, "records": 6, "progress": False}
Z = {"attn.hook_z": "layers.{layer}.out.input"}
ENTRIES = {f"attn.hook_entry_{x}": f"layers.{{layer}}.pool[{i}]" for i, x in enumerate("kv")}
GATES = {
    "attn.compress_k.hook_gate_bias": "layers.{layer}.key_bias",
    "attn.compress_v.hook_gate_bias": "layers.{layer}.value_bias",
}


@pytest.fixture
def network():
    torch.manual_seed(0)
    return LM()


def logprob(network, model):
    prompts = interp.make_prompts(model, examples=2, records=6)
    with torch.no_grad():
        final = network(prompts.tokens)[:, -1].log_softmax(dim=1)
    return final[range(len(prompts)), prompts.gold].numpy()


def rows(result, condition):
    return result.rows[result.rows.condition == condition].logprob.to_numpy()


def test_a_stride_is_enough_to_measure_audit_and_sweep_filler(network, default):
    model = interp.wrap(network, list(default.tokenizer.words), stride=4)
    result = interp.measure_phases(model, **FEW)
    assert rows(result, "clean") == pytest.approx(logprob(network, model), abs=1e-5)
    assert result.manifest.boundaries == (3,)
    assert interp.sweep_filler(model, progress=False).lengths == list(range(24, 40))
    prompt = default.to_tokens("cat Bob . cat")
    expected = network(model.generate(prompt, 2)[:, :-1])[0, -2:].argmax(dim=1)
    assert model.generate(prompt, 2)[0, -2:].tolist() == expected.tolist()


def test_a_mapped_knockout_and_cycle_equal_edits_by_hand(network):
    model = interp.wrap(network, stride=4, heads=2, sites=Z | ENTRIES | GATES)
    zeroed = interp.ablate_heads(model, "L0H1", mode="zero", positions="all", **FEW)
    cycled = interp.cycle_gates(model, 1, **FEW)
    assert all(module.training and "forward" not in vars(module) for module in network.modules())
    keep = (torch.arange(32) < 16).float()
    with network.layers[0].out.register_forward_pre_hook(lambda module, x: x[0] * keep):
        assert rows(zeroed, "L0H1") == pytest.approx(logprob(network, model), abs=1e-5)
    for name, bias in network.named_parameters():
        if name.endswith("_bias"):
            bias.data = bias.data.roll(1, dims=0)
    assert rows(cycled, "shift +1") == pytest.approx(logprob(network, model), abs=1e-5)


def test_gates_of_mapped_biases_say_that_content_is_ignored(network):
    result = interp.analyse_gates(interp.wrap(network, stride=4, heads=2, sites=Z | GATES), **FEW)
    expected = network.layers[1].value_bias.softmax(dim=0)[:, 1, 0].tolist()
    assert result.gates["L1H1 values"].mean == pytest.approx(expected, abs=1e-5)
    assert "ignore content" in str(result)


def test_heads_may_come_before_positions(network):
    class Transposing(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.heads = nn.Embedding(129, 129 * 3), nn.Identity()

        def forward(self, tokens):
            return self.heads(self.embed(tokens).unflatten(2, (3, 129)).transpose(1, 2)).sum(dim=1)

    own = Transposing()
    model = interp.wrap(own, stride=1, heads=3, sites={"blocks.0.attn.hook_z": "heads"})
    tokens = torch.tensor([[5, 6, 7]])
    with model.intervene(interp.ZeroHead(0, 0), interp.ZeroHead(0, 2)):
        assert model(tokens).equal(own.embed(tokens)[..., 129:258])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "stride= for a module of your own"),
        ({"heads": 2}, "give its stride"),
        ({"stride": 0}, "whole number"),
        ({"stride": 4, "sites": Z}, "give heads="),
        ({"stride": 4, "heads": 3, "sites": Z}, r"head 3, dim\] in a trial pass"),
        ({"stride": 2, "heads": 2, "sites": ENTRIES}, "check it, the stride"),
        ({"stride": 4, "sites": {"hook_zz": "embed"}}, "nearest: hook_z"),
        ({"stride": 4, "sites": {"hook_attn_out": "layer.{layer}"}}, "nearest: layers"),
        ({"stride": 4, "sites": {"hook_attn_out": "layers.0"}}, "belongs to a layer"),
        ({"stride": 4, "sites": {"hook_attn_out": "layers.{layer}[1]"}}, "never makes that call"),
        (
            {"stride": 4, "heads": 2, "sites": {"attn.hook_entry_k": "layers.{layer}.pool"}},
            "several times",
        ),
    ],
)
def test_a_wrong_description_is_refused(network, options, message):
    with pytest.raises(interp.InterpError, match=message):
        interp.wrap(network, **options)


def test_the_report_names_what_each_experiment_lacks_and_so_does_the_experiment(network):
    model = interp.wrap(network, stride=4, heads=2, sites=Z)
    report = interp.check_model(model)
    assert report.passed
    assert "It can do: measure, audit, filler, compare, ablate" in str(report)
    for name, missing in report.lacking.items():
        if name.startswith("attribute") and name != "attribute selection":
            method = name.split()[1]
            if not missing:
                interp.attribute_phases(model, method, **FEW)
                continue
            with pytest.raises(interp.InterpError, match=missing[0].split()[0]):
                interp.attribute_phases(model, method, **FEW)
    with pytest.raises(interp.InterpError, match=r"interp\.wrap"):
        interp.measure_phases(network)


@pytest.mark.parametrize("name", ["reference", "v4-mini", "v41-mini"])
def test_our_own_models_pass(name):
    report = interp.check_model(interp.load(name))
    assert report.passed, report
    assert not any(
        report.lacking[x] for x in ("trace", "circuit", "attribute stages", "attribute probe")
    )


class Forgetful(interp.HookedModel):
    """It ignores its past."""

    def __init__(self, network, fault=lambda logits: logits, sites=("hook_z",)):
        sizes = {"n_layers": 2, "n_heads": 2, "n_kv_heads": 2, "d_model": 32, "d_head": 16}
        cfg = ModelInfo("mine", **sizes, d_vocab=129, n_ctx=4096, unit="query")
        names = [f"blocks.1.attn.{site}" for site in sites]
        super().__init__(network, cfg, [Geometry(4, 4, local=4)] * 2, names, None)
        self.fault = fault

    def compute(self, tokens, past, tap, keep):
        def visit(module, inputs):
            return tap("blocks.1.attn.hook_z", inputs[0].unflatten(2, (2, 16))).flatten(2)

        with self.network.layers[1].out.register_forward_pre_hook(visit):
            return self.fault(self.network(tokens))[:, -keep:]


@pytest.mark.parametrize(
    ("options", "check"),
    [
        ({}, "the same in pieces"),
        ({"fault": lambda x: 1.1 * x}, "unchanged in its logits"),
        ({"fault": lambda x: x + x.roll(-1, dims=1)}, "causal"),
        ({"fault": lambda x: x + x.mean(dim=0)}, "the same in a batch"),
        ({"sites": ("hook_z", "hook_q")}, "affected by a write to each site"),
    ],
)
def test_each_check_fails_on_its_fault(network, options, check):
    assert not interp.check_model(Forgetful(network)).faults["causal"]
    report = interp.check_model(Forgetful(network, **options))
    assert not report.passed
    assert f"Not {check}: " in str(report)


def test_the_cheap_checks_run_before_the_first_experiment(network):
    with pytest.raises(interp.InterpError, match="not causal"):
        interp.measure_phases(Forgetful(network, lambda x: x + x.roll(-1, dims=1)), **FEW)
    model = Forgetful(network)
    for _ in range(2):
        with pytest.warns(UserWarning, match="whole_passes = True"):
            result = interp.ablate_heads(model, "L1H0", **FEW)
        assert rows(result, "clean") == pytest.approx(logprob(network, model), abs=1e-5)


@dataclass(frozen=True)
class PoolQueries(interp.Intervention):
    def edits(self, model):
        return {"blocks.1.attn.hook_rot_q": lambda q, remaining: q + q.mean(dim=1, keepdim=True)}


class AskingPoolQueries(PoolQueries):
    whole_passes = True


def test_an_intervention_that_needs_whole_passes_gets_them():
    model = interp.load("reference")
    with model.intervene(PoolQueries()):
        expected = logprob(model, model)
        assert "whole_passes = True" in str(interp.check_model(model))
    with pytest.warns(UserWarning, match="PoolQueries looks at several positions"):
        caught = interp.ablate_heads(model, "L1H0", interventions=PoolQueries(), **FEW)
    with warnings.catch_warnings(action="error"):
        asked = interp.ablate_heads(model, "L1H0", interventions=AskingPoolQueries(), **FEW)
    for result in (caught, asked):
        assert rows(result, "clean") == pytest.approx(expected, abs=1e-5)
    assert not model.runs_whole()


class MaxPool(nn.Module):
    def __init__(self, window, d_model, kv_heads, d_head):
        super().__init__()
        self.up_proj = nn.Linear(d_model, kv_heads * d_head)
        self.register_buffer("ramp", torch.arange(window)[:, None] / window, persistent=False)

    def forward(self, windows):
        return (self.up_proj(windows) + self.ramp).amax(dim=2)


@pytest.mark.parametrize("gate", [MaxPool, "mlp"])
def test_a_compressor_without_gates_trains_saves_and_loads(gate, tmp_path):
    stages, suite = [{"steps": 3, "context": 8}], {"records": 4, "length": 40}
    recipe = {"base": "reference", "model": {"attention": {"gate": gate}}, "stages": stages}
    trained = interp.train_model(
        recipe | {"suite": suite, "snapshots": [0]}, tmp_path, progress=False
    )
    pooling, tokens = None if gate == "mlp" else gate, torch.arange(20)[None]
    assert interp.load(tmp_path, pooling=pooling)(tokens).equal(trained(tokens))
    start = interp.load(tmp_path / "step-0", pooling=pooling).network.state_dict()
    learned = {k: x for k, x in trained.network.state_dict().items() if ".pooling." in k}
    assert learned
    assert not any(x.equal(start[name]) for name, x in learned.items())
    assert interp.check_model(trained).passed
    with pytest.raises(interp.InterpError, match="pools tokens, but has no site hook_gate"):
        interp.analyse_gates(trained, **FEW)
    with pytest.raises(interp.InterpError, match="not with"):
        interp.load(tmp_path, pooling=nn.Linear)
    if pooling:
        assert (
            json.loads((tmp_path / "config.json").read_text())["attention"][0]["gate"]
            == "own:MaxPool"
        )
        with pytest.raises(interp.InterpError, match="pooling=MaxPool"):
            interp.load(tmp_path)


def test_other_code_with_the_same_weights_is_another_run(network, tmp_path):
    interp.measure_phases(interp.wrap(network, stride=4), out=tmp_path, **FEW)
    interp.measure_phases(interp.wrap(network, stride=4), out=tmp_path, **FEW)
    network.layers[0].pool = lambda x, bias: x[:, 3::4]
    with pytest.raises(interp.InterpError, match="another run"):
        interp.measure_phases(interp.wrap(network, stride=4), out=tmp_path, **FEW)
