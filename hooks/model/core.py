"""What a model holds: its weights, its sites and the interventions in force.

The engine runs passes of such a model, and ``HookedModel`` adds the calls that users make.
"""

from abc import ABC
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, Self

import torch
from jaxtyping import Int
from torch import Tensor, nn

from interp.checkpoints.tuned import adapter_state
from interp.common.devices import free_memory
from interp.common.heads import HeadLayout
from interp.errors import InterpError
from interp.hooks.edits.base import Intervention, require_intervention
from interp.hooks.edits.press import Press, no_sites
from interp.hooks.edits.schemes import Scheme
from interp.hooks.engine.arguments import PLAIN, Pass
from interp.hooks.info import ModelInfo
from interp.hooks.model import fusing
from interp.hooks.model.digests import digest_tensors, digest_value
from interp.hooks.model.points import Block, Sites
from interp.hooks.model.sites import Axes
from interp.hooks.model.watching import has_foreign_hook
from interp.hooks.model.weights import Weights
from interp.kernels.geometry import Geometry
from interp.kernels.past import Past, Piece
from interp.kernels.tap import Handler, Tap, Twins
from interp.options.shared import Kernels
from interp.tasks.tokenizer import Tokenizer

SEGMENT = 2048
# A layerwise model takes large batches, so its segments are of this many tokens in all.
_LAYERWISE_TOKENS, _LAYERWISE_TOKENS_ELSEWHERE, _SHORTEST_SEGMENT = 1024, 8192, 16
# More positions are no faster, and an indexer's scores, if they are edited, grow with them.
_LONGEST_FUSED_SEGMENT = 8192


class Core(Sites, Weights, ABC):
    """``HookedModel`` describes the public attributes."""

    # TransformerLens takes seconds to import. With this, it waits until a hook needs it.
    defers_hook_points = False
    # Whether each pass reads ``self.geometry``, so that an intervention may replace it.
    follows_geometry = False
    # Whether its entries go through ``kernels/cache.py``, which knows ``Geometry.grids``.
    takes_extra_grids = False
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
        # Its geometry before them, while any are in force.
        self._own_geometry: tuple[Geometry, ...] = ()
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
            compute = piece.compute or self.compute
            logits = compute(piece.tokens, piece.past, piece.tap, max(1, piece.keep))
            if piece.keep:
                yield logits

    def logits_of(self, pieces: Iterable[Piece]) -> Tensor:
        logits = list(self.compute_pieces(pieces))
        return logits[0] if len(logits) == 1 else torch.cat(logits, dim=1)

    def position_scheme(self, length: int) -> Hashable:
        """Prompts share a KV cache or a batch only if this is the same for their lengths."""
        return None

    def quantisers(self, like: str) -> dict[str, Handler]:
        """The rounding that this implementation of the model applies, by site."""
        return {}

    def fusable(self) -> fusing.Fusable | None:
        """The kernels that its pass calls through ``tap.run``, if any."""
        return None

    def entry_parts(self, layer: int, gate: Tensor, payload: Tensor, entries: range) -> Tensor:
        """[batch, entry, slot, kv_head, dim]: each slot's part of these entries' values.

        Over slots they sum to ``hook_entry_v``. Any norm on the way is held at the whole's scale.
        """
        return gate * payload

    # Its sizes, weights and kernels

    @property
    def heads(self) -> HeadLayout:
        cfg = self.cfg
        recurrent = tuple(i for i, layer in enumerate(self.geometry) if layer.local == 0)
        counts = cfg.n_layers, cfg.n_heads, cfg.n_kv_heads
        return HeadLayout(*counts, cfg.unit, recurrent, cfg.kv_heads_by_layer)

    @property
    def device(self) -> torch.device:
        """Where token ids go."""
        device = next(self.network.parameters()).device
        return self.device_if_unloaded if device.type == "meta" else device

    @property
    def devices(self) -> set[torch.device]:
        """Where its layers compute."""
        return {p.device for p in self.network.parameters() if not p.is_meta} or {self.device}

    @property
    def has_weights(self) -> bool:
        """A dry run of a model that is too large has none to run."""
        network = self.network
        return hasattr(network, "hf_device_map") or not next(network.parameters()).is_meta

    @property
    def cache_per_token(self) -> float:
        """The numbers that its layers make for each token, before a scheme drops any."""
        return sum(x * self.geometry[i].grids for i, x in enumerate(self.cfg.cache_by_layer))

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

        def count(*names: str) -> int:
            return next(filter(None, (getattr(settings, name, None) for name in names)), 1)

        routed = count("n_routed_experts", "num_experts")
        share = count("num_experts_per_tok", "top_k_experts") / routed
        return sum(
            shape.numel() * (min(1, share) if ".experts." in name else 1)
            for name, shape in self.parameter_shapes().items()
            if self.cfg.d_vocab not in shape and "ngram_embedding" not in name
        )

    def fetch_seconds(self) -> float:
        """What each pass spends on fetching and widening its weights."""
        return 0

    def weights_digest(self) -> str:
        """With the state of any adapters."""
        digest = digest_tensors(self.network.state_dict(), self.network)
        adapters = adapter_state(self.network)
        return digest_value([digest, repr(adapters)]) if adapters else digest

    def with_kernels(self, choice: Kernels) -> Self:
        self._kernels, self._twins = choice, (None, {})
        self.twins()
        return self

    def twins(self) -> Twins:
        """The fused kernels in use. They are chosen again if the weights move or change type."""
        weight = next(self.network.parameters())
        if (place := (weight.device, weight.dtype)) != self._twins[0]:
            twins = fusing.chosen_twins(self._kernels, self.devices, self.fusable(), self.cfg.name)
            self._twins = place, twins
            self.cfg = replace(self.cfg, kernels="fused" if twins else "plain")
            if twins:
                free = min(map(free_memory, self.devices))
                self._segment_tokens = fusing.segment_tokens(self.cfg, free)
        return self._twins[1]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self.cfg = replace(self.cfg, device=str(self.device))
        self.twins()
        return self

    # The interventions in force

    @contextmanager
    def intervene(self, *interventions: Intervention) -> Iterator[Self]:
        """Apply interventions to every pass and experiment inside the block.

        They apply in order, but for a scheme such as ``ChunkKV``, which comes first.
        """
        with ExitStack() as stack:
            stack.callback(setattr, self, "interventions", self.interventions)
            stack.callback(setattr, self, "geometry", self.geometry)
            stack.callback(setattr, self, "_own_geometry", self._own_geometry)
            self._own_geometry = self._own_geometry or self.geometry
            for each in sorted(interventions, key=lambda each: not isinstance(each, Scheme)):
                require_intervention(each)
                if self.press is not None and not isinstance(each, Scheme):
                    raise no_sites(type(each).__name__)
                self.sites(each.edits(self))
                self.geometry = self._geometry_under(each)
                self.interventions += (each,)
                if isinstance(each, Scheme):
                    sites = {
                        f"blocks.{i}.attn.hook_attn_scores": each.sites(i)
                        for i, layer in enumerate(self.geometry)
                        if layer.stride and layer.entries_from is None
                    }
                    stack.enter_context(self.with_sites(sites))
            yield self

    @property
    def scheme(self) -> Scheme | None:
        return next((each for each in self.interventions if isinstance(each, Scheme)), None)

    @property
    def press(self) -> Press | None:
        """Under one the model is a black box: it gives logits, and has no sites."""
        return scheme if isinstance(scheme := self.scheme, Press) else None

    @contextmanager
    def bare(self, wholly: bool = False) -> Iterator[None]:
        """For a block, no intervention edits a site, and no scheme is on. If it is to be so
        ``wholly``, its own windows are back too."""
        with self.only((), self._own_geometry if wholly or self.scheme else ()):
            yield

    @contextmanager
    def only(
        self, interventions: Iterable[Intervention], geometry: tuple[Geometry, ...] = ()
    ) -> Iterator[None]:
        """For a block, only these of the interventions edit sites."""
        before = self.interventions, self.geometry
        self.interventions, self.geometry = tuple(interventions), geometry or self.geometry
        try:
            yield
        finally:
            self.interventions, self.geometry = before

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
                if (new.window, new.block) != (old.window, old.block):
                    raise InterpError(
                        f"{intervention}: the weights fix a layer's window and stride"
                    )
            geometry[layer] = new
        return tuple(geometry)

    # How a pass is cut

    def cut_in(self, length: int, how: Pass = PLAIN) -> int:
        """The first position after the scheme's cut, in a prompt of this length."""
        assert self.scheme is not None
        question = how.question and how.question - how.blank
        return self.scheme.cut_in(length - how.blank, question)

    def segment(self, batch: int, how: Pass = PLAIN) -> int:
        """How many positions of a batch go through a layer at a time, if no hook watches."""
        if self.press is not None:
            return self.cfg.n_ctx
        if self.twins():
            tokens = how.segment_tokens or self._segment_tokens
            return min(_LONGEST_FUSED_SEGMENT, max(_SHORTEST_SEGMENT, tokens // batch))
        if not self.cfg.layerwise:
            return SEGMENT
        tokens = _LAYERWISE_TOKENS if self.device.type == "cpu" else _LAYERWISE_TOKENS_ELSEWHERE
        return min(SEGMENT, max(_SHORTEST_SEGMENT, tokens // batch))

    @property
    def is_hooked(self) -> bool:
        """Whether someone's hook, on a site or on the network, expects whole sequences."""
        return bool(self._watched()) or has_foreign_hook(self.network)

    def runs_whole(self, how: Pass = PLAIN) -> bool:
        """Whether a hook, the adapter or an intervention keeps passes from being split."""
        return self.never_splits(how) or self.is_hooked

    @property
    def others_code(self) -> tuple[object, ...]:
        """Itself and its interventions, as far as a user wrote them."""
        own = (x for x in self.interventions if not type(x).__module__.startswith("interp."))
        return (self, *own) if self.runs_others_code else tuple(own)

    @property
    def splits_untried(self) -> bool:
        """Whether a pass in pieces would go through a user's code that no run has checked."""
        return not {*map(id, self.others_code)} <= {*map(id, self.fit_to_split)}

    def never_splits(self, how: Pass) -> bool:
        return how.whole or self.whole_passes or any(x.whole_passes for x in self.interventions)
