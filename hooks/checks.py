"""Trying out what every experiment assumes of a model and of an intervention."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from interp.common.progress import progress_bar
from interp.errors import InterpError
from interp.hooks.interventions import Intervention
from interp.hooks.model import HookedModel
from interp.hooks.needs import NEEDS, lacking
from interp.hooks.sweep import sweep
from interp.hooks.writing import Edit
from interp.kernels.past import Past
from interp.results.summary import Summary, Table

# What was found wrong, "" if nothing was, or None if the check does not apply.
Fault = str | None

_LONGEST = 256
# Of each pass in pieces, so many last tokens follow the others, and the very last comes alone.
_TAIL = 7


@dataclass(frozen=True, repr=False)
class ModelCheck:
    """What ``interp.check_model`` found.

    Attributes:
        faults: For each check, what is wrong: ``""`` if nothing is, ``None`` if it does not apply.
        lacking: For each experiment, the sites that it needs and the model lacks.
    """

    model: str
    faults: dict[str, Fault]
    lacking: dict[str, list[str]]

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
        return Summary([f"{self.model} {verdict}"], [Table(checks)], findings)

    def __repr__(self) -> str:
        return self._summary().as_text()

    def _repr_html_(self) -> str:
        return self._summary().as_html()


@torch.no_grad()
def check_model(model: HookedModel, *, progress: bool = True) -> ModelCheck:
    """Try a model on random tokens, and list the experiments that its sites allow.

    The report prints as a table, and ``.passed`` says whether every check did.
    """
    if not isinstance(model, HookedModel):
        raise InterpError(
            f"give a model from interp.wrap or interp.load, not a {type(model).__name__}"
        )
    tokens = _random_tokens(model)
    with model.bare():
        faults = {"unchanged in its logits": _changed_logits(model, tokens)}
        faults |= {name: check(model, tokens) for name, check in _CHEAP.items()}
        faults["affected by a write to each site"] = _idle_sites(model, tokens, progress)
    split = [x for x in model.interventions if not x.whole_passes]
    if split and not faults[_IN_PIECES]:
        faults["the same in pieces under its interventions"] = _intervention_splits(model, tokens)
    return ModelCheck(model.cfg.name, faults, {name: lacking(model, name) for name in NEEDS})


@torch.no_grad()
def check_before_use(model: HookedModel, first_prompt: Callable[[], Tensor]) -> None:
    """For a class of model or of intervention that is not ours. What cannot be split runs whole."""
    if model.runs_others_code and not model.is_checked:
        with model.bare():
            faults = {name: check(model, _random_tokens(model)) for name, check in _CHEAP.items()}
        in_pieces = faults.pop(_IN_PIECES)
        for name, fault in faults.items():
            if fault:
                raise InterpError(f"{model.cfg.name} is not {name}: {fault}")
        model.is_checked = not in_pieces
        _run_whole(model, in_pieces and f"{model.cfg.name} is not {_IN_PIECES}: {in_pieces}")
    if not model.runs_whole and not all(map(_is_ours, model.interventions)):
        _run_whole(model, _intervention_splits(model, first_prompt()[:, -_LONGEST:]))


def _run_whole(model: HookedModel, fault: Fault) -> None:
    if fault:
        warnings.warn(f"{fault}. This run takes whole passes", stacklevel=2)
        model.whole_passes = True


def _is_ours(value: object) -> bool:
    return type(value).__module__.startswith("interp.")


def _random_tokens(model: HookedModel) -> Tensor:
    """Enough for several windows, and for the last to be open."""
    reach = max(max(3 * layer.window, 2 * (layer.local or 0)) for layer in model.geometry)
    length = min(model.cfg.n_ctx, _LONGEST, max(16, reach) + _TAIL)
    generator = torch.Generator().manual_seed(0)
    return torch.randint(model.cfg.d_vocab, (3, length), generator=generator)


def _difference(found: Tensor, expected: Tensor) -> float:
    """As a share of the logits' spread."""
    error = (found - expected).float().norm() / (expected - expected.mean(-1, True)).float().norm()
    return float(error.nan_to_num(1)) if not found.equal(expected) else 0


def _rounding(model: HookedModel) -> float:
    return max(2e-4, 8 * torch.finfo(model.dtype).eps)


def _unless_close(model: HookedModel, found: Tensor, expected: Tensor, cause: str) -> str:
    error = _difference(found, expected)
    return f"its logits move by {error:.2%} {cause}" if error > _rounding(model) else ""


def _changed_logits(model: HookedModel, tokens: Tensor) -> Fault:
    ours = model(tokens)
    try:
        output = model.network(tokens.to(model.device))
    except (NotImplementedError, TypeError):  # It has no forward pass of its own from tokens.
        return None
    theirs: Any = getattr(output, "logits", output[0] if isinstance(output, tuple) else output)
    if getattr(theirs, "shape", None) != ours.shape or (
        _is_ours(model.network) and theirs is output
    ):
        return None
    return _unless_close(model, ours, theirs, "from the network's own")


def _looks_ahead(model: HookedModel, tokens: Tensor) -> Fault:
    """Two cuts, since a leak inside a window does not show where that window ends."""
    logits, cause = model(tokens), "when later tokens change; check its masks, and any dropout"
    for cut in (-_TAIL, -_TAIL - 1):
        other = torch.cat([tokens[:, :cut], (tokens[:, cut:] + 1) % model.cfg.d_vocab], dim=1)
        before = slice(cut - 4, cut)
        if fault := _unless_close(model, model(other)[:, before], logits[:, before], cause):
            return fault
    return ""


def _mixes_rows(model: HookedModel, tokens: Tensor) -> Fault:
    alone = torch.cat([model(row, last=_TAIL) for row in tokens])
    return _unless_close(model, model(tokens, last=_TAIL), alone, "with the batch's other prompts")


def _in_pieces(model: HookedModel, tokens: Tensor) -> Tensor:
    length, logits = tokens.shape[1], []
    past, remaining = Past(length=length), torch.arange(length).flip(0)[None]
    for span, keep in ((slice(-_TAIL), 1), (slice(-_TAIL, -1), _TAIL - 1), (slice(-1, None), 1)):
        logits.append(
            model.logits_of(model.pieces(tokens[:, span], past, remaining[:, span], keep))
        )
    return torch.cat(logits, dim=1)


def _splits(model: HookedModel, tokens: Tensor) -> Fault:
    if model.runs_whole:
        return None
    advice = "keep what later tokens need in past, or set whole_passes = True in its class"
    whole, sites = (
        model(tokens, last=_TAIL + 1),
        [x for x in model.site_axes if x.endswith("hook_z")],
    )
    fault = _unless_close(model, _in_pieces(model, tokens), whole, f"in pieces; {advice}")
    if fault or not sites:
        return fault
    variants = [[_Disturb(site, last=1)] for site in (sites[0], sites[-1])]
    singly = []
    for variant in variants:
        with model.intervene(*variant):
            singly.append(model(tokens, last=1)[:, 0])
    try:
        swept = sweep(model, tokens, variants)
    except (RuntimeError, IndexError, InterpError) as error:
        return f"a sweep, which adds rows at hook_resid_pre, fails ({error!s:.80}); {advice}"
    return _unless_close(model, swept, torch.stack(singly), f"in a sweep; {advice}")


def _intervention_splits(model: HookedModel, tokens: Tensor) -> Fault:
    if model.runs_whole or tokens.shape[1] <= _TAIL + 1:
        return None
    names = " or ".join(type(x).__name__ for x in model.interventions if not _is_ours(x))
    fault = (
        f"{names or 'an intervention'} looks at several positions at once: set whole_passes = "
        "True in its class"
    )
    try:
        whole = model(tokens, last=_TAIL + 1)
    except (RuntimeError, IndexError, InterpError):  # It is made for a whole batch, or for none.
        return None
    try:
        pieces = _in_pieces(model, tokens)
    except (RuntimeError, IndexError):
        return fault
    return fault if _difference(pieces, whole) > _rounding(model) else ""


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


_IN_PIECES = "the same in pieces"
_CHEAP = {"causal": _looks_ahead, "the same in a batch": _mixes_rows, _IN_PIECES: _splits}
