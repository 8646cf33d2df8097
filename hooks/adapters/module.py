"""Any module from tokens to logits. Its own forward pass runs, always on whole prompts."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from interp.common.limits import MAX_LENGTH
from interp.errors import InterpError, nearest
from interp.hooks.info import ModelInfo
from interp.hooks.model.digests import digest_value
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import Axes, layer_of, standard_axes, standard_names
from interp.kernels.geometry import Geometry
from interp.kernels.past import Past
from interp.kernels.tap import Tap
from interp.models.calling import replaced
from interp.tasks.tokenizer import Tokenizer

_LAYER = "{layer}"
_PLACE = re.compile(r"(.+?)(?:\.(input|output))?(?:\[(\d+)\])?")
_MOST_LAYERS = 1024
# From a site's name and the network's tensor, to the tensor that the network goes on with.
Visit = Callable[[str, Tensor], Tensor]


@dataclass(frozen=True)
class _Place:
    """A parameter, or the first input or output of one ``call`` of a submodule or a method."""

    path: str
    owner: Any
    attribute: str
    side: str
    call: int | None


class HookedModule(HookedModel):
    defers_hook_points = True
    whole_passes = True
    _places: dict[str, _Place]
    # The sites whose tensors have heads before positions.
    _swapped: set[str]

    def __init__(
        self,
        network: nn.Module,
        tokenizer: Tokenizer | None,
        name: str,
        strides: int | Sequence[int],
        window: int | None,
        heads: int | None,
        kv_heads: int | None,
        sites: Mapping[str, str],
    ) -> None:
        places = dict(_located(network, sites))
        layers = 1 + max((layer_of(x) for x in places if x.startswith("blocks.")), default=0)
        geometry = _geometry(strides, window, layers, places)
        counts = {"head": heads, "kv_head": kv_heads or heads}
        if needing := [x for x in places if heads is None and counts.keys() & {*_axes(x)}]:
            raise InterpError(f"{needing[0]} has an axis of heads: give heads=")
        # No other axis has this length, nor that of its entries, so the axes can be told apart.
        sizes = {2, heads, kv_heads, *(layer.window for layer in geometry)}
        stride = max(layer.stride for layer in geometry)
        length = next(n * stride for n in count(3) if not sizes & {n, n * stride})
        seen, logits = _trial(network, places, length)
        vars(self).update(_places=places, _swapped=set())
        shapes = {}
        for site, x in seen.items():
            layer = geometry[layer_of(site)] if site.startswith("blocks.") else Geometry()
            entries = layer.entries_after(length) if layer.stride else None
            known = {
                "batch": 2,
                "pos": length,
                "key": length,
                "entry": entries,
                "slot": layer.window,
            }
            shapes[site] = self._shape_of(site, x, known | counts)
        widths = [x.embedding_dim for x in network.modules() if isinstance(x, nn.Embedding)]
        d_model = max(widths, default=logits.shape[-1])
        dims = [shape[-1] for site, shape in shapes.items() if _axes(site)[-1] == "dim"]
        cfg = ModelInfo(
            name=name,
            n_layers=len(geometry),
            n_heads=heads or 1,
            n_kv_heads=counts["kv_head"] or 1,
            d_model=d_model,
            d_head=max(dims, default=d_model),
            d_vocab=logits.shape[-1],
            n_ctx=MAX_LENGTH,
            unit="query",
            settings={
                "class": type(network).__name__,
                "design": _design(network),
                "sites": dict(sites),
                "geometry": repr(geometry),
                "heads": [heads, kv_heads],
            },
        )
        super().__init__(network, cfg.caching(geometry), geometry, list(seen), tokenizer)
        self.runs_others_code = True
        self._inner = {site: _inner_sizes(site, shape) for site, shape in shapes.items()}

    def compute(self, tokens: Tensor, past: Past, tap: Tap, keep: int) -> Tensor:
        def visit(site: str, x: Tensor) -> Tensor:
            theirs = x.transpose(1, 2) if site in self._swapped else x
            inner = self._inner[site]
            ours = theirs.reshape(*theirs.shape[: len(_axes(site)) - len(inner)], *inner)
            edited = tap(site, ours).reshape(theirs.shape)
            return edited.transpose(1, 2) if site in self._swapped else edited.contiguous()

        watched = {site: place for site, place in self._places.items() if tap.watches(site)}
        return _logits(self.network, tokens, watched, visit)[:, -keep:].float()

    def _shape_of(self, site: str, x: Tensor, sizes: Mapping[str, int | None]) -> tuple[int, ...]:
        """As the site has it. Heads may come before positions, or be joined with the last axis."""
        axes = _axes(site)
        wanted = [sizes.get(axis) or -1 for axis in axes]
        lead = len(axes) - len(_inner_sizes(site, wanted))
        if x.ndim == 4 == len(axes) and lead == 2 and [x.shape[2], x.shape[1]] == wanted[1:3]:
            self._swapped.add(site)
            x = x.transpose(1, 2)
        try:
            shape = x.reshape(wanted).shape
        except RuntimeError:
            shape = torch.Size()
        # Only the last axes may be joined, or one of size 1 left out.
        if (
            not shape
            or x.ndim > len(shape)
            or x.shape[: max(lead, x.ndim - 1)] != shape[: max(lead, x.ndim - 1)]
        ):
            expected = ", ".join(
                f"{a} {n}" if n > 0 else a for a, n in zip(axes, wanted, strict=True)
            )
            raise InterpError(
                f"{site} is [{expected}] in a trial pass, and {self._places[site].path} is "
                f"{list(x.shape)}: check it, the stride and the heads"
            )
        return tuple(shape)


def _design(network: nn.Module) -> str:
    """What seeds share: the modules' classes, their printed settings, and the weights' shapes."""
    shapes = {name: [*x.shape] for name, x in network.named_parameters()}
    return digest_value([re.sub(r" at 0x\w+", "", repr(network)), shapes])[:16]


def _axes(site: str) -> Axes:
    if (axes := standard_axes(site)) is None:
        leaf = site.rpartition(".")[2]
        raise InterpError(f"no site is called {leaf!r}; nearest: {nearest(leaf, standard_names())}")
    return axes


def _inner_sizes(site: str, shape: Sequence[int]) -> tuple[int, ...]:
    """Those of the last axes, which do not depend on the prompts."""
    varying = [i for i, axis in enumerate(_axes(site)) if axis in ("batch", "pos", "key", "entry")]
    return tuple(shape[max(varying, default=-1) + 1 :])


def _geometry(
    strides: int | Sequence[int], window: int | None, layers: int, places: Mapping[str, _Place]
) -> list[Geometry]:
    each = list(strides) if isinstance(strides, Sequence) else [strides] * layers
    if not all(isinstance(x, int) and x >= 0 for x in each) or max(each, default=0) < 1:
        raise InterpError(
            f"stride={strides!r}: give a whole number of tokens, or one for each layer"
        )
    if len(each) < layers:
        raise InterpError(f"stride has {len(each)} layers, and the sites have {layers}")
    if window is not None and window < max(each):
        raise InterpError(f"window {window} must be at least the stride, {max(each)}")
    cycled = {layer_of(site) for site in places if site.endswith(("gate_bias", "gate_map"))}
    return [
        Geometry(window or stride, stride, cycle=(window or stride) * (layer in cycled))
        if stride
        else Geometry()
        for layer, stride in enumerate(each)
    ]


def _located(network: nn.Module, sites: Mapping[str, str]) -> Iterator[tuple[str, _Place]]:
    """A site inside a block may leave out ``blocks.{layer}.``. A layer may lack its place."""
    for site, where in sites.items():
        _axes(site)
        if not isinstance(where, str) or not (parts := _PLACE.fullmatch(where)):
            raise InterpError(f"{site}: give a path such as 'layers.{_LAYER}.attn.out.input'")
        path, side, call = parts.groups()
        if _LAYER in path and not site.startswith("blocks."):
            site = f"blocks.{_LAYER}.{site}"
        if not site.startswith(("blocks.", "ln_final.", "hook_embed", "hook_pos_embed")):
            raise InterpError(f"{site} belongs to a layer: put {_LAYER} into {where!r}")
        found = False
        for layer in map(str, range(_MOST_LAYERS if _LAYER in path else 1)):
            own = path.replace(_LAYER, layer)
            *scopes, leaf = own.split(".")
            owner: Any = network
            for scope in scopes:
                owner = getattr(owner, scope, None)
            target = getattr(owner, leaf, None)
            if isinstance(target, nn.Module):
                owner, leaf = target, "forward"
            if isinstance(target, nn.Parameter) or callable(target):
                found, kind = True, "parameter" if isinstance(target, Tensor) else side or "output"
                yield (
                    site.replace(_LAYER, layer),
                    _Place(own, owner, leaf, kind, int(call) if call else None),
                )
        if not found:
            known = [name for name, _ in (*network.named_modules(), *network.named_parameters())]
            first = path.replace(_LAYER, "0")
            raise InterpError(f"{site}: the model has no {first}; nearest: {nearest(first, known)}")


@torch.no_grad()
def _trial(
    network: nn.Module, places: Mapping[str, _Place], length: int
) -> tuple[dict[str, Tensor], Tensor]:
    """Each site's tensor, in the order of the forward pass, and the logits."""
    if (weight := next(network.parameters(), None)) is None:
        raise InterpError(f"this {type(network).__name__} has no parameters")
    seen: dict[str, Tensor] = {}

    def keep(site: str, x: Tensor) -> Tensor:
        if site in seen:
            raise InterpError(
                f"{site}: {places[site].path} is called several times in a pass: add [0] for the "
                "first call"
            )
        return seen.setdefault(site, x)

    tokens = (torch.arange(2 * length, device=weight.device) % 3).view(2, length)
    logits = _logits(network, tokens, places, keep)
    if missed := [site for site in places if site not in seen]:
        raise InterpError(f"{missed[0]}: a pass never makes that call of {places[missed[0]].path}")
    return seen, logits


def _logits(
    network: nn.Module, tokens: Tensor, places: Mapping[str, _Place], visit: Visit
) -> Tensor:
    with ExitStack() as stack:
        for module in (module for module in network.modules() if module.training):
            stack.enter_context(replaced(vars(module), "training", False))
        for site, place in places.items():
            theirs, edit = getattr(place.owner, place.attribute), partial(visit, site)
            if place.side == "parameter":
                stack.enter_context(
                    replaced(place.owner._parameters, place.attribute, edit(theirs.clone()))
                )
            else:
                stack.enter_context(
                    replaced(vars(place.owner), place.attribute, _visiting(theirs, place, edit))
                )
        output = network(tokens)
    logits = getattr(output, "logits", output[0] if isinstance(output, tuple) else output)
    if not isinstance(logits, Tensor) or logits.ndim != 3 or logits.shape[:2] != tokens.shape:
        got = list(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise InterpError(
            f"for tokens {list(tokens.shape)}, {type(network).__name__} gave {got}: it must give "
            "logits [batch, pos, vocab]"
        )
    return logits


def _visiting(function: Callable, place: _Place, edit: Callable[[Tensor], Tensor]) -> Callable:
    calls = count()

    def first_edited(given: Any) -> Any:
        if isinstance(given, tuple) and given and isinstance(given[0], Tensor):
            return edit(given[0]), *given[1:]
        if not isinstance(given, Tensor):
            raise InterpError(f"the first {place.side} of {place.path} is no tensor")
        return edit(given)

    def visited(*arguments: Any, **keywords: Any) -> Any:
        if next(calls) != place.call and place.call is not None:
            return function(*arguments, **keywords)
        if place.side == "input":
            return function(*first_edited(arguments), **keywords)
        return first_edited(function(*arguments, **keywords))

    return visited
