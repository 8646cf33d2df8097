"""What a release saved still opens. What none saved is refused, with the cause."""

import json
import re
import shutil
from itertools import product
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import interp
from interp.experiments.saved import result_kinds
from tests.fixtures.make import SERVED, TOKENS
from tests.helpers.servers import Engine, serving

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("fixtures/*/expected.json"))
EXPECTED = {folder: json.loads((folder / "expected.json").read_text()) for folder in FOLDERS}


def saved(kind):
    cases = [(folder, name) for folder in FOLDERS for name in EXPECTED[folder][kind]]
    return pytest.mark.parametrize(("folder", "name"), cases, ids=lambda x: getattr(x, "name", x))


def leaves(value, path=""):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{path}/{key}")
    else:
        yield path, value


def corrections(folder):
    """The figures that a release got wrong, each with its right value and the reason."""
    path = folder / "corrections.json"
    return json.loads(path.read_text()) if path.exists() else []


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def copy(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    return EXPECTED[request.param]


def test_every_kind_of_result_has_a_fixture():
    kinds = {type(interp.load_result(p)) for folder in FOLDERS for p in folder.glob("results/*")}
    assert kinds == set(result_kinds().values())


@saved("results")
def test_a_saved_result_opens_whole(folder, name):
    result = interp.load_result(folder / "results" / name)
    then = dict(leaves(EXPECTED[folder]["results"][name]))
    for correction in corrections(folder):
        if correction["result"] == name:
            assert then[correction["figure"]] == correction["saved"] != correction["right"]
            then[correction["figure"]] = correction["right"]
    now = dict(leaves(json.loads(json.dumps(result.to_dict()))))
    assert {path: now.get(path, "lost") for path in then} == pytest.approx(then, abs=1e-6)
    assert (bool(str(result)), bool(result.plot().axes)) == (True, True)


@saved("checkpoints")
def test_a_saved_checkpoint_gives_the_logits_that_it_gave(folder, name, monkeypatch):
    monkeypatch.chdir(folder)
    logits = interp.load(f"checkpoints/{name}", device="cpu")(TOKENS)[0, -1, :8]
    assert logits.tolist() == pytest.approx(EXPECTED[folder]["checkpoints"][name], abs=1e-4)


def test_interrupted_training_goes_on(copy):
    model = interp.train_model("interrupted/card.json", "interrupted", device="cpu")
    assert model(TOKENS)[0, -1, :8].tolist() == pytest.approx(copy["checkpoints"]["lab"], abs=1e-4)


def test_saved_replies_are_not_paid_for_again(copy):
    shutil.rmtree("results/served/rows")
    with serving(engine := Engine(model=None)) as url:
        result = interp.measure_phases(url, out="results/served", **SERVED)
    assert (result.accuracy.tolist(), engine.requests) == (
        copy["results"]["served"]["accuracy"],
        [],
    )


def open_replies(folder):
    with serving(Engine(model=None)) as url:
        interp.measure_phases(url, out=folder, **SERVED)


def resume(folder):
    interp.train_model(folder / "card.json", folder, device="cpu")


FILES = {
    "results/measure/manifest.json": interp.load_result,
    "results/measure/rows/000000-000001.csv": interp.load_result,
    "results/served/replies.jsonl": open_replies,
    "interrupted/training-state.safetensors": resume,
    **{
        f"checkpoints/{kind}/{file}": interp.load
        for kind in ("lab", "v4", "v41", "retrofit")
        for file in ("config.json", "model.safetensors", "card.json")
        if (kind, file) != ("retrofit", "card.json")
    },
}
DAMAGE = {
    "cut": lambda data: data[: len(data) // 2],
    "binary": lambda data: b"\x80\x04\x95" + bytes(range(256)),
    "foreign": lambda data: b'{"name": "another program\'s"}\n',
    "newer": lambda data: re.sub(rb'"format_version": \d+', b'"format_version": 99', data),
}


def applies(file, how):
    if how == "newer":  # The others take their version from a file beside them.
        return ".json" in file and file != "checkpoints/v4/config.json"
    return (how, Path(file).name) != ("cut", "replies.jsonl")  # That is made to survive a crash.


@pytest.mark.parametrize(("file", "how"), [c for c in product(FILES, DAMAGE) if applies(*c)])
def test_a_corrupt_foreign_or_newer_file_is_refused_and_left_alone(copy, file, how):
    path = Path(file)
    path.write_bytes(damaged := DAMAGE[how](path.read_bytes()))
    folder = path.parents[path.parent.name == "rows"]
    with pytest.raises(interp.InterpError, match="upgrade" if how == "newer" else str(folder)):
        FILES[file](folder)
    assert path.read_bytes() == damaged


@pytest.mark.parametrize(("version", "message"), [(None, "not this run's"), (99, "upgrade")])
def test_a_foreign_or_newer_training_state_is_refused(copy, version, message):
    name = "run/format_version" if version else "other"
    save_file({name: torch.tensor(version or 0)}, "interrupted/training-state.safetensors")
    with pytest.raises(interp.InterpError, match=message):
        resume(Path("interrupted"))


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        ("measure --examples 100001", 100_000),
        ("measure --length 1048577", 1_048_576),
        ("measure --modulus 513", 512),
        ("measure --average 513", 512),
        ("measure --seed 4294967296", 4_294_967_295),
        ("measure --records 100000", 64),
        ("measure --ray --ray-workers 1025", 1024),
        ("ablate --all --examples 100000 --modulus 24", 50_000_000),
        ("ablate --all --calibration 100001", 100_000),
        ("filler --shortest 1048577", 1_048_576),
        ("theory --runs 100001", 100_000),
        ("plan --gap 5 --modulus 513", 512),
        ("rebalance --trial-examples 100001", 100_000),
    ],
)
def test_a_size_past_a_limit_is_refused_with_that_limit(command, line, limit):
    done = command(*line.split())
    assert (done.code, done.out, done.err.count("\n")) == (2, "", 1)
    assert str(limit) in re.findall(r"\d+", done.err.replace(",", ""))
