"""The hooked model: any architecture behind TransformerLens's sites and calls."""

from abc import ABC
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from interp.checkpoints.tuned import adapter_state
from interp.common.devices import free_memory
from interp.common.heads import HeadLayout
from interp.errors import InterpError
from interp.hooks.edits.interventions import Intervention, require_intervention
from interp.hooks.edits.schemes import Scheme
from interp.hooks.edits.writing import Edit, Remaining
from interp.hooks.engine.arguments import PLAIN, Pass
from interp.hooks.engine.generation import chooser, continuing
from interp.hooks.engine.passes import alone
from interp.hooks.info import ModelInfo
from interp.hooks.model import fusing
from interp.hooks.model.digests import digest_tensors, digest_value
from interp.hooks.model.padding import PAD, Padding, next_token_loss
from interp.hooks.model.points import Block, Hooks, Names, Sites, require_like
from interp.hooks.model.sites import Axes
from interp.hooks.model.sizes import require_room
from interp.hooks.model.text import Side, Tokens
from interp.hooks.model.watching import has_foreign_hook
from interp.hooks.model.weights import Weights, with_head_results
from interp.kernels.geometry import Geometry
from interp.kernels.past import Past, Piece
from interp.kernels.tap import Handler, Tap, Twins
from interp.options.command_line import NoCommand
from interp.options.shared import Kernels
from interp.tasks.tokenizer import Tokenizer

if TYPE_CHECKING:
    from transformer_lens import ActivationCache
    from transformer_lens.hook_points import HookPoint

ReturnType = Literal["logits", "loss", "both", None]

SEGMENT = 2048
# A layerwise model takes large batches, so its segments are of this many tokens in all.
_LAYERWISE_TOKENS, _LAYERWISE_TOKENS_ELSEWHERE, _SHORTEST_SEGMENT = 1024, 8192, 16
# More positions are no faster, and an indexer's scores, if they are edited, grow with them.
_LONGEST_FUSED_SEGMENT = 8192


class HookedModel(Sites, Weights, ABC):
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
    # Whether every pass takes its prompts whole, so that ``compute`` needs no ``past``.
    whole_passes = False
    # Whether its attention applies ``self.scheme``.
    takes_schemes = False
    # Where a model computes, or would, whose weights are not in memory.
    device_if_unloaded = torch.device("cpu")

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
        self.cfg = replace(cfg, device=str(self.device))
        self.geometry = tuple(geometry)
        self.tokenizer = tokenizer
        self.interventions: tuple[Intervention, ...] = ()
        self.progress = True
        # Whether a user's class takes part in its passes. It is then checked before each run.
        self.runs_others_code = not type(self).__module__.startswith("interp.")
        # What the latest such check found to be the same in pieces.
        self.fit_to_split: tuple[object, ...] = ()
        self.adds_up: bool | None = None
        self._segment_tokens = 0
        self._kernels: Kernels = "plain"
        self._twins: tuple[object, Twins] = None, {}
        # From the digest of the weights as they were loaded, to that of their checkpoint's files.
        self.checkpoint_digests: dict[str, Callable[[], str]] = {}
        # The options by which a command would load it, and the digest of its weights then.
        self.loaded_as: tuple[dict[str, Any], str] | None = None
        self.blocks = nn.ModuleList(Block(self, f"blocks.{i}") for i in range(cfg.n_layers)).eval()
        self.training = False
        self.declare(sites)
        if not self.defers_hook_points:
            self.with_hook_points()

    # What an adapter provides

    def compute(self, tokens: Int[Tensor, "batch pos"], past: Past, tap: Tap, keep: int) -> Tensor:
        """FP32 logits of the last ``keep`` tokens, which continue from ``past``.

        ``tap`` may add variants to the batch at a block's ``hook_resid_pre``.
        """
        raise NotImplementedError(
            f"{type(self).__name__} must define compute(tokens, past, tap, keep)"
        )

    def compute_pieces(self, pieces: Iterable[Piece]) -> Iterator[Tensor]:
        """The logits of each piece that keeps any. By default, one piece after the other."""
        for piece in pieces:
            logits = self.compute(piece.tokens, piece.past, piece.tap, max(1, piece.keep))
            if piece.keep:
                yield logits

    def position_scheme(self, length: int) -> Hashable:
        """Prompts share a KV cache or a batch only if this is the same for their lengths."""
        return None

    def quantisers(self) -> dict[str, Handler]:
        """The rounding that the model's reference implementation applies, by site."""
        return {}

    def fusable(self) -> fusing.Fusable | None:
        """The kernels that its pass calls through ``tap.run``, if any."""
        return None

    def entry_parts(self, layer: int, gate: Tensor, payload: Tensor, entries: range) -> Tensor:
        """[batch, entry, slot, kv_head, dim]: each slot's part of these entries' values.

        Over slots they sum to ``hook_entry_v``. Any norm on the way is held at the whole's scale.
        """
        return gate * payload

    # TransformerLens's interface

    def forward(
        self,
        tokens: Tokens,
        attention_mask: Tensor | None = None,
        *,
        last: int | None = None,
        positions: slice | None = None,
        return_type: ReturnType = "logits",
        prepend_bos: bool | None = None,
        padding_side: Side | None = None,
        stop_at_layer: int | None = None,
        how: Pass = PLAIN,
    ) -> Any:
        """Logits at every position, or only in the ``last`` columns.

        A prompt scores the same alone and in a batch, wherever the mask puts its padding.
        With ``positions``, hooks see those tokens only, and the entries that those close.

        Args:
            return_type: ``"logits"``, the next-token ``"loss"``, ``"both"`` or ``None``.
            padding_side: For a list of texts; the right, unless ``last`` is given.
            stop_at_layer: Return the residual stream before this layer instead.
        """
        if last is not None and last < 1:
            raise InterpError(f"last={last}: give at least 1, or None for every position")
        if return_type not in get_args(ReturnType):
            raise InterpError(f"return_type {return_type!r}: use logits, loss, both or None")
        side = padding_side or ("right" if last is None else "left")
        ids, padding = self._prepare(tokens, attention_mask, prepend_bos, side)
        if stop_at_layer is not None:
            with self._stopping_at(stop_at_layer) as stream:
                self._logits_in(ids, padding, 1, positions, how)
            return stream[0][:, -(last or 0) :]
        if return_type in ("logits", None):
            logits = self._logits_in(ids, padding, last if return_type else 1, positions, how)
            return logits if return_type else None
        if last is not None:
            raise InterpError("the loss is over every position, so it does not go with last")
        logits = self._logits_in(ids, padding, None, positions, how)
        loss = next_token_loss(logits, ids, padding)
        return loss if return_type == "loss" else (logits, loss)

    def generate(
        self,
        tokens: Tokens,
        max_new_tokens: int = 8,
        *,
        stop: Collection[int] = (),
        do_sample: bool = False,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        prepend_bos: bool | None = None,
        return_type: Literal["tokens", "str"] = "tokens",
        how: Pass = PLAIN,
    ) -> Any:
        """The prompts, followed by their continuations: greedy ones, unless ``do_sample``.

        An intervention on the last k positions covers the prompt's last k and every new token.
        Under a plain hook, or a class of your own that no experiment has checked, each step is a
        whole pass. It ends early once every row has given one of the ``stop`` tokens.
        Shorter prompts get -100 in front.
        """
        if return_type not in ("tokens", "str"):
            raise InterpError(f"return_type {return_type!r}: use tokens or str")
        choose = chooser(do_sample, temperature=temperature, top_k=top_k, top_p=top_p)
        ids = self._ids(tokens, prepend_bos, "left")
        with torch.no_grad():
            ids = alone(self, continuing(self, ids, max_new_tokens, choose, stop, how))
        if return_type == "tokens":
            return ids.to(self.device)
        texts = [self.to_string(row[row != PAD]) for row in ids]
        return texts[0] if isinstance(tokens, str) else texts

    def run_with_hooks(
        self,
        tokens: Tokens,
        *,
        fwd_hooks: Hooks = (),
        bwd_hooks: Hooks = (),
        **options: Any,
    ) -> Any:
        """Call the model with ``fn(tensor, hook)`` at each named site. See ``hooks``."""
        with self.hooks(fwd_hooks, bwd_hooks):
            return self(tokens, **options)

    def run_with_cache(
        self,
        tokens: Tokens,
        *,
        names_filter: Names | None = None,
        remove_batch_dim: bool = False,
        **options: Any,
    ) -> tuple[Any, "ActivationCache"]:
        """Logits, and a detached copy of the named sites (by default, all) after any edits."""
        from interp.hooks.model.cache import Cache

        saved: dict[str, Tensor] = {}

        def save(tensor: Tensor, hook: "HookPoint") -> None:
            saved[str(hook.name)] = tensor.detach().clone()

        names = self.sites((lambda name: True) if names_filter is None else names_filter)
        batch, length = self._ids(tokens, options.get("prepend_bos"), "left").shape
        require_room(self, names, batch, _span(options.get("positions"), length), 0, held=True)
        if remove_batch_dim and batch > 1:
            raise InterpError(f"remove_batch_dim needs one prompt, and there are {batch}")
        hooks = [*options.pop("fwd_hooks", ()), (names, save)]
        output, cache = self.run_with_hooks(tokens, fwd_hooks=hooks, **options), Cache(saved, self)
        return output, cache.remove_batch_dim() if remove_batch_dim else cache

    def to_nnsight(self) -> Any:
        """This model under nnsight, with several invokes and ``generate`` as well."""
        from interp.hooks.model.traced import Traced

        return Traced(self.with_hook_points())

    @contextmanager
    def intervene(self, *interventions: Intervention) -> Iterator["HookedModel"]:
        """Apply interventions to every pass and experiment inside the block.

        They apply in order, but for a scheme such as ``ChunkKV``, which comes first.
        """
        with ExitStack() as stack:
            stack.callback(setattr, self, "interventions", self.interventions)
            stack.callback(setattr, self, "geometry", self.geometry)
            for each in sorted(interventions, key=lambda each: not isinstance(each, Scheme)):
                require_intervention(each)
                self.sites(each.edits(self))
                self.geometry = self._geometry_under(each)
                self.interventions += (each,)
                if isinstance(each, Scheme):
                    chunked = (i for i, layer in enumerate(self.geometry) if layer.stride)
                    sites = {f"blocks.{i}.attn.hook_v": each.sites(i) for i in chunked}
                    stack.enter_context(self.with_sites(sites))
            yield self

    # What experiments use

    @property
    def scheme(self) -> Scheme | None:
        return next((each for each in self.interventions if isinstance(each, Scheme)), None)

    @contextmanager
    def bare(self) -> Iterator[None]:
        """For a block, no intervention edits a site, and no scheme is on."""
        before = self.interventions, self.geometry
        if self.scheme is not None:
            self.geometry = tuple(Geometry(local=layer.local) for layer in self.geometry)
        self.interventions = ()
        try:
            yield
        finally:
            self.interventions, self.geometry = before

    def cut_in(self, length: int, how: Pass = PLAIN) -> int:
        """The first position after the scheme's cut, in a prompt of this length."""
        assert self.scheme is not None
        question = how.question and how.question - how.blank
        return self.scheme.cut_in(length - how.blank, question)

    @property
    def device(self) -> torch.device:
        """Where token ids go."""
        device = next(self.network.parameters()).device
        return self.device_if_unloaded if device.type == "meta" else device

    @property
    def devices(self) -> set[torch.device]:
        """Where its layers compute."""
        return {p.device for p in self.network.parameters() if not p.is_meta} or {self.device}

    def parameter_shapes(self) -> Mapping[str, torch.Size]:
        """Of all its weights, whether they are in memory or not."""
        return {name: weight.shape for name, weight in self.network.named_parameters()}

    @property
    def dtype(self) -> torch.dtype:
        """That of its largest weight, but for one that is held in FP8."""
        return max(self.network.parameters(), key=lambda x: x.numel() * (x.itemsize > 1)).dtype

    def weight_bytes(self) -> int:
        return sum(weight.nbytes for weight in self.network.parameters())

    def active_weights(self) -> float:
        """Those that one token passes through: no embedding, and only its share of the experts."""
        settings = getattr(self.network, "config", None)
        settings = getattr(settings, "text_config", settings)
        experts = getattr(settings, "n_routed_experts", None) or getattr(settings, "num_experts", 1)
        share = getattr(settings, "num_experts_per_tok", 1) / experts
        return sum(
            shape.numel() * (min(1, share) if ".experts." in name else 1)
            for name, shape in self.parameter_shapes().items()
            if self.cfg.d_vocab not in shape and "ngram_embedding" not in name
        )

    def fetch_seconds(self) -> float:
        """What each pass spends on fetching and widening its weights."""
        return 0

    def with_kernels(self, choice: Kernels) -> Self:
        self._kernels, self._twins = choice, (None, {})
        self.twins()
        return self

    def twins(self) -> Twins:
        """The fused kernels in use. They are chosen again if the weights move or change type."""
        weight = next(self.network.parameters())
        if (place := (weight.device, weight.dtype)) != self._twins[0]:
            twins = fusing.chosen_twins(self, self._kernels)
            self._twins = place, twins
            self.cfg = replace(self.cfg, kernels="fused" if twins else "plain")
            if twins:
                free = min(map(free_memory, self.devices))
                self._segment_tokens = fusing.segment_tokens(self.cfg, free)
        return self._twins[1]

    def segment(self, batch: int, how: Pass = PLAIN) -> int:
        """How many positions of a batch go through a layer at a time, if no hook watches."""
        if self.twins():
            tokens = how.segment_tokens or self._segment_tokens
            return min(_LONGEST_FUSED_SEGMENT, max(_SHORTEST_SEGMENT, tokens // batch))
        if not self.cfg.layerwise:
            return SEGMENT
        tokens = _LAYERWISE_TOKENS if self.device.type == "cpu" else _LAYERWISE_TOKENS_ELSEWHERE
        return min(SEGMENT, max(_SHORTEST_SEGMENT, tokens // batch))

    @property
    def heads(self) -> HeadLayout:
        cfg = self.cfg
        recurrent = tuple(i for i, layer in enumerate(self.geometry) if layer.local == 0)
        return HeadLayout(cfg.n_layers, cfg.n_heads, cfg.n_kv_heads, cfg.unit, recurrent)

    @property
    def is_hooked(self) -> bool:
        """Whether someone's hook, on a site or on the network, expects whole sequences."""
        return bool(self._watched()) or has_foreign_hook(self.network)

    def runs_whole(self, how: Pass = PLAIN) -> bool:
        """Whether a hook, the adapter or an intervention keeps passes from being split."""
        return self._never_splits(how) or self.is_hooked

    @property
    def others_code(self) -> tuple[object, ...]:
        """Itself and its interventions, as far as a user wrote them."""
        own = (x for x in self.interventions if not type(x).__module__.startswith("interp."))
        return (self, *own) if self.runs_others_code else tuple(own)

    @property
    def splits_untried(self) -> bool:
        """Whether a pass in pieces would go through a user's code that no run has checked."""
        return not {*map(id, self.others_code)} <= {*map(id, self.fit_to_split)}

    def _never_splits(self, how: Pass) -> bool:
        return how.whole or any(each.whole_passes for each in (self, *self.interventions))

    def weights_digest(self) -> str:
        """With the state of any adapters."""
        digest = digest_tensors(self.network.state_dict(), self.network)
        adapters = adapter_state(self.network)
        return digest_value([digest, repr(adapters)]) if adapters else digest

    def load_options(self) -> dict[str, Any]:
        """Those by which a command would load this very model. Raises if there are none."""
        if self.loaded_as is None:
            raise NoCommand("its model was an object in Python; give the model's name instead")
        if self.is_hooked:
            raise NoCommand("a hook was on its model")
        if self.weights_digest() != self.loaded_as[1]:
            raise NoCommand("its model's weights were changed after they were loaded")
        return self.loaded_as[0]

    def logits_of(self, pieces: Iterable[Piece]) -> Tensor:
        logits = list(self.compute_pieces(pieces))
        return logits[0] if len(logits) == 1 else torch.cat(logits, dim=1)

    def advance(
        self,
        tokens: Tensor,
        past: Past,
        stages: Iterable[dict[str, Handler]],
        keep: int,
        how: Pass = PLAIN,
    ) -> Tensor:
        """Run ``tokens`` on from ``past``, under these stages alone."""
        return self.logits_of([self.piece(tokens, past, stages, keep, how)])

    def pieces_to_compute(
        self,
        tokens: Tensor,
        past: Past,
        remaining: Remaining,
        keep: int,
        how: Pass,
        span: range | None = None,
        padding: Padding | None = None,
    ) -> list[Piece]:
        """The pieces of a pass that are left to compute, once any shared dense pass is used."""
        if length := tokens.shape[1]:
            ahead = max(length, int(remaining[:, 0].max()) + 1)
            past.length = max(past.length, past.position + ahead)
            past.prompts = tuple((past.position + remaining[:, 0] + 1).tolist())
        if length and how.dense is not None and not self.runs_whole(how):
            done = how.dense.skip(tokens, past, remaining, length - keep, how)
            tokens, remaining = tokens[:, done:], remaining[:, done:]
        return self.pieces(tokens, past, remaining, keep, how, span, padding)

    def pieces(
        self,
        tokens: Tensor,
        past: Past,
        remaining: Remaining,
        keep: int,
        how: Pass,
        span: range | None = None,
        padding: Padding | None = None,
    ) -> list[Piece]:
        """The pieces of a pass under the interventions and hooks in force.

        The tokens in ``span`` (by default all) go past the hooks in one piece. Whatever no hook
        sees goes in segments, so that no layer's intermediates grow with the length.
        """
        length, hooks = tokens.shape[1], self.hook_stage(padding)
        if self._never_splits(how) and span not in (None, range(length)):
            raise InterpError("positions would split a pass, and here each must be whole")
        span = (span or range(length)) if self.runs_whole(how) else range(0)
        require_room(self, hooks, len(tokens), span, keep, held=False)
        cuts = {at for at in range(0, length, self.segment(len(tokens), how)) if at not in span}
        bounds = list(pairwise(sorted(cuts | {span.start, span.stop, length})))
        past.remember |= len(bounds) > 1
        pieces = []
        for start, stop in bounds:
            own = remaining[:, start:stop]
            stages = [self.edit_stage(self.interventions, own), hooks if start in span else {}]
            kept = max(0, stop - max(start, length - keep))
            piece = self.piece(tokens[:, start:stop], past, stages, kept, how)
            if piece.tap.twins and not any(map(fusing.is_in_attention, stages[1])):
                edited = fusing.queries_edited(self, self.interventions, own)
                piece = replace(piece, tap=replace(piece.tap, last_queries=edited))
            pieces.append(piece)
        return pieces

    def piece(
        self,
        tokens: Tensor,
        past: Past,
        stages: Iterable[dict[str, Handler]],
        keep: int,
        how: Pass = PLAIN,
    ) -> Piece:
        """The next piece after ``past``. At each site, the stages' handlers apply in order."""
        start, end = past.position, past.position + tokens.shape[1]
        if end > self.cfg.n_ctx:
            raise InterpError(f"{end} tokens are more than this model's {self.cfg.n_ctx}")
        past.position = end
        handlers = with_head_results(self, _chain(stages))
        tap = Tap(handlers, block_elements=how.block_elements, twins=self.twins())
        cuts = tuple(self.cut_in(length, how) for length in past.prompts) if self.scheme else ()
        own = replace(past, position=start, cuts=cuts)
        return Piece(tokens.to(self.device), own, tap, keep, self.progress and how.progress)

    def edit_stage(
        self, interventions: Iterable[Intervention], remaining: Remaining
    ) -> dict[str, Handler]:
        """The interventions as handlers, for tokens that are ``remaining`` from the end."""

        def bind(site: str, edit: Edit) -> Handler:
            def handler(x: Tensor) -> Tensor:
                own = remaining
                if self.cfg.kernels == "fused" and fusing.is_in_attention(site):
                    own = remaining[
                        :, -x.shape[self.axes(site).index("pos")] :
                    ]  # The last queries.
                return require_like(f"an edit of {site}", edit(x, own), x)

            return handler

        return _chain(
            {site: bind(site, edit) for site, edit in intervention.edits(self).items()}
            for intervention in interventions
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self.cfg = replace(self.cfg, device=str(self.device))
        self.twins()
        return self

    def extra_repr(self) -> str:
        cfg = self.cfg
        strides = sorted({layer.stride for layer in self.geometry if layer.stride})
        memory = f"stride {', '.join(map(str, strides))}" if strides else "no compression"
        if cfg.layerwise:
            memory += f", weights {cfg.weights}"
        return (
            f"{cfg.name}: {cfg.n_layers} layers, {cfg.n_heads} query heads, "
            f"{cfg.n_kv_heads} KV heads, {memory}, {len(self.site_axes)} sites"
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.extra_repr()})"

    def _logits_in(
        self,
        ids: Tensor,
        padding: Padding | None,
        last: int | None,
        positions: slice | None,
        how: Pass,
        given: int = 0,
    ) -> Float[Tensor, "batch pos vocab"]:
        """The last ``given`` tokens of each row follow its prompt."""
        length = ids.shape[1]
        keep = min(last or length, length)
        lengths = torch.tensor([length]) if padding is None else padding.lengths
        remaining = lengths[:, None] - 1 - given - torch.arange(length)
        span = _span(positions, length)

        def logits_from(first: int) -> Tensor:
            past, fit = Past(remember=False), self._whole_unless_fit(ids, span, how)
            pieces = self.pieces_to_compute(
                ids, past, remaining, length - first, fit, span, padding
            )
            return self.logits_of(pieces)

        if padding is None:
            return logits_from(length - keep)
        if len({*map(self.position_scheme, lengths.tolist())}) > 1:
            raise InterpError("this model's RoPE depends on the length: run these prompts singly")
        if positions is not None:
            raise InterpError("positions does not go with attention_mask: run such prompts singly")
        # The caller's last columns may be computed anywhere from the shortest prompt's end on.
        places = padding.to_caller(torch.arange(length).expand_as(ids), ("batch", "pos"))[:, -keep:]
        first = int(places.min())
        logits = logits_from(first)
        return logits.take_along_dim((places - first).to(logits.device)[..., None], dim=1)

    def _whole_unless_fit(self, ids: Tensor, span: range, how: Pass) -> Pass:
        """Before a pass is split, a user's code is tried on its tokens."""
        length = ids.shape[1]
        is_split = len(span) < length or length > self.segment(len(ids), how)
        if is_split and self.splits_untried and not how.whole:
            from interp.hooks.analyses.checks import may_split

            return replace(how, whole=not may_split(self, ids, how))
        return how

    def _geometry_under(self, intervention: Intervention) -> tuple[Geometry, ...]:
        geometry = list(self.geometry)
        for layer, new in intervention.layer_geometries(self).items():
            old = geometry[layer]
            if not isinstance(intervention, Scheme):
                # A scheme's grid and budget may change on any model.
                is_scheme_edit = (
                    old.stride and self.scheme and replace(new, offset=old.offset) == old
                )
                if not (self.follows_geometry or is_scheme_edit):
                    raise InterpError(f"{type(self).__name__} has a fixed geometry")
                if (new.window, new.stride) != (old.window, old.stride):
                    raise InterpError(
                        f"{intervention}: the weights fix a layer's window and stride"
                    )
            geometry[layer] = new
        return tuple(geometry)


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
