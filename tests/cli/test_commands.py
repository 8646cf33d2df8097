import json
import shutil

import pytest

import interp
from interp.checkpoints.locate import locate
from interp.common.advice import as_flags
from tests.helpers.models import hf_network

PROFILE = {"modulus", "n", "accuracy", "ci", "mean", "gap", "gap_ci", "p_value", "period"}


def assert_refused(outcome, message):
    assert (outcome.code, outcome.out) == (2, "")
    assert outcome.err.count("\n") == 1
    assert message in outcome.err


def test_the_main_job_prints_a_row_for_each_phase_and_a_finding(command):
    outcome = command("ablate", "--head", "l12h3", "--examples", 40)
    assert outcome.code == 0
    first_cells = [line.split()[0] for line in outcome.out.splitlines() if "[" in line]
    assert first_cells == [*"0123456", "7*"]
    assert "is KV head" in outcome.out
    assert "Knocking out L12H3 costs" in outcome.out


def test_json_has_the_documented_fields(command, tmp_path):
    profile = json.loads(command("measure", "--examples", 4, "--modulus", 12, "--json").out)
    assert profile.keys() >= PROFILE
    assert (profile["modulus"], profile["n"], len(profile["ci"][0])) == (12, [4] * 12, 2)
    flags = ["--head", "L12H3", "--head", "L0H0,L0H1", "--layer", 4, "--examples", 4, "--json"]
    result = json.loads(command("ablate", *flags, "--out", tmp_path).out)
    assert result["clean"].keys() >= PROFILE
    assert list(result["knockouts"]) == ["L12H3", "L0H0", "L0H1", "L4"]
    for knockout in result["knockouts"].values():
        pairs = zip(knockout["accuracy"], result["clean"]["accuracy"], strict=True)
        assert knockout["change"] == pytest.approx([after - before for after, before in pairs])
        for change, (low, high) in zip(knockout["change"], knockout["change_ci"], strict=True):
            assert low <= change <= high
    together = json.loads(command("ablate", *flags, "--together").out)
    assert list(together["knockouts"]) == ["L12H3+L0H0+L0H1+L4"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ablate --head L99H0", "layers 0-12"),
        ("ablate --head L0H4", "KV heads 0-3"),
        ("ablate --head 12.3x", "'12.3x'"),
        ("ablate", "say what to knock out"),
        ("ablate --all --head L0H0", "do not go with"),
        ("ablate --all --positions 0", "'0' is not final, all"),
        ("ablate --all --positions 999", "a prompt has 124 tokens"),
        ("ablate --all --mode median", "invalid choice"),
        ("ablate --all --examples 100000 --modulus 24", "the limit is 50,000,000"),
        ("measure --examples 0", "examples"),
        ("measure --examples many", "invalid int value"),
        ("measure --modulus 1", "modulus"),
        ("measure --length 10", "too short"),
        ("measure --length 99999999999", "1048576"),
        ("measure --seed -1", "seed"),
        ("measure --device quantum", "'quantum' is not usable"),
        ("measure --model ./no/such/folder", "no folder './no/such/folder'"),
        ("measure --heads 3", "unrecognized arguments"),
        ("cycle --model default-control", "none of its layers pools tokens"),
        ("cycle --model v41-mini", "nothing to cycle"),
        ("cycle --model v41-mini --roll-weights --layer 1", "layer 1 has no gated compressor"),
        ("cycle --layer -1", "layers count from 0"),
        ("cycle --shift x", "invalid int value"),
        ("gates --model default-control", "has no gates"),
        ("gates --weights-only --examples 3", "--examples"),
        ("attribute --site hook_z", "goes with method patch"),
        ("attribute --method stages --model default-control", "has no gates"),
        ("specialize --metric logprob", "use accuracy"),
        ("theory --heads 4", "4 heads need more than 4 slots"),
        ("train --config none.toml --out x", "no preset or file 'none.toml'"),
        ("train --preset quick", "--out"),
    ],
)
def test_a_mistake_exits_2_with_one_line(command, line, message):
    assert_refused(command(*line.split()), message)


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("model.safetensors", lambda data: data[:-100], "truncated or damaged"),
        ("model.safetensors", lambda data: b"", "truncated or damaged"),
        ("model.safetensors", None, "is missing"),
        ("config.json", None, "no config.json"),
        ("config.json", lambda data: data[:40], "not valid JSON"),
        ("config.json", lambda data: data.replace(b'"d_mlp": 32', b'"d_mlp": 8'), "does not match"),
        ("config.json", lambda data: data.replace(b'version": 1', b'version": 9'), "upgrade"),
        ("card.json", lambda data: b"[]", "JSON object"),
    ],
)
def test_a_damaged_checkpoint_is_refused(command, tmp_path, file, damage, message):
    path = shutil.copytree(locate(None), tmp_path / "model") / file
    if damage is None:
        path.unlink()
    else:
        path.write_bytes(damage(path.read_bytes()))
    assert_refused(command("measure", "--model", path.parent), message)


def test_a_hugging_face_folder_runs_on_ids_and_is_never_unpickled(command, tmp_path):
    hf_network("llama").save_pretrained(tmp_path)
    flags = ["--model", tmp_path, "--examples", 2]
    summary = json.loads(command("ablate", "--head", "L2H3", "--json", *flags).out)
    assert (summary["unit"], summary["clean"]["task"]["name"]) == ("query", "ids")
    assert "takes at most 2048" in command("measure", "--length", 3000, *flags).err
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    assert_refused(command("measure", *flags), "truncated or damaged")
    weights.rename(tmp_path / "pytorch_model.bin")
    assert_refused(command("measure", *flags), "model.safetensors")


def test_training_from_a_file(command, tmp_path):
    recipe = tmp_path / "recipe.toml"
    recipe.write_text('base = "quick"\n[[stages]]\nsteps = 2\ncontext = 8\nqueries = 4\n')
    flags = ["--config", recipe, "--seed", 5, "--out", tmp_path / "model"]
    assert "Trained 2 steps with seed 5" in command("train", *flags).out
    assert json.loads(command("train", *flags, "--json").out)["recipe"]["model"]["n_layers"] == 1


@pytest.mark.parametrize("model", ["default", "v4-mini", "v41-mini"])
@pytest.mark.parametrize(
    "line",
    [
        "gates",
        "cycle --shift -1 --roll-weights",
        "specialize --layer 2 --reads compressed",
        "attribute",
        "attribute --method patch --site blocks.0.attn.hook_entry_v --donor phase --from-phase 0",
        "attribute --method gradient",
        "attribute --method stages",
    ],
)
@pytest.mark.slow
def test_each_analysis_prints_draws_and_opens_again(command, line, model, tmp_path):
    outcome = command(*line.split(), "--model", model, "--examples", 1, "--out", tmp_path)
    assert outcome.code == 0
    opened = interp.load_result(tmp_path)
    with as_flags():
        assert str(opened) == outcome.out.rstrip("\n")
    assert json.loads(json.dumps(opened.to_dict(), allow_nan=False))
    assert (tmp_path / "figure.png").stat().st_size > 10_000


def test_cycle_json_has_the_documented_fields(command):
    summary = json.loads(
        command("cycle", "--shift", 1, "--shift", -2, "--examples", 4, "--json").out
    )
    clean = summary["clean"]["accuracy"]
    assert list(summary["shifts"]) == ["1", "-2"]
    assert summary["shifts"]["1"].keys() >= {"accuracy", "predicted", "r2"}
    assert summary["shifts"]["1"]["predicted"] == [clean[-1], *clean[:-1]]
