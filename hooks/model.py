"""The hooked model: any architecture behind TransformerLens's sites and calls."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from interp.common.heads import HeadLayout
from interp.errors import InterpError, nearest
from interp.hooks.digests import digest_tensors
from interp.hooks.info import ModelInfo
from interp.hooks.interventions import Edit, Intervention, Remaining
from interp.hooks.padding import Padding
from interp.hooks.sites import Axes, standard_axes
from interp.hooks.sizes import require_room
from interp.hooks.watching import has_foreign_hook, is_watched
from interp.kernels.geometry import Geometry
from interp.kernels.past import Past, Piece
from interp.kernels.tap import LARGEST_BLOCK, Handler, Tap
from interp.tasks.tokenizer import Tokenizer

if TYPE_CHECKING:
    from transformer_lens import ActivationCache
    from transformer_lens.hook_points import HookPoint

Names = str | Iterable[str] | Callable[[str], bool]
Hook = Callable[..., Tensor | None]
Tokens = str | Sequence[int] | Sequence[Sequence[int]] | Tensor | np.ndarray

SEGMENT = 2048
# A layerwise model takes large batches, so its segments are of this many tokens in all.
_LAYERWISE_TOKENS, _LAYERWISE_TOKENS_ELSEWHERE, _SHORTEST_SEGMENT = 1024, 8192, 16


class HookedModel(nn.Module, ABC):
    """A network with named, writable sites. Get one from ``interp.load`` or ``interp.wrap``.

    Attributes:
        network: The model that does the work, with its own weights.
        cfg: Sizes, under TransformerLens's names.
        geometry: Window, stride and local span of each layer, under the interventions in force.
        tokenizer: ``None`` if the model takes only token ids.
        site_axes: Every site's name, in the order of the forward pass, and its axes. An adapter
            gives such a mapping; a standard site needs only its name, or ``None`` for its axes.
        hook_dict: Every site's ``HookPoint``, by name.
        progress: Whether a pass of a packed or streamed model shows a bar for its layers.
    """

    # TransformerLens takes seconds to import. With this, it waits until a hook needs it.
    defers_hook_points = False
    # Whether each pass reads ``self.geometry``, so that an intervention may replace it.
    follows_geometry = False

    def __init__(
        self,
        network: nn.Module,
        cfg: ModelInfo,
        geometry: Sequence[Geometry],
        sites: Iterable[str] | Mapping[str, Axes | None],
        tokenizer: Tokenizer | None,
    ) -> None:
        super().__init__()
        self.network = network
        self.cfg = cfg
        self.geometry = tuple(geometry)
        self.tokenizer = tokenizer
        self.interventions: tuple[Intervention, ...] = ()
        self.progress = True
        self.block_elements = LARGEST_BLOCK
        # From the digest of the weights as they were loaded, to that of their checkpoint's files.
        self.checkpoint_digests: dict[str, Callable[[], str]] = {}
        self.blocks = nn.ModuleList(nn.Module() for _ in range(cfg.n_layers))
        declared = sites if isinstance(sites, Mapping) else dict.fromkeys(sites)
        self.site_axes = {name: axes or standard_axes(name) for name, axes in declared.items()}
        if not self.defers_hook_points:
            self.with_hook_points()

    @cached_property
    def hook_dict(self) -> "dict[str, HookPoint]":
        return {name: self._add_site(name) for name in self.site_axes}

    def with_hook_points(self) -> "HookedModel":
        _ = self.hook_dict
        return self

    # What an adapter provides

    @abstractmethod
    def _compute(self, tokens: Int[Tensor, "batch pos"], past: Past, tap: Tap, keep: int) -> Tensor:
        """FP32 logits of the last ``keep`` tokens, which continue from ``past``.

        ``tap`` may add variants to the batch at a block's ``hook_resid_pre``.
        """

    def compute_pieces(self, pieces: Iterable[Piece]) -> Iterator[Tensor]:
        """The logits of each piece that keeps any. By default, one piece after the other."""
        for piece in pieces:
            logits = self._compute(piece.tokens, piece.past, piece.tap, max(1, piece.keep))
            if piece.keep:
                yield logits

    def axes(self, site: str) -> Axes:
        """The names of a site's axes."""
        if (axes := self.site_axes.get(site) or standard_axes(site)) is None:
            self.sites(site)
            raise InterpError(
                f"{type(self).__name__} does not declare the axes of {site}: give its sites as a "
                f'mapping such as {{"{site}": ("batch", "pos", "model")}}'
            )
        return axes

    def position_scheme(self, length: int) -> Hashable:
        """Prompts share a KV cache or a batch only if this is the same for their lengths."""
        return None

    def quantisers(self) -> dict[str, Handler]:
        """The rounding that the model's reference implementation applies, by site."""
        return {}

    # TransformerLens's interface

    def forward(
        self,
        tokens: Tokens,
        attention_mask: Tensor | None = None,
        *,
        last: int | None = None,
        positions: slice | None = None,
    ) -> Float[Tensor, "batch pos vocab"]:
        """Logits at every position, or only in the ``last`` columns.

        A prompt scores the same alone and in a batch, wherever the mask puts its padding.
        With ``positions``, hooks see those tokens only, and the entries that those close.
        """
        if last is not None and last < 1:
            raise InterpError(f"last={last}: give at least 1, or None for every position")
        ids, padding = self._prepare(tokens, attention_mask)
        length = ids.shape[1]
        keep = min(last or length, length)
        lengths = torch.tensor([length]) if padding is None else padding.lengths
        remaining = lengths[:, None] - 1 - torch.arange(length)
        span = _span(positions, length)
        if padding is None:
            return self.logits_of(self.cut(ids, Past(remember=False), remaining, keep, span))
        if len({*map(self.position_scheme, lengths.tolist())}) > 1:
            raise InterpError("this model's RoPE depends on the length: run these prompts singly")
        if positions is not None:
            raise InterpError("positions does not go with attention_mask: run such prompts singly")
        # The caller's last columns may be computed anywhere from the shortest prompt's end on.
        places = padding.to_caller(torch.arange(length).expand_as(ids), ("batch", "pos"))[:, -keep:]
        first = int(places.min())
        pieces = self.cut(ids, Past(remember=False), remaining, length - first, span, padding)
        logits = self.logits_of(pieces)
        return logits.take_along_dim((places - first).to(logits.device)[..., None], dim=1)

    @torch.no_grad()
    def generate(
        self, tokens: Tokens, max_new_tokens: int = 8, *, stop: Collection[int] = ()
    ) -> Int[Tensor, "batch pos"]:
        """The prompts, which must be of one length, followed by their greedy continuations.

        An intervention on the last k positions covers the prompt's last k and every new token.
        While a plain hook is on, each step is a whole pass. It ends early once every row has
        given one of the ``stop`` tokens.
        """
        if max_new_tokens < 1:
            raise InterpError(f"max_new_tokens={max_new_tokens}: give at least 1")
        ids, _ = self._prepare(tokens, None)
        final, past = ids.shape[1] - 1, Past()
        for _ in range(max_new_tokens):
            if self.is_hooked:
                past = Past(remember=False)
            elif self.position_scheme(past.position) != self.position_scheme(ids.shape[1]):
                past = Past()
            remaining = final - torch.arange(past.position, ids.shape[1])[None]
            logits = self.logits_of(self.cut(ids[:, past.position :], past, remaining, keep=1))
            ids = torch.cat([ids, logits.argmax(dim=-1).cpu()], dim=1)
            if stop and all(set(row) & set(stop) for row in ids[:, final + 1 :].tolist()):
                break
        return ids.to(self.device)

    def run_with_hooks(
        self, tokens: Tokens, *, fwd_hooks: Iterable[tuple[Names, Hook]] = (), **options: Any
    ) -> Float[Tensor, "batch pos vocab"]:
        """Call the model with ``fn(tensor, hook)`` at each named site. See ``hooks``."""
        with self.hooks(fwd_hooks):
            return self(tokens, **options)

    def run_with_cache(
        self, tokens: Tokens, *, names_filter: Names | None = None, **options: Any
    ) -> tuple[Float[Tensor, "batch pos vocab"], "ActivationCache"]:
        """Logits, and a detached copy of the named sites (by default, all) after any edits."""
        from transformer_lens import ActivationCache

        saved: dict[str, Tensor] = {}

        def save(tensor: Tensor, hook: "HookPoint") -> None:
            saved[str(hook.name)] = tensor.detach().clone()

        names = self.sites(self.site_axes if names_filter is None else names_filter)
        batch, length = self._prepare(tokens, options.get("attention_mask"))[0].shape
        require_room(self, names, batch, _span(options.get("positions"), length), 0, held=True)
        logits = self.run_with_hooks(tokens, fwd_hooks=[(names, save)], **options)
        return logits, ActivationCache(saved, self)

    @contextmanager
    def hooks(self, fwd_hooks: Iterable[tuple[Names, Hook]] = ()) -> Iterator["HookedModel"]:
        """Keep hooks on for a block. A hook sees the whole sequence once in each pass.

        It may return a replacement, or ``None``. Sites are a name, several names, or a predicate.
        """
        with ExitStack() as stack:
            for names, hook in fwd_hooks:
                for name in self.sites(names):
                    call = partial(_call_hook, hook)
                    stack.enter_context(self.hook_dict[name].register_forward_hook(call))
            yield self

    @contextmanager
    def intervene(self, *interventions: Intervention) -> Iterator["HookedModel"]:
        """Apply interventions, in order, to every pass and experiment inside the block."""
        before = self.interventions, self.geometry
        try:
            for intervention in interventions:
                if not isinstance(intervention, Intervention):
                    raise InterpError(
                        f"{intervention!r} is not an intervention such as interp.ZeroHead(12, 3); "
                        "for a plain function, use model.hooks(...)"
                    )
                self.sites(intervention.edits(self))
                self.geometry = self._geometry_under(intervention)
                self.interventions += (intervention,)
            yield self
        finally:
            self.interventions, self.geometry = before

    def sites(self, names: Names) -> list[str]:
        """The sites that a name, several names or a predicate select. Unknown names raise."""
        if callable(names):
            chosen = [name for name in self.site_axes if names(name)]
            if not chosen:
                raise InterpError("the filter matches no site; model.hook_dict lists them")
            return chosen
        chosen = [names] if isinstance(names, str) else list(names)
        for name in chosen:
            if name not in self.site_axes:
                raise InterpError(f"no site {name!r}; nearest: {nearest(name, self.site_axes)}")
        return chosen

    def to_tokens(self, text: str) -> Int[Tensor, "1 pos"]:
        """The ids that the model sees for ``text``, with any BOS that its tokenizer adds."""
        return torch.tensor([self._tokenizer().encode(text)], dtype=torch.long, device=self.device)

    def to_string(self, tokens: Sequence[int] | Tensor) -> str:
        ids = torch.as_tensor(tokens).flatten().tolist()
        for token in ids:
            if not isinstance(token, int) or not 0 <= token < self.cfg.d_vocab:
                raise InterpError(f"{token} is no token id: those lie in 0-{self.cfg.d_vocab - 1}")
        return self._tokenizer().decode(ids)

    # What experiments use

    @property
    def device(self) -> torch.device:
        """Where token ids go."""
        device = next(self.network.parameters()).device
        return torch.device("cpu") if device.type == "meta" else device

    @property
    def devices(self) -> set[torch.device]:
        """Where its layers compute."""
        return {p.device for p in self.network.parameters() if not p.is_meta} or {self.device}

    def parameter_shapes(self) -> Mapping[str, torch.Size]:
        """Of all its weights, whether they are in memory or not."""
        return {name: weight.shape for name, weight in self.network.named_parameters()}

    @property
    def dtype(self) -> torch.dtype:
        return max(self.network.parameters(), key=Tensor.numel).dtype

    def weight_bytes(self) -> int:
        return sum(weight.nbytes for weight in self.network.parameters())

    def segment(self, batch: int) -> int:
        """How many positions of a batch go through a layer at a time, if no hook watches."""
        if not self.cfg.layerwise:
            return SEGMENT
        tokens = _LAYERWISE_TOKENS if self.device.type == "cpu" else _LAYERWISE_TOKENS_ELSEWHERE
        return min(SEGMENT, max(_SHORTEST_SEGMENT, tokens // batch))

    @property
    def heads(self) -> HeadLayout:
        return HeadLayout(self.cfg.n_layers, self.cfg.n_heads, self.cfg.n_kv_heads, self.cfg.unit)

    @property
    def is_hooked(self) -> bool:
        """Whether someone's hook, on a site or on the network, expects whole sequences."""
        return bool(self._watched()) or has_foreign_hook(self.network)

    def weights_digest(self, sampled: bool = False) -> str:
        return digest_tensors(self.network.state_dict(), sampled, self.network)

    def logits_of(self, pieces: Iterable[Piece]) -> Tensor:
        logits = list(self.compute_pieces(pieces))
        return logits[0] if len(logits) == 1 else torch.cat(logits, dim=1)

    def advance(
        self, tokens: Tensor, past: Past, stages: Iterable[dict[str, Handler]], keep: int
    ) -> Tensor:
        """Run ``tokens`` on from ``past``, under these stages alone."""
        return self.logits_of([self.piece(tokens, past, stages, keep)])

    def cut(
        self,
        tokens: Tensor,
        past: Past,
        remaining: Remaining,
        keep: int,
        span: range | None = None,
        padding: Padding | None = None,
    ) -> list[Piece]:
        """The pieces of a pass under the interventions and hooks in force.

        The tokens in ``span`` (by default all) go past the hooks in one piece. Whatever no hook
        sees goes in segments, so that no layer's intermediates grow with the length.
        """
        length, hooks = tokens.shape[1], self._hook_stage(padding)
        span = (span or range(length)) if self.is_hooked else range(0)
        require_room(self, hooks, len(tokens), span, keep, held=False)
        cuts = {at for at in range(0, length, self.segment(len(tokens))) if at not in span}
        bounds = list(pairwise(sorted(cuts | {span.start, span.stop, length})))
        past.remember |= len(bounds) > 1
        if length:
            ahead = max(length, int(remaining[:, 0].max()) + 1)
            past.length = max(past.length, past.position + ahead)
        pieces = []
        for start, stop in bounds:
            stages = [self.edit_stage(self.interventions, remaining[:, start:stop])]
            if start in span:
                stages.append(hooks)
            kept = max(0, stop - max(start, length - keep))
            pieces.append(self.piece(tokens[:, start:stop], past, stages, kept))
        return pieces

    def piece(
        self, tokens: Tensor, past: Past, stages: Iterable[dict[str, Handler]], keep: int
    ) -> Piece:
        """The next piece after ``past``. At each site, the stages' handlers apply in order."""
        start, end = past.position, past.position + tokens.shape[1]
        if end > self.cfg.n_ctx:
            raise InterpError(f"{end} tokens are more than this model's {self.cfg.n_ctx}")
        past.position = end
        tap = Tap(_chain(stages), block_elements=self.block_elements)
        return Piece(tokens.to(self.device), replace(past, position=start), tap, keep)

    def edit_stage(
        self, interventions: Iterable[Intervention], remaining: Remaining
    ) -> dict[str, Handler]:
        """The interventions as handlers, for tokens that are ``remaining`` from the end."""

        def bind(site: str, edit: Edit) -> Handler:
            return lambda x: _require_like(f"an edit of {site}", edit(x, remaining), x)

        return _chain(
            {site: bind(site, edit) for site, edit in intervention.edits(self).items()}
            for intervention in interventions
        )

    def extra_repr(self) -> str:
        cfg = self.cfg
        strides = sorted({layer.stride for layer in self.geometry if layer.compressed})
        memory = f"stride {', '.join(map(str, strides))}" if strides else "no compression"
        if cfg.layerwise:
            memory += f", weights {cfg.weights}"
        return (
            f"{cfg.name}: {cfg.n_layers} layers, {cfg.n_heads} query heads, "
            f"{cfg.n_kv_heads} KV heads, {memory}, {len(self.site_axes)} sites"
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.extra_repr()})"

    def _geometry_under(self, intervention: Intervention) -> tuple[Geometry, ...]:
        geometry = list(self.geometry)
        for layer, new in intervention.layer_geometries(self).items():
            if not self.follows_geometry:
                raise InterpError(f"{type(self).__name__} has a fixed geometry")
            if (new.window, new.stride) != (geometry[layer].window, geometry[layer].stride):
                raise InterpError(f"{intervention}: the weights fix a layer's window and stride")
            geometry[layer] = new
        return tuple(geometry)

    def _add_site(self, name: str) -> "HookPoint":
        from transformer_lens.hook_points import HookPoint

        *scopes, leaf = name.split(".")
        parent: nn.Module = self
        for scope in scopes:
            if scope not in parent._modules:
                parent.add_module(scope, nn.Module())
            parent = parent.get_submodule(scope)
        site = HookPoint()
        site.name = name
        parent.add_module(leaf, site)
        return site

    def _hook_stage(self, padding: Padding | None) -> dict[str, Handler]:
        def visit(name: str, tensor: Tensor) -> Tensor:
            site, axes = self.hook_dict[name], self.axes(name)
            # A copy: one tensor can serve as several sites, and a hook may write in place.
            shown = tensor.clone() if padding is None else padding.to_caller(tensor, axes).clone()
            result = site(shown)
            if not isinstance(result, Tensor) or result.shape != tensor.shape:
                got = list(result.shape) if isinstance(result, Tensor) else type(result).__name__
                raise InterpError(
                    f"a hook on {name} returned {got}; expected [{', '.join(axes)}] = "
                    f"{list(tensor.shape)}"
                )
            _require_like(f"a hook on {name}", result, tensor)
            return result if padding is None else padding.to_computed(result, axes)

        return {name: partial(visit, name) for name in self._watched()}

    def _watched(self) -> list[str]:
        return [name for name, site in vars(self).get("hook_dict", {}).items() if is_watched(site)]

    def _prepare(self, tokens: Tokens, mask: Tensor | None) -> tuple[Tensor, Padding | None]:
        try:
            ids = self.to_tokens(tokens) if isinstance(tokens, str) else torch.as_tensor(tokens)
        except InterpError:
            raise
        except (TypeError, ValueError, RuntimeError) as error:
            raise InterpError(
                "give one string, or token ids [batch, pos] in rows of equal length (pad them and "
                "pass attention_mask)"
            ) from error
        ids = torch.atleast_2d(ids).cpu()
        if ids.ndim != 2 or ids.numel() == 0 or ids.is_floating_point():
            raise InterpError(
                f"tokens must be integer ids [batch, pos], not {ids.dtype} {list(ids.shape)}"
            )
        padding = None
        if mask is not None:
            padding = Padding(torch.atleast_2d(torch.as_tensor(mask)), ids.shape)
            ids = padding.to_computed(ids.where(padding.real, 0), ("batch", "pos"))
        if ids.min() < 0 or ids.max() >= self.cfg.d_vocab:
            raise InterpError(f"token ids must lie in 0-{self.cfg.d_vocab - 1}")
        return ids.long(), padding

    def _tokenizer(self) -> Tokenizer:
        if self.tokenizer is None:
            raise InterpError("this model has no tokenizer: pass token ids, or wrap it with one")
        return self.tokenizer


def _require_like(who: str, result: Tensor, site: Tensor) -> Tensor:
    if not isinstance(result, Tensor):
        raise InterpError(f"{who} returned {type(result).__name__}, not a tensor")
    integers = not (result.is_floating_point() or site.is_floating_point())
    if result.device != site.device or not (result.dtype == site.dtype or integers):
        raise InterpError(
            f"{who} returned {result.dtype} on {result.device}, and the site is {site.dtype} on "
            f"{site.device}: convert it with .to(x)"
        )
    return result


def _call_hook(hook: Hook, site: nn.Module, inputs: object, tensor: Tensor) -> Tensor | None:
    return hook(tensor, site)


def _span(positions: slice | None, length: int) -> range:
    span = range(length)[positions or slice(None)] if isinstance(positions, slice | None) else None
    if not span or span.step != 1:
        raise InterpError(
            f"positions={positions}: give a slice of consecutive tokens among the {length}, "
            "such as slice(-16, None)"
        )
    return span


def _chain(stages: Iterable[dict[str, Handler]]) -> dict[str, Handler]:
    def both(first: Handler, second: Handler) -> Handler:
        return lambda tensor: second(first(tensor))

    merged: dict[str, Handler] = {}
    for stage in stages:
        for site, handler in stage.items():
            merged[site] = both(merged[site], handler) if site in merged else handler
    return merged
