"""Experiments under a scheme, against single passes that share nothing."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from pandas.testing import assert_frame_equal

import interp
from interp import ChunkKV, InterpError, Quest, ShiftWindows
from interp.experiments.ablate.job import mean_outputs
from interp.experiments.ablate.options import AblateOptions
from interp.experiments.attribute.selection.job import _to_other_chunks
from interp.kernels.geometry import Geometry
from interp.runner.opening import opened
from tests.helpers.models import randomised
from tests.helpers.servers import Engine, serving

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SCHEME = ChunkKV(4, 6, keep=5)
SCHEMES = [SCHEME, replace(SCHEME, cut="document"), Quest(4, 2), Quest(4, 2, cut="document")]
CODES = {"task": "codes", "length": 150, "value_tokens": 3, "examples": 3, "progress": False}
ITEMS = [
    {
        "document": "It rained all day. " * (4 + i)
        + f"The key is {value}. "
        + "Then it snowed. " * 4,
        "question": f"{'So ' * i}the key is",
        "answer": value,
    }
    for i, value in enumerate(["qzx", "jqvw", "zq"])
]
OWN = {"task": ITEMS, "progress": False}


def tiny(kind="llama", **changes):
    tokenizer = interp.load("code-mini").tokenizer.original
    sizes = {"num_hidden_layers": 4, "hidden_size": 32, "intermediate_size": 24, "head_dim": 8}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": len(tokenizer)}
    config = transformers.AutoConfig.for_model(kind, **sizes | changes)
    network = randomised(transformers.AutoModelForCausalLM.from_config(config))
    return interp.wrap(network.requires_grad_(False), tokenizer)


@pytest.fixture(scope="module")
def model():
    return tiny()


def fixed_prompts(model, scheme, task, split="evaluation", examples=3):
    """For each example, its tokens, its answer and the index of its cut."""
    options = AblateOptions.of(model, interventions=scheme, **task)
    with opened(options.setup(), options.output()) as evaluator:
        return {
            int(batch.example[i]): (
                batch.tokens[i].tolist(),
                batch.answers[i, 0].tolist(),
                scheme.cut_in(batch.tokens.shape[1], int(batch.question[i])),
            )
            for batch in evaluator.batches(range(examples), split)
            for i in range(len(batch))
        }


def logprob(model, tokens, answer, *interventions, hooks=()):
    with model.intervene(*interventions), model.hooks(hooks):
        steps = model(tokens + answer[:-1], last=len(answer))[0].log_softmax(dim=1)
    return float(steps[range(len(answer)), answer].sum())


@pytest.mark.parametrize("task", [CODES, OWN], ids=["codes", "own"])
@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
@pytest.mark.slow
def test_each_row_is_a_plain_pass_on_its_grid(model, scheme, task):
    how = {"interventions": scheme, "mode": "zero", **task}
    rows = interp.ablate_heads(model, "L1H2", **how).rows
    prompts = fixed_prompts(model, scheme, task)
    assert (rows.phase == (rows.position + rows.offset) % 4).all()
    assert (rows.groupby("example").position.nunique() == 1).all()
    assert rows.logprob.nunique() > len(rows) // 2
    for row in rows.itertuples():
        tokens, answer, cut = prompts[row.example]
        knockout = [interp.ZeroHead(1, 2, last=len(answer))] * (row.condition != "clean")
        under = replace(scheme, cut=cut), ShiftWindows(-row.offset), *knockout
        assert row.logprob == pytest.approx(logprob(model, tokens, answer, *under), abs=1e-3)
        start = next(i for i in range(len(tokens)) if tokens[i : i + len(answer)] == answer)
        chunks = [(start + i + row.offset) // 4 for i in range(len(answer))]
        assert row.boundary == (chunks.count(chunks[0]) if len({*chunks}) > 1 else 0)
    assert model.interventions == ()
    assert model.geometry == (Geometry(),) * 4


@pytest.mark.parametrize("scheme", SCHEMES[:2], ids=str)
@pytest.mark.parametrize(
    ("function", "options", "passes"),
    [
        (interp.measure_phases, {}, 3),
        (interp.ablate_heads, {"heads": ["L0H0", "L2"], "calibration": 2}, 5),
        (interp.ablate_heads, {"heads": "L0", "mode": "resample", "selection": "frozen"}, 6),
        (interp.attribute_phases, {"method": "selection", "budgets": [3, 8]}, 3),
    ],
)
@pytest.mark.slow
def test_an_example_has_one_dense_pass(model, scheme, function, options, passes, monkeypatch):
    compute, dense = model.compute, []

    def counted(tokens, past, *rest):
        dense.append(len(tokens) * (past.position == 0))
        return compute(tokens, past, *rest)

    monkeypatch.setattr(model, "compute", counted)
    shared = function(model, interventions=scheme, **CODES, **options)
    assert sum(dense) == passes
    with model.hooks([("hook_embed", lambda x, hook: x)]):
        whole = function(model, interventions=scheme, **CODES, **options)
    assert_frame_equal(shared.rows, whole.rows, atol=1e-3)


@pytest.mark.parametrize("task", [CODES, OWN], ids=["codes", "own"])
def test_a_mean_knockout_has_a_mean_for_each_position_of_the_answer(model, task):
    site, outputs = "blocks.1.attn.hook_z", []
    for tokens, answer, cut in fixed_prompts(model, SCHEME, task, "calibration").values():
        for offset in range(4):
            with model.intervene(replace(SCHEME, cut=cut), ShiftWindows(-offset)):
                z = model.run_with_cache(tokens + answer[:-1], names_filter=site)[1][site]
            outputs.append(z[0, -len(answer) :, 2])
    means = [
        torch.stack([z[i] for z in outputs if len(z) > i]).mean(dim=0)
        for i in range(max(map(len, outputs)))
    ]
    rows = interp.ablate_heads(model, "L1H2", interventions=SCHEME, calibration=3, **task).rows
    prompts = fixed_prompts(model, SCHEME, task)
    for row in rows[rows.condition != "clean"].itertuples():
        tokens, answer, cut = prompts[row.example]

        def write(z, hook, count=len(answer)):  # noqa: B008
            z[0, -count:, 2] = torch.stack(means[:count])

        under = replace(SCHEME, cut=cut), ShiftWindows(-row.offset)
        expected = logprob(model, tokens, answer, *under, hooks=[(site, write)])
        assert row.logprob == pytest.approx(expected, abs=1e-3)


def test_a_command_asks_prompts_again_only_for_a_result_that_it_saves(
    model, command, tmp_path, monkeypatch
):
    for part in (model.network, model.tokenizer.original):
        part.save_pretrained(tmp_path / "model")
    compute, passes = type(model).compute, []
    monkeypatch.setattr(type(model), "compute", lambda *x: passes.append(1) or compute(*x))
    flags = ["--model", tmp_path / "model", "--task", "codes", "--length", 150, "--examples", 2]
    flags += ["--value-tokens", 3, "--with", repr(SCHEME), "--json"]
    printed, fewer = command("measure", *flags), len(passes)
    saved = command("measure", *flags, "--out", tmp_path / "run")
    assert (printed.code, printed.out) == (0, saved.out)
    assert fewer < len(passes) - fewer
    excerpts = interp.load_result(tmp_path / "run").manifest.sample.prompts
    assert [bool(x.kept) for x in excerpts] == [True] * 8


def test_other_runs_keep_one_mean(model):
    options, site = AblateOptions.of(model, **CODES), "blocks.1.attn.hook_z"
    with opened(options.setup(), options.output()) as evaluator:
        assert mean_outputs(evaluator, [site], 1, 2)[site].shape[1] == 1


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
@pytest.mark.slow
def test_selection_forces_the_whole_fact_and_judges_the_whole_answer(model, scheme):
    result = interp.attribute_phases(model, "selection", interventions=scheme, budgets=7, **CODES)
    prompts = fixed_prompts(model, scheme, CODES)
    for row in result.rows[result.rows.example == 1].itertuples():
        tokens, answer, cut = prompts[1]
        name = model.to_string(tokens).split()[-2]
        key = max(i for i in range(row.position) if model.to_string(tokens[i:]).split()[0] == name)
        fact = list(range(key, row.position + 3))
        edits = {
            "needle in": interp.ForceBlocks(fact),
            "needle out": interp.ForceBlocks(fact, keep=False),
            "keep all": interp.KeepAll(),
            "budget 7": interp.SetBudget(7),
        }
        if row.condition in edits:
            under = replace(scheme, cut=cut), ShiftWindows(-row.offset), edits[row.condition]
            assert row.logprob == pytest.approx(logprob(model, tokens, answer, *under), abs=1e-3)
    assert "straddle_cost" in result.to_dict()["changes"]["needle in"]
    assert "every query after the cut" in str(result)


@pytest.mark.parametrize("offset", range(4))
def test_the_control_has_as_many_chunks_and_none_of_the_facts(offset):
    grid, needle = Geometry(4, 4, offset), np.arange(60)[:, None] + np.arange(6)
    control = needle + _to_other_chunks(needle, grid, 50)[:, None]
    for ours, theirs in zip(
        *(map(set, grid.entries_after(x)) for x in (needle, control)), strict=True
    ):
        assert len(ours) == len(theirs)
        assert not theirs & {0, *ours, *range(grid.entries_after(50), 99)}
    with pytest.raises(InterpError, match="no other chunks"):
        _to_other_chunks(needle[8:9], grid, 16)


@pytest.mark.parametrize("scheme", SCHEMES[:3], ids=str)
@pytest.mark.slow
def test_an_audit_gives_the_replies_of_generate(model, scheme, tmp_path):
    (path := tmp_path / "items.jsonl").write_text("\n".join(map(json.dumps, ITEMS)))
    result = interp.audit_documents(model, path, interventions=scheme, max_tokens=4, progress=False)
    for row in result.rows.itertuples():
        item = ITEMS[row.example]
        document = item["document"].rstrip() + "\n\n"
        tokens = model.to_tokens(document + item["question"])
        cut = "prompt"
        if scheme.cut == "document":
            cut = next(i for i in range(999) if model.to_string(tokens[0, :i]) == document)
        with model.intervene(replace(scheme, cut=cut), ShiftWindows(-row.offset)):
            assert row.reply == model.to_string(model.generate(tokens, 4)[0, -4:])
    assert result.rows.reply.nunique() > len(ITEMS)
    assert len(result.to_dict()["straddles"]) == 4


FIRST_TOKEN = [
    *(
        (interp.attribute_phases, {"method": method, **CODES})
        for method in ("direct", "patch", "gradient", "tokens", "lens")
    ),
    (interp.attribute_phases, {"method": "patch", "donor": "phase", **CODES}),
    (interp.attribute_phases, {"method": "path", "senders": "L3H0", **CODES}),
    (interp.attribute_phases, {"method": "direct", **OWN}),
    (interp.ablate_heads, {"heads": "L0H0", "metric": "kl", **CODES}),
    (interp.find_circuit, {"phase": 1, **CODES, "examples": 16}),
    (interp.trace_prompt, {"prompt": ITEMS[0]["document"] + "The key is", "progress": False}),
    (interp.sweep_filler, {"families": "plain", "modulus": 4, "progress": False}),
]


@pytest.mark.parametrize(("function", "options"), FIRST_TOKEN)
@pytest.mark.slow
def test_a_score_of_the_first_token_needs_the_cut_before_the_question(model, function, options):
    with pytest.raises(InterpError, match=r'first token.*cut="document"'):
        function(model, interventions=SCHEME, **options)
    cut = function(model, interventions=SCHEMES[1], **options)
    whole = function(model, interventions=[interp.KeepAll(), SCHEMES[1]], **options)
    assert not cut.rows.equals(whole.rows)
    assert "drops nothing" in str(whole)
    assert "drops nothing" not in str(cut)


@pytest.mark.parametrize("options", [{"task": "ids", "length": 80}, {"task": "text", "length": 90}])
def test_a_needle_suite_is_cut_before_its_final_key(model, options):
    options |= {"examples": 2, "move": "text", "progress": False}
    by_name, by_index = (
        interp.measure_phases(model, interventions=replace(SCHEME, cut=cut), **options).rows
        for cut in ("document", options["length"] - 1)
    )
    assert_frame_equal(by_name, by_index)


def test_the_profile_of_a_moved_grid_has_no_period_and_reopens(model, tmp_path):
    result = interp.measure_phases(
        model, interventions=SCHEME, out=tmp_path, metric="logprob", **CODES
    )
    summary = result.to_dict()
    assert (summary["period"], summary["straddles"]) == (None, [0, 0, 1, 1])
    assert summary["straddle_cost"] == pytest.approx(
        np.mean(summary["value"][:2]) - np.mean(summary["value"][2:])
    )
    assert "no period is given" in str(result)
    assert interp.load_result(tmp_path).to_dict() == summary
    assert (
        "Straddling costs" in interp.build_report([result], tmp_path / "page.html").path.read_text()
    )
    with pytest.raises(InterpError, match="holds another run"):
        interp.measure_phases(model, interventions=SCHEME, out=tmp_path, move="text", **CODES)
    moved = interp.measure_phases(model, interventions=SCHEME, move="text", **CODES)
    assert "move" not in moved.manifest.identity.task
    assert "offset" not in moved.rows


def test_straddling_is_given_wherever_the_grid_is_known(model):
    assert interp.measure_phases("code-mini", **CODES).to_dict()["straddles"] == [0, 0, 1, 1]
    assert "straddles" not in interp.measure_phases(model, **CODES).to_dict()
    assert "Straddling costs" in str(interp.measure_phases("code-mini", **OWN))


@pytest.mark.parametrize("dialect", ["vllm", "text", "hosted"])
def test_a_server_is_asked_for_codes(model, dialect, tmp_path):
    model.tokenizer.original.save_pretrained(tmp_path)
    engine, how = Engine(model, dialect), CODES | {"examples": 1, "modulus": 2}
    with serving(engine) as url:
        served = interp.measure_phases(url, tokenizer=tmp_path, **how).rows
    local, same = interp.measure_phases(model, **how).rows, ["phase", "position", "gold", "correct"]
    assert_frame_equal(served[same], local[same], check_dtype=False)


def test_what_is_left_alone_is_said():
    model = tiny("gemma2", sliding_window=16)
    items = [*ITEMS, ITEMS[0] | {"answer": "the", "fact": "key"}]
    said = str(interp.measure_phases(model, interventions=SCHEME, task=items, progress=False))
    assert "sliding window are left alone: L0, L2" in said
    assert "In 1 item(s) the cut cannot affect" in said


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({**CODES, "value_tokens": 1}, 'cannot affect.*cut="document"'),
        ({"task": "ids"}, 'cannot affect.*cut="document"'),
        ({**CODES, "interventions": replace(SCHEME, cut=500)}, "cannot affect"),
        ({**CODES, "interventions": ChunkKV(4, 200)}, "150 tokens before the cut"),
        ({**OWN, "interventions": ChunkKV(4, 30, 0.9)}, "uses up the budget"),
        ({**CODES, "interventions": "ChunkKV(4, 4, ratio=0.5, keep=3)"}, "not both"),
        ({**CODES, "interventions": (), "move": "grid"}, "under a scheme.*move='text'"),
        ({**CODES, "modulus": 6, "move": "grid"}, "multiple of the chunk, 4"),
        ({"text": interp.__path__[0] + "/results", "interventions": SCHEMES[1]}, "has none"),
    ],
)
def test_a_run_that_can_show_nothing_is_refused(model, options, words):
    with pytest.raises(InterpError, match=words):
        interp.measure_phases(model, **{"interventions": SCHEME} | options)
    assert model.interventions == ()


@pytest.mark.parametrize("scheme", [SCHEME, ChunkKV(4, 64)], ids=str)
def test_a_dry_run_counts_the_dense_pass_once(model, scheme):
    grid, text = (
        interp.dry_run(interp.measure_phases, model, interventions=scheme, move=move, **CODES)
        for move in ("grid", "text")
    )
    assert grid.operations == pytest.approx(text.operations * (1 / 4 + 3 / 150))


@pytest.mark.hub
@pytest.mark.slow
def test_a_released_model_loses_the_end_of_a_straddling_code(command):
    how = ["--model", SMOL, "--task", "codes", "--examples", 10, "--json", "--method", "selection"]
    run = command("attribute", *how, "--with", "ChunkKV(chunk=10, window=8, keep=6)")
    summary = json.loads(run.out)
    clean, changes = summary["clean"], summary["changes"]
    assert clean["straddle_cost_ci"][0] > 0
    assert (
        clean["first_wrong"]["at"] > clean["first_wrong"]["before"] + clean["first_wrong"]["after"]
    )
    assert changes["needle in"]["straddling"] > changes["other in"]["straddling"] + 0.5
    assert changes["keep all"]["straddle_cost"] == 0
