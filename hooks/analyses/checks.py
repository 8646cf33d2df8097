"""Trying out what every experiment assumes of a model and of an intervention."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from interp.common.progress import progress_bar
from interp.errors import InterpError
from interp.hooks.adapters.borrowed import evaluating
from interp.hooks.adapters.module import HookedModule
from interp.hooks.analyses.needs import NEEDS, lacking
from interp.hooks.edits.base import Intervention
from interp.hooks.edits.writing import Edit
from interp.hooks.engine.arguments import PLAIN, Pass
from interp.hooks.engine.pieces import countdown, prefill
from interp.hooks.engine.splitting import (
    LONGEST,
    TAIL,
    difference,
    in_pieces,
    intervention_splits,
    rounding,
    trial_cuts,
)
from interp.hooks.engine.sweep import sweep
from interp.hooks.model.core import SEGMENT
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.padding import PAD
from interp.hooks.model.text import Tokens
from interp.kernels.past import Past
from interp.results.summary import Summary, Table

# What was found wrong, "" if nothing was, or None if the check does not apply.
Fault = str | None

# The causal check cuts at each phase and in so many other places, and holds so many logits.
_CUTS, _MOST_LOGITS = 12, 1 << 24
_TRAINED_OTHERWISE = (nn.modules.dropout._DropoutNd, nn.modules.batchnorm._BatchNorm)


@dataclass(frozen=True, repr=False)
class ModelCheck:
    """What ``interp.check_model`` found.

    Attributes:
        faults: For each check, what is wrong: ``""`` if nothing is, ``None`` if it does not apply.
        lacking: For each experiment, the sites that it needs and the model lacks.
        length: The tokens of the prompt that it was tried on.
    """

    model: str
    faults: dict[str, Fault]
    lacking: dict[str, list[str]]
    length: int

    @property
    def passed(self) -> bool:
        return not any(self.faults.values())

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "passed": self.passed}

    def _summary(self) -> Summary:
        outcomes = {None: "does not apply", "": "passed"}
        checks = [
            {"check": x, "outcome": outcomes.get(y, "FAILED")} for x, y in self.faults.items()
        ]
        findings = [f"Not {name}: {fault}." for name, fault in self.faults.items() if fault]
        findings.append(f"It can do: {', '.join(x for x, y in self.lacking.items() if not y)}.")
        findings += [f"For {x}, it lacks {', '.join(y)}." for x, y in self.lacking.items() if y]
        verdict = "passes every check" if self.passed else "FAILS a check"
        return Summary(
            [f"{self.model} {verdict} on {self.length:,} tokens"], [Table(checks)], findings
        )

    def __repr__(self) -> str:
        return self._summary().as_text()

    def _repr_html_(self) -> str:
        return self._summary().as_html()


@torch.no_grad()
def check_model(
    model: HookedModel, tokens: Tokens | None = None, *, progress: bool = True
) -> ModelCheck:
    """Try a model on a prompt, and list the experiments that its sites allow.

    The report prints as a table, and ``.passed`` says whether every check did.

    Args:
        tokens: The prompt; by default 256 random tokens, or as many as the model takes.
    """
    if not isinstance(model, HookedModel):
        raise InterpError(
            f"give a model from interp.wrap or interp.load, not a {type(model).__name__}"
        )
    with model.bare():
        prompt = _random_prompt(model) if tokens is None else _first_of(model, tokens)
        faults = _faults(model, prompt)
        if not faults[_EACH_TIME]:
            short = _batch_of(prompt[:, : _few_windows(model)])
            faults["unchanged in its logits"] = _changed_logits(model, short)
            faults["affected by a write to each site"] = _idle_sites(model, short, progress)
    split = [x for x in model.interventions if not x.whole_passes]
    if split and not (faults[_EACH_TIME] or faults[_IN_PIECES]):
        faults["the same in pieces under its interventions"] = intervention_splits(model, prompt)
    lacks = {name: lacking(model, name) for name in NEEDS}
    return ModelCheck(model.cfg.name, faults, lacks, prompt.shape[1])


@torch.no_grad()
def check_before_use(
    model: HookedModel, first_prompt: Callable[[], Tensor], how: Pass = PLAIN
) -> bool:
    """Try a user's classes on a run's own first prompt, and say whether passes must be whole."""
    if not model.others_code:
        return False
    prompt, fault = first_prompt(), None
    if model.runs_others_code:
        with model.bare():
            faults = _faults(model, prompt)
        for name, found in faults.items():
            if found and name != _IN_PIECES:
                raise InterpError(f"{model.cfg.name} is not {name}: {found}")
        fault = faults[_IN_PIECES] and f"{model.cfg.name} is not {_IN_PIECES}: {faults[_IN_PIECES]}"
    if not fault and any(each is not model for each in model.others_code):
        fault = intervention_splits(model, prompt, how)
    model.fit_to_split = () if fault else model.others_code
    if fault:
        warnings.warn(f"{fault}. This run takes whole passes", stacklevel=2)
    return bool(fault)


def _faults(model: HookedModel, prompt: Tensor) -> dict[str, Fault]:
    """Chance would fail every other check, and take its blame."""
    faults: dict[str, Fault] = {_EACH_TIME: _varies(model, prompt)}
    for name, check in _CHEAP.items():
        faults[name] = None if faults[_EACH_TIME] else check(model, prompt)
    in_training = not isinstance(model, HookedModule) and any(
        x.training and isinstance(x, _TRAINED_OTHERWISE) for x in model.network.modules()
    )
    if in_training:
        advice = "its network is in train mode; call model.network.eval()"
        return {name: fault and advice for name, fault in faults.items()}
    return faults


def _first_of(model: HookedModel, tokens: Tokens) -> Tensor:
    ids = model._ids(tokens, None, "left")[0].cpu()
    return ids[ids != PAD][None]


def _random_prompt(model: HookedModel) -> Tensor:
    """A wrapped module does not say how many positions it has."""
    length = min(model.cfg.n_ctx, LONGEST)
    generator = torch.Generator().manual_seed(0)
    prompt = torch.randint(model.cfg.d_vocab, (1, length), generator=generator)
    while isinstance(model, HookedModule) and length > 2 * TAIL:
        with suppress(AssertionError, IndexError, RuntimeError, ValueError):
            model(prompt[:, :length], last=1)
            break
        length //= 2
    return prompt[:, :length]


def _few_windows(model: HookedModel) -> int:
    """Tokens enough for several windows, and for the last to be open."""
    reach = max(max(3 * layer.window, 2 * (layer.local or 0)) for layer in model.geometry)
    return min(LONGEST, max(16, reach) + TAIL)


def _batch_of(prompt: Tensor) -> Tensor:
    return torch.cat([prompt, prompt.flip(1), prompt.roll(1, dims=1)])


def _changed(model: HookedModel, tokens: Tensor) -> Tensor:
    return (tokens + 1) % model.cfg.d_vocab


def _longest_stride(model: HookedModel) -> int:
    return max(TAIL + 1, *(layer.stride for layer in model.geometry))


def _unless_close(model: HookedModel, found: Tensor, expected: Tensor, cause: str) -> str:
    error = difference(found, expected)
    return f"its logits move by {error:.2%} {cause}" if error > rounding(model) else ""


def _changed_logits(model: HookedModel, tokens: Tensor) -> Fault:
    """Within any indexer's budget, since transformers breaks ties by no fixed rule."""
    budgets = [x.topk * x.stride for x in model.geometry if x.topk]
    tokens = tokens[:, : min(budgets, default=None)]
    ours = model(tokens)
    try:
        with evaluating(model.network):
            output = model.network(tokens.to(model.device))
    except (NotImplementedError, TypeError):  # It has no forward pass of its own from tokens.
        return None
    theirs: Any = getattr(output, "logits", output[0] if isinstance(output, tuple) else output)
    if getattr(theirs, "shape", None) != ours.shape or (
        type(model.network).__module__.startswith("interp.") and theirs is output
    ):
        return None
    return _unless_close(model, ours, theirs, "from the network's own")


def _varies(model: HookedModel, prompt: Tensor) -> Fault:
    cause = (
        "from one pass to the next; switch off any dropout or noise in eval mode, and keep no "
        "state between passes"
    )
    return _unless_close(model, model(prompt, last=TAIL), model(prompt, last=TAIL), cause)


def _looks_ahead(model: HookedModel, prompt: Tensor) -> Fault:
    """Tokens change from a cut on. A leak may show at one phase only, or in one stretch."""
    length = prompt.shape[1]
    keep = min(length, max(LONGEST, _MOST_LOGITS // model.cfg.d_vocab))
    first, logits = length - keep, model(prompt, last=keep)
    spread = range(first, length, max(1, keep // _CUTS))
    cuts = {*range(length - _longest_stride(model), length), *spread}
    for cut in sorted(x for x in cuts if x > first):
        other = model(torch.cat([prompt[:, :cut], _changed(model, prompt[:, cut:])], 1), last=keep)
        cause = f"when the tokens from position {cut} on change; check its masks"
        # Among many positions, a leak into the nearest could pass for rounding.
        for before in (slice(max(0, cut - first - 2), cut - first), slice(cut - first)):
            if fault := _unless_close(model, other[:, before], logits[:, before], cause):
                return fault
    return ""


def _mixes_rows(model: HookedModel, prompt: Tensor) -> Fault:
    tokens = _batch_of(prompt[:, :SEGMENT])
    alone = torch.cat([model(row, last=TAIL) for row in tokens])
    return _unless_close(model, model(tokens, last=TAIL), alone, "with the batch's other prompts")


def _after_a_fork(model: HookedModel, prompt: Tensor, tail: int) -> tuple[Tensor, bool]:
    """The final logits, from a past that other tokens have gone on from, and whether those left it
    as it was. A small change, or one that this prompt hardly reads, could pass for rounding."""
    length = prompt.shape[1]
    past = Past(length=length)
    prefill(model, prompt[:, :-tail], past, countdown(length)[:, :-tail], PLAIN)
    stored = [piece for track in past.tracks.values() for piece in track.pieces]
    before = [piece.cpu().nan_to_num() for piece in stored]
    model.advance(_changed(model, prompt[:, -tail:]), past.fork(), [], keep=1)
    intact = all(x.cpu().nan_to_num().equal(y) for x, y in zip(stored, before, strict=True))
    return model.advance(prompt[:, -tail:], past.fork(), [], keep=1), intact


def _splits(model: HookedModel, prompt: Tensor) -> Fault:
    if model.runs_whole() or (length := prompt.shape[1]) < 2:
        return None
    otherwise = "or set whole_passes = True in its class"
    advice = f"keep what later tokens need in past, {otherwise}"
    forked = f"after a fork of its past; change that only by past.extend, {otherwise}"
    whole = in_pieces(model, prompt)
    try:
        pieces = in_pieces(model, prompt, trial_cuts(length))
        fault = _unless_close(model, pieces, whole, f"in pieces; {advice}")
        for tail in (1, min(length - 1, _longest_stride(model))):
            logits, intact = _after_a_fork(model, prompt, tail)
            fault = fault or _unless_close(model, logits, whole[:, -1:], forked)
            fault = fault or ("" if intact else f"its KV cache has changed {forked}")
    except (RuntimeError, IndexError) as error:
        return f"a pass in pieces fails ({error!s:.80}); {advice}"
    sites = [x for x in model.site_axes if x.endswith("hook_z")]
    if fault or not sites:
        return fault
    variants = [[_Disturb(site, last=1)] for site in (sites[0], sites[-1])]
    tokens, singly = _batch_of(prompt[:, :LONGEST]), []
    for variant in variants:
        with model.intervene(*variant):
            singly.append(in_pieces(model, tokens)[:, -1])
    try:
        swept = sweep(model, tokens, variants)
    except (RuntimeError, IndexError, InterpError) as error:
        return f"a sweep, which adds rows at hook_resid_pre, fails ({error!s:.80}); {advice}"
    return _unless_close(model, swept, torch.stack(singly), f"in a sweep; {advice}")


@dataclass(frozen=True)
class _Disturb(Intervention):
    site: str
    last: int | None = None

    @property
    def reach(self) -> int | None:
        return self.last

    def edits(self, model: HookedModel) -> dict[str, Edit]:
        def edit(x: Tensor, remaining: Tensor) -> Tensor:
            if self.last is not None:
                return x * (remaining >= self.last).view(-1, remaining.shape[1], 1, 1).to(x)
            noise = torch.rand(x.shape, generator=torch.Generator().manual_seed(0))
            return x + (1 + 4 * noise).to(x)

        return {self.site: edit}


def _idle_sites(model: HookedModel, tokens: Tensor, progress: bool) -> Fault:
    """An indexer has no effect on a prompt that fits its budget, so its sites are left out."""
    sites, idle, clean = [x for x in model.site_axes if ".indexer." not in x], [], model(tokens)
    with progress_bar("check", len(sites), "sites", progress) as bar:
        for site in sites:
            with model.intervene(_Disturb(site)):
                idle += [site] * model(tokens).equal(clean)
            bar.update()
    more = f" and {len(idle) - 3} more" if len(idle) > 3 else ""
    found = f"writing to {', '.join(idle[:3])}{more} changes nothing; go on with what tap returns"
    return None if not sites else found if idle else ""


_EACH_TIME, _IN_PIECES = "the same each time", "the same in pieces"
_CHEAP = {"causal": _looks_ahead, "the same in a batch": _mixes_rows, _IN_PIECES: _splits}
