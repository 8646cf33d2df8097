"""What a user's editor, script and shell see."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch

import interp
from interp.experiments.measure.options import MeasureOptions
from interp.options.calls import BUILT_IN
from interp.options.command_line import command_line
from interp.runner.interventions import as_intervention

ROOT = Path(__file__).parents[1]
FEW = {"examples": 2, "progress": False}


def python(*words, **options):
    return subprocess.run([sys.executable, *words], capture_output=True, text=True, **options)


def test_the_stub_is_built_from_todays_options():
    script = runpy.run_path(str(ROOT / "docs" / "stub.py"))
    assert script["stub"]() == script["STUB"].read_text(encoding="utf-8")


@pytest.mark.slow
def test_mypy_catches_a_misspelt_keyword_and_nothing_else(tmp_path):
    (tmp_path / "mine.py").write_text("""import interp
model = interp.load("default")
interp.ablate_heads(model, ["L12H3"], examples=4, interventions=interp.CycleGates(1)).change
interp.cycle_gates("reference", 1, task=[{"document": "cat Bob"}], out="runs/x")
interp.measure_phases(model, exampels=4)
interp.measure_phases(model, examples="four")
""")
    # With the settings of `make lint`, so that its cache serves.
    found = python("-m", "mypy", tmp_path / "mine.py", cwd=ROOT).stdout
    assert re.findall(r"mine.py:(\d+): error", found) == ["5", "6"], found


def test_calling_a_command_names_its_function(monkeypatch):
    module = import_module("interp.trace")
    with pytest.raises(TypeError, match=r"call interp\.trace_prompt"):
        module("cat")
    monkeypatch.delattr(interp, "trace")
    with pytest.raises(AttributeError, match=r"call interp\.trace_prompt"):
        interp.trace("cat")


@pytest.mark.parametrize(
    ("function", "keywords", "meant"),
    [
        (interp.ablate_heads, {"head": "L12H3"}, "use heads="),
        (interp.ablate_heads, {"layer": 12}, "use heads="),
        (interp.ablate_heads, {"exampels": 1}, "nearest: examples"),
        (interp.cycle_gates, {"head": "L12H3"}, "use where="),
        (interp.cycle_gates, {"shift": 1}, "use shifts="),
        (interp.attribute_phases, {"site": "hook_z"}, "use sites="),
        (interp.plan_examples, {"gap": 0.1, "phases": 4}, "nearest: "),
    ],
)
def test_a_wrong_keyword_names_the_right_one(function, keywords, meant):
    with pytest.raises(interp.InterpError, match=meant):
        function(**keywords)


def test_advice_names_keywords_in_python_and_flags_in_a_command(command):
    result = interp.measure_phases("reference", **FEW)
    for words in (str(result), result._repr_html_(), result.warnings()[0]):
        assert "raise examples=" in words
        assert "--examples" not in words
    assert "raise --examples" in result.to_dict()["warnings"][0]
    assert "raise --examples" in command("measure", "--model", "reference", "--examples", 2).out
    with pytest.raises(interp.InterpError, match=r"value_tokens=.*task='codes'"):
        interp.measure_phases("reference", value_tokens=2)
    assert re.search("--value-tokens.*--task codes", command("measure", "--value-tokens", 2).err)


ITEMS = "my items.csv"
CALLS = {
    "measure": lambda: interp.measure_phases("reference", vary_query=True, seed=3, **FEW),
    "ablate": lambda: interp.ablate_heads("reference", ["L0H0+L1H1", "L1"], mode="zero", **FEW),
    "all": lambda: interp.ablate_heads("reference", **FEW),
    "cycle": lambda: interp.cycle_gates("reference", [-1], where="L1", **FEW),
    "gates": lambda: interp.analyse_gates("reference", knockouts=False, **FEW),
    "biases": lambda: interp.read_gate_biases("reference"),
    "patch": lambda: interp.attribute_phases("reference", "patch", sites="hook_attn_out", **FEW),
    "audit": lambda: interp.audit_documents(
        "default", ITEMS, columns={"answer": "a"}, fail_above=1
    ),
    "trace": lambda: interp.trace_prompt("default", "cat Bob . cat", heads="L12H3"),
    "compare": lambda: interp.compare_models(["reference", "w8s4"], modulus=8, **FEW),
    "theory": lambda: interp.train_idealised(runs=2, steps=3, rate=0.5),
    "loaded": lambda: interp.measure_phases(
        interp.load("reference"), interventions=interp.CycleGates(1, where=["L1"]), **FEW
    ),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.slow
def test_a_results_command_makes_it_again(name, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(ITEMS).write_text("document,question,a\ncat Alice dog Bob,cat,Alice\n")
    result = CALLS[name]()
    _, _, module, *flags = shlex.split(result.command)
    done = command(module.removeprefix("interp."), "--out", "again", *flags)
    assert done.code == 0, done.err
    again = interp.load_result("again")
    assert not again.manifest.identity.differences(result.manifest.identity)
    assert again.to_xarray().equals(result.to_xarray())
    assert again.command.startswith(f"python -m {module} ")


def test_a_result_says_why_it_has_no_command():
    model = interp.load("reference")

    def why(**options):
        return interp.measure_phases(model, **FEW, **options).command

    assert "Python function" in why(metric=lambda logits: logits[:, 0])
    assert "demos= has no flag" in why(demos=1)
    assert "PatchSite" in why(
        interventions=interp.PatchSite(
            "blocks.0.hook_attn_out", torch.zeros(1, 1, model.cfg.d_model)
        )
    )
    with model.hooks([("blocks.0.attn.hook_z", lambda z, hook: z)]):
        assert "a hook" in why()
    assert "part of another" in interp.ablate_heads(model, "L0H0", **FEW).clean.command
    next(model.parameters()).data += 1
    assert re.match("#.*weights", why())


@pytest.mark.parametrize(
    "text",
    [
        *("ChunkKV(4, 4, keep=3, cut='document')", "CycleGates(1, payload=True)", "KeepAll()"),
        *("ForceBlocks([3, 4], last=2)", "PinGate(2)", "Quantise(linears=True)", "Quest(4, 2)"),
        *("RollGateWeights(1)", "SetBudget(2)", "SharpenGate(2.0)", "ShiftWindows(1)"),
        *("UniformGate()", "ZeroHead(1, 0, last=1)"),
    ],
)
def test_an_interventions_repr_reads_back(text):
    first = as_intervention(text)
    assert type(first).__name__ in BUILT_IN
    assert as_intervention(first.describe()).describe() == first.describe()


@pytest.mark.slow
def test_the_manuals_experiment_is_one_folder_one_command_and_one_export(tmp_path):
    for name in ("interp", "hooks", "kernels", "artifacts"):
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True)
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    files = dict(re.findall(r"```py\n# (\S+)\n(.*?)```", page, flags=re.DOTALL))
    outside = {name for name in files if not name.startswith("interp/experiments/boost/")}
    assert outside == {"interp/boost.py", "interp/exports.py"}
    (tmp_path / "interp/experiments/boost").mkdir()
    for name, text in (files | {"interp/experiments/boost/__init__.py": ""}).items():
        with (tmp_path / name).open("a", encoding="utf-8") as file:
            file.write(text)
    line = "-m interp.boost --model reference --examples 4 --layer 1 --factor 0.0"
    done = python(*line.split(), "--out", "run", cwd=tmp_path)
    assert "scaling layer 1 by 0.0" in done.stdout.lower(), done.stderr
    script = """import interp, interp.__main__
saved = interp.load_result("run")
again = interp.boost_heads("reference", examples=4, layer=1, factor=0)
assert saved.to_dict() == again.to_dict()
assert [change.mean() < 0 for change in saved.change.values()] == [True]
assert "boosted" in interp.build_report(saved).html
print(saved.command)
interp.__main__.main([])"""
    done = python("-c", script, cwd=tmp_path)
    assert sorted(done.stdout.splitlines()[0].split()[1:]) == sorted(line.split()), done.stderr
    assert "Turn a layer's heads up." in done.stdout


def test_a_url_that_may_hold_a_key_is_not_recorded():
    for url in ("http://me:secret@localhost:1/v1", "http://localhost:1/v1?key=secret"):
        assert command_line(MeasureOptions.of(url)).startswith("# No command")
