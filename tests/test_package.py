"""The layout's rules, and the package as a user installs it."""

import ast
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import interp
from interp.__main__ import COMMANDS

ROOT = Path(__file__).parents[1]
# A module may import from its own level and from lower ones. Whatever is not listed is level 0.
LEVELS = {
    "models": 1,
    "hooks": 2,
    "loading": 3,
    "experiments": 4,
    "training": 5,
    "reproduction": 6,
    "cli": 6,
}
LEVELS |= dict.fromkeys([*COMMANDS, "__main__", "__init__"], 7)
SLOW = "{'torch', 'transformers', 'transformer_lens'}"


def python(code, *arguments, **options):
    run = subprocess.run(
        [sys.executable, *code, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert run.returncode == 0, run.stderr
    return run.stdout


def modules():
    """Each module's path inside ``interp``, and its file."""
    for folder, _, names in os.walk(ROOT / "interp", followlinks=True):
        for path in (Path(folder, name) for name in names if name.endswith(".py")):
            yield path.relative_to(ROOT / "interp").with_suffix("").parts, path


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def test_imports_run_one_way():
    for parts, path in modules():
        for name in imported(path):
            if name[0] == "interp" and len(name) > 1:
                assert LEVELS.get(name[1], 0) <= LEVELS.get(parts[0], 0), (path, name)
                assert parts[0] != "kernels" or name[1] in ("kernels", "errors"), (path, name)


def test_statistics_results_and_plots_work_without_torch(default, tmp_path):
    interp.ablate_heads(default, examples=2, out=tmp_path)
    light = ("stats", "results", "plots", "tasks", "explorer")
    names = [".".join(("interp", *parts)) for parts, _ in modules() if parts[0] in light]
    script = f"""import sys, interp, {", ".join(names)}
result = interp.load_result(sys.argv[1])
str(result), result.plot(), result.to_xarray()
print({SLOW} & set(sys.modules))"""
    assert python(["-c", script], tmp_path, cwd=ROOT) == "set()\n"


def test_help_and_option_errors_load_nothing_slow():
    script = f"""import contextlib, sys
from interp.__main__ import COMMANDS, main
main([])
for name in COMMANDS:
    with contextlib.suppress(SystemExit):
        main([name, "--help"])
for line in ("ablate --head 12.3x", "measure --examples 0", "measure --model /no/folder"):
    assert main(line.split()) == 2
print(({SLOW} | {{"scipy", "pandas", "matplotlib"}}) & set(sys.modules))"""
    assert python(["-c", script], cwd=ROOT).endswith("set()\n")


def test_every_public_name_resolves_and_is_documented():
    for name in interp.__all__:
        assert getattr(interp, name).__doc__, name
    with pytest.raises(AttributeError):
        interp.nothing  # noqa: B018


def test_the_wheel_holds_every_module_and_runs_offline_elsewhere(tmp_path):
    junk = shutil.ignore_patterns(".*", "build", "dist", "runs", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=junk)
    python(["-m", "build", "--no-isolation", "--outdir", tmp_path, source])
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["interp"]
    for parts, _ in modules():
        assert site.joinpath("interp", *parts).with_suffix(".py").is_file(), parts

    names = [".".join(("interp", *parts)) for parts, _ in modules() if parts[-1] != "__init__"]
    script = f"""import sys, {", ".join(names)}
assert all(sys.modules[name].__file__.startswith({str(site)!r}) for name in {names!r})
assert "default" in interp.training.recipe.presets()
sys.exit(interp.ablate.main("--head L12H3 --examples 8 --json".split()))"""
    environment = os.environ | {"PYTHONPATH": str(site), "HF_HUB_OFFLINE": "1"}
    summary = json.loads(python(["-c", script], cwd=tmp_path, env=environment))
    assert min(summary["knockouts"]["L12H3"]["change"]) < 0
