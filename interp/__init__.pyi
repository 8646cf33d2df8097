# Written by `python docs/stub.py`, from exports.py and the options.
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import torch
from pandas import DataFrame

from interp.common.files import PathLike
from interp.errors import InterpError as InterpError
from interp.experiments.ablate.result import Ablation
from interp.experiments.audit.result import Audit
from interp.experiments.circuit.result import Circuit
from interp.experiments.compare.result import SideBySide
from interp.experiments.cycle.heads.result import HeadCycling
from interp.experiments.cycle.result import Cycling
from interp.experiments.diagnose.result import Diagnosis
from interp.experiments.filler.result import FillerSweep
from interp.experiments.gates.result import Gates
from interp.experiments.rebalance.result import Rebalancing
from interp.experiments.saved import load_result as load_result
from interp.experiments.score.result import Scores
from interp.experiments.specialize.result import Specialization
from interp.experiments.theory.result import Descent
from interp.experiments.trace.result import Trace
from interp.explorer.page import Report
from interp.hooks.analyses.checks import check_model as check_model
from interp.hooks.analyses.entry_lens import entry_lens as entry_lens
from interp.hooks.edits.base import Intervention as Intervention
from interp.hooks.edits.chunkkv import ChunkKV as ChunkKV
from interp.hooks.edits.gates import CycleGates as CycleGates
from interp.hooks.edits.gates import PinGate as PinGate
from interp.hooks.edits.gates import RollGateWeights as RollGateWeights
from interp.hooks.edits.gates import SharpenGate as SharpenGate
from interp.hooks.edits.gates import UniformGate as UniformGate
from interp.hooks.edits.grid import ExtraGrids as ExtraGrids
from interp.hooks.edits.grid import ShiftWindows as ShiftWindows
from interp.hooks.edits.interventions import PatchHead as PatchHead
from interp.hooks.edits.interventions import PatchSite as PatchSite
from interp.hooks.edits.interventions import Quantise as Quantise
from interp.hooks.edits.interventions import ZeroHead as ZeroHead
from interp.hooks.edits.press import Press as Press
from interp.hooks.edits.quest import Quest as Quest
from interp.hooks.edits.selection import ForceBlocks as ForceBlocks
from interp.hooks.edits.selection import KeepAll as KeepAll
from interp.hooks.edits.selection import SetBudget as SetBudget
from interp.hooks.model.hooked import HookedModel as HookedModel
from interp.loading import load as load
from interp.loading import wrap as wrap
from interp.options.values import ReplyFunction
from interp.reproduction.table import Reproduction
from interp.results.base import Result
from interp.results.gallery import plot_profiles as plot_profiles
from interp.results.measure import Measurement
from interp.results.published import published_results as published_results
from interp.runner.loop import dry_run as dry_run
from interp.runner.prompt_set import PromptSet

def ablate_heads(
    model: PathLike | HookedModel | ReplyFunction | None = None,
    heads: str | Iterable[str] | None = "all",
    *,
    keep_only: bool | None = False,
    mode: Literal["mean", "zero", "resample"] | None = "mean",
    positions: Literal["final", "all", "first-key", "second-key", "keys"] | int | None = "final",
    reads: Literal["all", "local", "compressed"] | None = "all",
    selection: Literal["recomputed", "frozen"] | None = "recomputed",
    calibration: int | None = 16,
    random_groups: int | None = 19,
    unit: Literal["kv", "query"] | None = None,
    task: PathLike | Sequence[Mapping[str, Any]] | DataFrame | None = None,
    examples: int | None = None,
    metric: str | Callable[..., Any] | None = "accuracy",
    wording: PathLike | Mapping[str, str] | None = None,
    chat: bool | None = False,
    text: PathLike | Sequence[PathLike] | None = None,
    distance: int | None = None,
    half: int | None = None,
    move: Literal["grid", "text"] | None = None,
    keep_prompts: bool | None = False,
    length: int | None = None,
    modulus: int | None = None,
    records: int | None = None,
    questions: int | None = None,
    value_tokens: int | None = 6,
    padding: Literal["prefix", "in-sequence"] | None = "prefix",
    vary_query: bool | None = False,
    seed: int | None = 0,
    columns: Mapping[str, str] | str | Iterable[str] | None = None,
    encoding: str | None = None,
    revision: str | None = None,
    weights: Literal["auto", "widened", "packed", "streamed"] | None = None,
    offload: PathLike | None = None,
    kernels: Literal["auto", "fused", "plain"] | None = None,
    quantise: bool | None = False,
    memory: float | None = None,
    interventions: Intervention | str | Iterable[Intervention | str] | None = (),
    device: str | None = None,
    out: PathLike | None = None,
    progress: bool | None = True,
    ray: str | bool | None = False,
    ray_workers: int | None = None,
    ray_gpus: float | None = None,
) -> Ablation:
    """Knock out heads, or groups of channels, and measure the paired change at each phase."""

def attribute_phases(
    model: PathLike | HookedModel | ReplyFunction | None = None,
    method: Literal[
        "direct", "patch", "gradient", "stages", "tokens", "lens", "path", "selection", "probe"
    ]
    | None = "direct",
    *,
    sites: str | Iterable[str] | None = None,
    donor: Literal["value", "phase"] | None = None,
    from_phase: int | None = None,
    at: Literal["final", "key", "value", "needle", "all"] | None = None,
    senders: str | Iterable[str] | None = None,
    receivers: str | Iterable[str] | None = None,
    budgets: int | Iterable[int] | None = None,
    last: int | None = None,
    unit: Literal["kv", "query"] | None = None,
    task: PathLike | Sequence[Mapping[str, Any]] | DataFrame | None = None,
    examples: int | None = None,
    metric: str | Callable[..., Any] | None = "accuracy",
    wording: PathLike | Mapping[str, str] | None = None,
    chat: bool | None = False,
    text: PathLike | Sequence[PathLike] | None = None,
    distance: int | None = None,
    half: int | None = None,
    move: Literal["grid", "text"] | None = None,
    keep_prompts: bool | None = False,
    length: int | None = None,
    modulus: int | None = None,
    records: int | None = None,
    questions: int | None = None,
    value_tokens: int | None = 6,
    padding: Literal["prefix", "in-sequence"] | None = "prefix",
    vary_query: bool | None = False,
    seed: int | None = 0,
    columns: Mapping[str, str] | str | Iterable[str] | None = None,
    encoding: str | None = None,
    revision: str | None = None,
    weights: Literal["auto", "widened", "packed", "streamed"] | None = None,
    offload: PathLike | None = None,
    kernels: Literal["auto", "fused", "plain"] | None = None,
    quantise: bool | None = False,
    memory: float | None = None,
    interventions: Intervention | str | Iterable[Intervention | str] | None = (),
    device: str | None = None,
    out: PathLike | None = None,
    progress: bool | None = True,
    ray: str | bool | None = False,
    ray_workers: int | None = None,
    ray_gpus: float | None = None,
) -> Result:
    """Say, for each phase, what produced the answer or where it was lost."""

def audit_documents(
    model: PathLike | HookedModel | ReplyFunction,
    path: PathLike | Sequence[Mapping[str, Any]] | DataFrame,
    *,
    modulus: int | None = None,
    question: str | None = None,
    answer: str | Sequence[str] | None = None,
    fact: str | None = None,
    shift: Literal["fact", "all", "question"] | None = "fact",
    match: Literal["prefix", "exact", "substring", "regex"] | None = None,
    max_tokens: int | None = None,
    dense: bool | None = False,
    fail_above: float | None = None,
    fail_loss_above: float | None = None,
    inconclusive: Literal["pass", "fail"] | None = "fail",
    examples: int | None = None,
    chat: bool | None = False,
    half: int | None = None,
    move: Literal["grid", "text"] | None = None,
    columns: Mapping[str, str] | str | Iterable[str] | None = None,
    encoding: str | None = None,
    revision: str | None = None,
    weights: Literal["auto", "widened", "packed", "streamed"] | None = None,
    offload: PathLike | None = None,
    kernels: Literal["auto", "fused", "plain"] | None = None,
    quantise: bool | None = False,
    memory: float | None = None,
    interventions: Intervention | str | Iterable[Intervention | str] | None = (),
    device: str | None = None,
    out: PathLike | None = None,
    progress: bool | None = True,
    ray: str | bool | None = False,
    ray_workers: int | None = None,
    ray_gpus: float | None = None,
    served_model: str | None = None,
    tokenizer: PathLike | None = None,
    api: Literal["completions", "chat"] | None = None,
    key_env: str | None = None,
    concurrency: int | None = 4,
    timeout: float | None = 300,
    retries: int | None = 8,
    extra_body: Mapping[str, Any] | str | None = None,
    price: tuple[float, float] | str | None = None,
    prefix_cache: Literal["try", "off"] | None = None,
) -> Audit:
    """Shift each prompt of a file through all phases, and see whether its answer survives."""

def find_circuit(
    model: PathLike | HookedModel | ReplyFunction | None = None,
    phase: int | None = None,
    *,
    positions: Literal["final", "all"] | None = "final",
    unit: Literal["kv", "query"] | None = None,
    task: PathLike | Sequence[Mapping[str, Any]] | DataFrame | None = None,
    examples: int | None = None,
    wording: PathLike | Mapping[str, str] | None = None,
    chat: bool | None = False,
    text: PathLike | Sequence[PathLike] | None = None,
    distance: int | None = None,
    half: int | None = None,
    keep_prompts: bool | None = False,
    length: int | None = None,
    modulus: int | None = None,
    records: int | None = None,
    questions: int | None = None,
    value_tokens: int | None = 6,
    padding: Literal["prefix", "in-sequence"] | None = "prefix",
    vary_query: bool | None = False,
    seed: int | None = 0,
    columns: Mapping[str, str] | str | Iterable[str] | None = None,
    encoding: str | None = None,
    revision: str | None = None,
    weights: Literal["auto", "widened", "packed", "streamed"] | None = None,
    offload: PathLike | None = None,
    kernels: Literal["auto", "fused", "plain"] | None = None,
    quantise: bool | None = False,
    memory: float | None = None,
    interventions: Intervention | str | Iterable[Intervention | str] | None = (),
    device: str | None = None,
    out: PathLike | None = None,
    progress: bool | None = True,
    ray: str | bool | None = False,
    ray_workers: int | None = None,
    ray_gpus: float | None = None,
) -> Circuit:
    """Find the few heads and MLPs that carry a phase, and the paths between them."""

def compare_models(
    entries: PathLike
    | HookedModel
    | ReplyFunction
    | Iterable[PathLike | HookedModel | ReplyFunction | Result],
    *,
    as_seeds: bool | None = False,
    each: Intervention
    | str
    | Iterable[Intervention | str | Sequence[Intervention | str]]
    | None = (),
    average: int | Iterable[int] | None = (),
    task: PathLike | Sequence[Mapping[str, Any]] | DataFrame | None = None,
    examples: int | None = None,
    metric: str | Callable[..., Any] | None = "accuracy",
    wording: PathLike | Mapping[str, str] | None = None,
    chat: bool | None = False,
    text: PathLike | Sequence[PathLike] | None = None,
    distance: int | None = None,
    half: int | None = None,
    move: Literal["grid", "text"] | None = None,
    keep_prompts: bool | None = False,
    length: int | None = None,
    modulus: int | None = None,
    records: int | None = None,
    questions: int | None = None,
    value_tokens: int | None = 6,
    padding: Literal["prefix", "in-sequence"] | None = "prefix",
    vary_query: bool | None = False,
    seed: int | None = 0,
    columns: Mapping[str, str] | str | Iterable[str] | None = None,
    encoding: str | None = None,
    revision: str | None = None,
    weights: Literal["auto", "widened", "packed", "streamed"] | None = None,
    offload: PathLike | None = None,
    kernels: Literal["auto", "fused", "plain"] | None = None,
    quantise: bool | None = False,
    memory: float | None = None,
    interventions: Intervention | str | Iterable[Intervention | str] | None = (),
    device: str | None = None,
    out: PathLike | None = None,
    progress: bool | None = True,
    ray: str | bool | None = False,
    ray_workers: int | None = None,
    ray_gpus: float | None = None,
    served_model: str | None = None,
    tokenizer: PathLike | None = None,
    api: Literal["completions", "chat"] | None = None,
    key_env: str | None = None,
    concurrency: int | None = 4,
    timeout: float | None = 300,
    retries: int | None = 8,
    max_tokens: int | None = None,
    extra_body: Mapping[str, Any] | str | None = None,
    price: tuple[float, float] | str | None = None,
    prefix_cache: Literal["try", "off"] | None = None,
) -> SideBySide:
    """Each entry's mean, worst phase and gap, and their paired differences from the first's."""

def cycle_gates(
    model: PathLike | HookedModel | ReplyFunction | None = None,
    shifts: int | Iterable[int] | None = None,
    *,
    where: str | Iterable[str] | None = "all",
    branch: Literal["both", "keys", "values", "tied", "indexer"] | None = "both",
    roll_weights: bool | None = False,
    payload: bool | None = False,
    windows: bool | None = False,
    each_head: bool | None = False,
    task: PathLike | Sequence[Mapping[str, Any]] | DataFrame | None = None,
    examples: int | None = None,
    metric: str | Callable[..., Any] | None = "accuracy",
    wording: PathLike | Mapping[str, str] | None = None,
    chat: bool | None = False,
    text: PathLike | Sequence[PathLike] | None = None,
    distance: int | None = None,
    half: int | None = None,
    move: Literal["grid", "text"] | None = None,
    keep_prompts: bool | None = False,
    length: int | None = None,
    modulus: int | None = None,
    records: int | None = None,
    questions: int | None = None,
    value_tokens: int | None = 6,
    padding: Literal["prefix", "in-sequence"] | None = "prefix",
    vary_query: bool | None = False,
    seed: int | None = 0,
    columns: Mapping[str, str] | str | Iterable[str] | None = None,
    encoding: str | None = None,
    revision: str | None = None,
    weights: Literal["auto", "widened", "packed", "streamed"] | None = None,
    offload: PathLike | None = None,
    kernels: Literal["auto", "fused", "plain"] | None = None,
    quantise: bool | None = False,
    memory: float | None = None,
    interventions: Intervention | str | Iterable[Intervention | str] | None = (),
    device: str | None = None,
    out: PathLike | None = None,
    progress: bool | None = True,
    ray: str | bool | None = False,
    ray_workers: int | None = None,
    ray_gpus: float | None = None,
) -> Cycling | HeadCycling:
    """Move the gates' slot preferences or the windows, and see whether the profile moves too."""

def diagnose_model(
    model: PathLike | HookedModel | ReplyFunction | None = None,
    *,
    examples: int | None = None,
    task: PathLike | Sequence[Mapping[str, Any]] | DataFrame | None = None,
    metric: str | Callable[..., Any] | None = "accuracy",
    wording: PathLike | Mapping[str, str] | None = None,
    chat: bool | None = False,
    text: PathLike | Sequence[PathLike] | None = None,
    distance: int | None = None,
    move: Literal["grid", "text"] | None = None,
    keep_prompts: bool | None = False,
    length: int | None = None,
    modulus: int | None = None,
    records: int | None = None,
    questions: int | None = None,
    value_tokens: int | None = 6,
    padding: Literal["prefix", "in-sequence"] | None = "prefix",
    vary_query: bool | None = False,
    seed: int | None = 0,
    columns: Mapping[str, str] | str | Iterable[str] | None = None,
    encoding: str | None = None,
    revision: str | None = None,
    weights: Literal["auto", "widened", "packed", "streamed"] | None = None,
    offload: PathLike | None = None,
    kernels: Literal["auto", "fused", "plain"] | None = None,
    quantise: bool | None = False,
    memory: float | None = None,
    interventions: Intervention | str | Iterable[Intervention | str] | None = (),
    device: str | None = None,
    out: PathLike | None = None,
    progress: bool | None = True,
    served_model: str | None = None,
    tokenizer: PathLike | None = None,
    api: Literal["completions", "chat"] | None = None,
    key_env: str | None = None,
    concurrency: int | None = 4,
    timeout: float | None = 300,
    retries: int | None = 8,
    max_tokens: int | None = None,
    extra_body: Mapping[str, Any] | str | None = None,
    price: tuple[float, float] | str | None = None,
    prefix_cache: Literal["try", "off"] | None = None,
) -> Diagnosis:
    """Ask whether there is a weak phase, why, and what mends it."""

def sweep_filler(
    model: PathLike | HookedModel | ReplyFunction | None = None,
    prompt: str | None = None,
    candidates: str | Iterable[str] | None = None,
    *,
    families: str | Iterable[str] | None = None,
    shortest: int | None = 24,
    modulus: int | None = 16,
    chat: bool | None = False,
    encoding: str | None = None,
    revision: str | None = None,
    weights: Literal["auto", "widened", "packed", "streamed"] | None = None,
    offload: PathLike | None = None,
    kernels: Literal["auto", "fused", "plain"] | None = None,
    quantise: bool | None = False,
    memory: float | None = None,
    interventions: Intervention | str | Iterable[Intervention | str] | None = (),
    device: str | None = None,
    out: PathLike | None = None,
    progress: bool | None = True,
    ray: str | bool | None = False,
    ray_workers: int | None = None,
    ray_gpus: float | None = None,
    served_model: str | None = None,
    tokenizer: PathLike | None = None,
    api: Literal["completions", "chat"] | None = None,
    key_env: str | None = None,
    concurrency: int | None = 4,
    timeout: float | None = 300,
    retries: int | None = 8,
    max_tokens: int | None = None,
    extra_body: Mapping[str, Any] | str | None = None,
    price: tuple[float, float] | str | None = None,
    prefix_cache: Literal["try", "off"] | None = None,
) -> FillerSweep:
    """P(a) - P(b) for the next token, as filler in front of the prompt grows a token at a time."""

def read_gate_biases(
    model: PathLike | None = None,
    *,
    revision: str | None = None,
    out: PathLike | None = None,
    progress: bool | None = True,
) -> Gates:
    """Each gate as it would be with no content, from a few kilobytes of any checkpoint."""

def analyse_gates(
    model: PathLike | HookedModel | ReplyFunction | None = None,
    *,
    knockouts: bool | None = True,
    task: PathLike | Sequence[Mapping[str, Any]] | DataFrame | None = None,
    examples: int | None = None,
    metric: str | Callable[..., Any] | None = "accuracy",
    wording: PathLike | Mapping[str, str] | None = None,
    chat: bool | None = False,
    text: PathLike | Sequence[PathLike] | None = None,
    distance: int | None = None,
    half: int | None = None,
    move: Literal["grid", "text"] | None = None,
    keep_prompts: bool | None = False,
    length: int | None = None,
    modulus: int | None = None,
    records: int | None = None,
    questions: int | None = None,
    value_tokens: int | None = 6,
    padding: Literal["prefix", "in-sequence"] | None = "prefix",
    vary_query: bool | None = False,
    seed: int | None = 0,
    columns: Mapping[str, str] | str | Iterable[str] | None = None,
    encoding: str | None = None,
    revision: str | None = None,
    weights: Literal["auto", "widened", "packed", "streamed"] | None = None,
    offload: PathLike | None = None,
    kernels: Literal["auto", "fused", "plain"] | None = None,
    quantise: bool | None = False,
    memory: float | None = None,
    interventions: Intervention | str | Iterable[Intervention | str] | None = (),
    device: str | None = None,
    out: PathLike | None = None,
    progress: bool | None = True,
    ray: str | bool | None = False,
    ray_workers: int | None = None,
    ray_gpus: float | None = None,
) -> Gates:
    """Each gate's slot preferences, and whether they are fixed or follow the content."""

def measure_phases(
    model: PathLike | HookedModel | ReplyFunction | None = None,
    *,
    average: int | None = 1,
    task: PathLike | Sequence[Mapping[str, Any]] | DataFrame | None = None,
    examples: int | None = None,
    metric: str | Callable[..., Any] | None = "accuracy",
    wording: PathLike | Mapping[str, str] | None = None,
    chat: bool | None = False,
    text: PathLike | Sequence[PathLike] | None = None,
    distance: int | None = None,
    half: int | None = None,
    move: Literal["grid", "text"] | None = None,
    keep_prompts: bool | None = False,
    length: int | None = None,
    modulus: int | None = None,
    records: int | None = None,
    questions: int | None = None,
    value_tokens: int | None = 6,
    padding: Literal["prefix", "in-sequence"] | None = "prefix",
    vary_query: bool | None = False,
    seed: int | None = 0,
    columns: Mapping[str, str] | str | Iterable[str] | None = None,
    encoding: str | None = None,
    revision: str | None = None,
    weights: Literal["auto", "widened", "packed", "streamed"] | None = None,
    offload: PathLike | None = None,
    kernels: Literal["auto", "fused", "plain"] | None = None,
    quantise: bool | None = False,
    memory: float | None = None,
    interventions: Intervention | str | Iterable[Intervention | str] | None = (),
    device: str | None = None,
    out: PathLike | None = None,
    progress: bool | None = True,
    ray: str | bool | None = False,
    ray_workers: int | None = None,
    ray_gpus: float | None = None,
    served_model: str | None = None,
    tokenizer: PathLike | None = None,
    api: Literal["completions", "chat"] | None = None,
    key_env: str | None = None,
    concurrency: int | None = 4,
    timeout: float | None = 300,
    retries: int | None = 8,
    max_tokens: int | None = None,
    extra_body: Mapping[str, Any] | str | None = None,
    price: tuple[float, float] | str | None = None,
    prefix_cache: Literal["try", "off"] | None = None,
) -> Measurement:
    """Ask each example at every phase, and test whether the phase matters."""

def plan_examples(
    gap: float,
    *,
    modulus: int | None = 8,
    accuracy: float | None = 0.5,
    power: float | None = 0.8,
    questions: int | None = 1,
    correlation: float | None = 0.02,
) -> int:
    """Examples per phase with which the gap test finds a true gap of this size."""

def make_prompts(
    model: PathLike | HookedModel | ReplyFunction | None = None,
    *,
    task: PathLike | Sequence[Mapping[str, Any]] | DataFrame | None = None,
    examples: int | None = None,
    wording: PathLike | Mapping[str, str] | None = None,
    chat: bool | None = False,
    text: PathLike | Sequence[PathLike] | None = None,
    distance: int | None = None,
    half: int | None = None,
    length: int | None = None,
    modulus: int | None = None,
    records: int | None = None,
    questions: int | None = None,
    value_tokens: int | None = 6,
    padding: Literal["prefix", "in-sequence"] | None = "prefix",
    vary_query: bool | None = False,
    seed: int | None = 0,
    columns: Mapping[str, str] | str | Iterable[str] | None = None,
    encoding: str | None = None,
) -> PromptSet:
    """The prompts that an experiment with these options asks, in order of example and phase."""

def rebalance_heads(
    model: PathLike | HookedModel | ReplyFunction | None = None,
    *,
    trial_examples: int | None = 64,
    task: PathLike | Sequence[Mapping[str, Any]] | DataFrame | None = None,
    examples: int | None = None,
    metric: str | Callable[..., Any] | None = "accuracy",
    wording: PathLike | Mapping[str, str] | None = None,
    text: PathLike | Sequence[PathLike] | None = None,
    distance: int | None = None,
    half: int | None = None,
    move: Literal["grid", "text"] | None = None,
    keep_prompts: bool | None = False,
    length: int | None = None,
    modulus: int | None = None,
    records: int | None = None,
    questions: int | None = None,
    value_tokens: int | None = 6,
    padding: Literal["prefix", "in-sequence"] | None = "prefix",
    vary_query: bool | None = False,
    seed: int | None = 0,
    columns: Mapping[str, str] | str | Iterable[str] | None = None,
    encoding: str | None = None,
    revision: str | None = None,
    weights: Literal["auto", "widened", "packed", "streamed"] | None = None,
    offload: PathLike | None = None,
    kernels: Literal["auto", "fused", "plain"] | None = None,
    quantise: bool | None = False,
    memory: float | None = None,
    interventions: Intervention | str | Iterable[Intervention | str] | None = (),
    device: str | None = None,
    out: PathLike | None = None,
    progress: bool | None = True,
    ray: str | bool | None = False,
    ray_workers: int | None = None,
    ray_gpus: float | None = None,
) -> Rebalancing:
    """Cycle the gates of single heads onto weak phases, and test the moves on other examples."""

def score_file(
    path: PathLike | DataFrame,
    *,
    modulus: int | None = None,
    columns: Mapping[str, str] | str | Iterable[str] | None = None,
    encoding: str | None = None,
    out: PathLike | None = None,
) -> Scores:
    """The statistics and plot of ``measure_phases``, for results made elsewhere."""

def find_specialists(
    model: PathLike | HookedModel | ReplyFunction | None = None,
    heads: str | Iterable[str] | None = "all",
    *,
    mode: Literal["mean", "zero", "resample"] | None = "mean",
    reads: Literal["all", "local", "compressed"] | None = "all",
    random_groups: int | None = 19,
    unit: Literal["kv", "query"] | None = None,
    task: PathLike | Sequence[Mapping[str, Any]] | DataFrame | None = None,
    examples: int | None = None,
    metric: str | Callable[..., Any] | None = "accuracy",
    wording: PathLike | Mapping[str, str] | None = None,
    chat: bool | None = False,
    text: PathLike | Sequence[PathLike] | None = None,
    distance: int | None = None,
    half: int | None = None,
    move: Literal["grid", "text"] | None = None,
    keep_prompts: bool | None = False,
    length: int | None = None,
    modulus: int | None = None,
    records: int | None = None,
    questions: int | None = None,
    value_tokens: int | None = 6,
    padding: Literal["prefix", "in-sequence"] | None = "prefix",
    vary_query: bool | None = False,
    seed: int | None = 0,
    columns: Mapping[str, str] | str | Iterable[str] | None = None,
    encoding: str | None = None,
    revision: str | None = None,
    weights: Literal["auto", "widened", "packed", "streamed"] | None = None,
    offload: PathLike | None = None,
    kernels: Literal["auto", "fused", "plain"] | None = None,
    quantise: bool | None = False,
    memory: float | None = None,
    interventions: Intervention | str | Iterable[Intervention | str] | None = (),
    device: str | None = None,
    out: PathLike | None = None,
    progress: bool | None = True,
    ray: str | bool | None = False,
    ray_workers: int | None = None,
    ray_gpus: float | None = None,
) -> Specialization:
    """Test which heads matter at some phases and not at others, with held-out confirmation."""

def train_idealised(
    *,
    slots: int | None = 4,
    heads: int | None = 3,
    chunks: int | None = 4,
    vocabulary: int | None = 256,
    kappa: float | None = 1.0,
    gamma: float | None = 1.0,
    beta: float | None = 4.0,
    steps: int | None = 300,
    rate: float | None = 5.0,
    runs: int | None = 200,
    seed: int | None = 0,
    out: PathLike | None = None,
    progress: bool | None = True,
    ray: str | bool | None = False,
    ray_workers: int | None = None,
) -> Descent:
    """Train the paper's idealised model many times, and see which phases its heads take."""

def trace_prompt(
    model: PathLike | HookedModel | ReplyFunction | None = None,
    prompt: str | None = None,
    *,
    answer: str | None = None,
    fact: str | None = None,
    heads: str | Iterable[str] | None = None,
    keep_prompts: bool | None = False,
    unit: Literal["kv", "query"] | None = None,
    chat: bool | None = False,
    modulus: int | None = None,
    revision: str | None = None,
    weights: Literal["auto", "widened", "packed", "streamed"] | None = None,
    offload: PathLike | None = None,
    kernels: Literal["auto", "fused", "plain"] | None = None,
    quantise: bool | None = False,
    memory: float | None = None,
    interventions: Intervention | str | Iterable[Intervention | str] | None = (),
    device: str | None = None,
    out: PathLike | None = None,
    progress: bool | None = True,
    ray: str | bool | None = False,
    ray_workers: int | None = None,
    ray_gpus: float | None = None,
) -> Trace:
    """Shift one prompt through the phases, and follow each head's read back to its sources."""

def build_report(
    results: PathLike | Result | Iterable[PathLike | Result], out: PathLike | None = None
) -> Report:
    """One page for profiles, knockouts, gates, shifts, attributions, circuits and traces."""

def reproduce_paper(
    out: PathLike | None = None,
    *,
    retrain: bool | None = False,
    examples: int | None = 200,
    seed: int | None = 0,
    repeats: int | None = 3,
    progress: bool | None = True,
    device: str | None = None,
    ray: str | bool | None = False,
    ray_workers: int | None = None,
    ray_gpus: float | None = None,
) -> Reproduction:
    """Measure each claim of the paper on the family of small models. Ray is for retraining them."""

def train_model(
    recipe: PathLike | Mapping[str, Any],
    out: PathLike,
    *,
    seed: int | None = None,
    seeds: str | Sequence[int] | None = None,
    text: PathLike | Sequence[PathLike] | None = (),
    device: str | torch.device | None = None,
    progress: bool | None = True,
) -> Any:
    """Train a model into the folder ``out``, and return it loaded."""
