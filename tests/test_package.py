"""The layout's rules, and the package as a user installs it."""

import ast
import importlib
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
from interp.common.files import pack
from interp.exports import function_of

ROOT = Path(__file__).parents[1]
# A package may import only from those before it.
ORDER = """
    errors exports common kernels stats readers tasks options plots checkpoints results explorer
    server models hooks loading runner experiments training reproduction cli
""".split()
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


@pytest.mark.triton
def test_a_command_that_has_loaded_triton_ends_quietly():
    code = "import triton; from interp.cli.command import tune_process; tune_process()"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stderr == b""


def test_imports_run_one_way():
    for parts, path in modules():
        if parts[0] not in (*COMMANDS, "__main__", "__init__"):
            inner = {name[1] for name in imported(path) if name[0] == "interp" and len(name) > 1}
            allowed = ["errors"] if parts[0] == "kernels" else ORDER[: ORDER.index(parts[0])]
            assert inner <= {*allowed, parts[0]}, path
            assert ["interp"] not in imported(path) or parts[0] in ("reproduction", "cli"), path


def test_the_root_holds_only_commands():
    for name in COMMANDS:
        assert callable(importlib.import_module(f"interp.{name}").main)
        assert name == "notebooks" or function_of(name) in interp.__all__


def test_the_main_job_loads_only_what_it_needs_and_runs_without_symbolic_links(tmp_path):
    for name in ("interp", "hooks", "kernels", "artifacts"):
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True)
    for link in filter(Path.is_symlink, list((tmp_path / "interp").iterdir())):
        target = os.readlink(link)
        link.unlink()
        link.write_text(target)  # As git does on Windows.
    script = f"""import sys, interp.ablate
assert interp.ablate.main("--head L12H3 --examples 2".split()) == 0
assert sys.modules["interp.kernels.tap"].__file__.startswith({str(tmp_path)!r})
slow = {{"transformers", "transformer_lens", "scipy.stats", "matplotlib", "ray"}}
print(slow & set(sys.modules))"""
    assert python(["-c", script], cwd=tmp_path).endswith("set()\n")


def test_statistics_results_and_plots_work_without_torch(default, tmp_path):
    interp.ablate_heads(default, examples=2, out=tmp_path)
    light = ("options", "readers", "stats", "results", "plots", "tasks", "explorer", "experiments")
    names = [
        ".".join(("interp", *parts))
        for parts, _ in modules()
        if parts[0] in light and parts[-1] != "job"
    ]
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


@pytest.mark.slow
def test_the_wheel_holds_every_module_and_runs_offline_elsewhere(tmp_path):
    junk = shutil.ignore_patterns(".*", "build", "dist", "runs", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=junk)
    python(["-m", "build", "--no-isolation", "--outdir", tmp_path, source])
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["interp"]
    assert "interp = interp.__main__:main" in next(site.glob("*/entry_points.txt")).read_text()
    for parts, _ in modules():
        assert site.joinpath("interp", *parts).with_suffix(".py").is_file(), parts

    names = [".".join(("interp", *parts)) for parts, _ in modules() if parts[-1] != "__init__"]
    script = f"""import contextlib, sys, {", ".join(names)}
assert all(sys.modules[name].__file__.startswith({str(site)!r}) for name in {names!r})
assert "default" in interp.training.recipe.presets()
with contextlib.redirect_stdout(sys.stderr):
    assert interp.notebooks.main(["mine"]) == 0
sys.exit(interp.ablate.main("--head L12H3 --examples 8 --json".split()))"""
    environment = os.environ | {"PYTHONPATH": str(site), "HF_HUB_OFFLINE": "1"}
    summary = json.loads(python(["-c", script], cwd=tmp_path, env=environment))
    assert min(summary["knockouts"]["L12H3"]["change"]) < 0
    assert pack(tmp_path / "mine") == pack(ROOT / "notebooks")
