"""Deciding whether we compute a transformers model exactly, at every length.

The decision rests on its configuration and on what it hands its attention function, so it does not
depend on a prompt's length or on the weights' precision.
"""

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from interp.common.devices import resolve_device
from interp.hooks.adapters.borrowed import alone_with, evaluating, input_like
from interp.hooks.adapters.table import unsupported
from interp.hooks.model.hooked import HookedModel
from interp.kernels.attention import Source, attend
from interp.kernels.past import CachedSequence, Past
from interp.kernels.tap import NO_TAP, Tap
from interp.models.calling import on_output, output_projection
from interp.models.recurrent import cache_parameter, holding_state

PROBE_TOKENS = 12
_IMPLEMENTATION, _VETTING = "phase_interp", "phase_interp_vetting"
_ATTENTION_NAMES = ("self_attn", "attn", "attention")
_SIZES = {"num_attention_heads", "hidden_size"}
# The tensors among an attention function's keywords that we use, or that change nothing.
_KNOWN_TENSORS = ("attention_mask", "s_aux", "position_ids", "cache_position")
_in_use: ContextVar[tuple[Callable[..., Tensor], Any]] = ContextVar(_IMPLEMENTATION)


def _attention(*arguments: Any, **options: Any) -> tuple[Tensor, None]:
    return _in_use.get()[0](*arguments, **options), None


for _name in (_IMPLEMENTATION, _VETTING):
    AttentionInterface.register(_name, _attention)
AttentionMaskInterface.register(_VETTING, lambda **k: _in_use.get()[1](**k))


@contextmanager
def using(
    network: PreTrainedModel, attention: Callable[..., Tensor], mask: Any = None
) -> Iterator[None]:
    """For a block, the network attends by this function. Without ``mask``, it builds none."""
    with alone_with(network):
        config = network.config
        theirs, token = config._attn_implementation, _in_use.set((attention, mask))
        config._attn_implementation = _IMPLEMENTATION if mask is None else _VETTING
        # Importing kvpress wraps every attention function, ours too.
        ALL_ATTENTION_FUNCTIONS[config._attn_implementation] = _attention
        try:
            yield
        finally:
            config._attn_implementation = theirs
            _in_use.reset(token)


def attend_as(
    q: Tensor, sources: Sequence[Source], options: dict[str, Any], tap: Tap = NO_TAP
) -> Tensor:
    """``attend``, under the keywords of a transformers attention function."""
    scale = options.get("scaling") or q.shape[-1] ** -0.5
    return attend(q, sources, scale, tap, softcap=options.get("softcap"), sink=options.get("s_aux"))


def attention_of(block: nn.Module) -> nn.Module | None:
    return next((getattr(block, name) for name in _ATTENTION_NAMES if hasattr(block, name)), None)


def mixer_of(block: nn.Module) -> Any:
    """Its attention, or else a recurrent module: one that takes a cache. It may have neither."""
    recurrent = (x for x in block.children() if cache_parameter(x) and output_projection(x))
    return attention_of(block) or next(recurrent, None)


def find_blocks(network: PreTrainedModel) -> nn.ModuleList:
    """Raises if the configuration alone rules the model out."""
    config = network.config
    if network.get_output_embeddings() is None or getattr(config, "is_encoder_decoder", False):
        raise unsupported(network, "it is not a causal language model with an output head")
    if uneven := _SIZES & (config.per_layer_attributes or set()):
        raise unsupported(network, f"its layers differ in {' and '.join(sorted(uneven))}")
    if not all(
        hasattr(config, name) for name in ("num_attention_heads", "hidden_size", "vocab_size")
    ):
        nested = "its configuration is nested, so give its text model as a causal language model"
        raise unsupported(network, nested if config.sub_configs else "it has no attention heads")
    if "position_ids" not in inspect.signature(network.base_model.forward).parameters:
        raise unsupported(network, "it takes no position ids")
    stacks = (x for x in network.base_model.modules() if isinstance(x, nn.ModuleList))
    blocks = next((x for x in stacks if any(map(attention_of, x)) and all(map(mixer_of, x))), None)
    if blocks is None:
        raise unsupported(network, "it has no stack of attention blocks")
    typed = zip(getattr(config, "layer_types", None) or (), blocks, strict=False)
    kinds = {kind for kind, block in typed if attention_of(block)}
    if unknown := kinds - {"full_attention", "sliding_attention"}:
        raise unsupported(network, f"it has layers of type {', '.join(sorted(unknown))}")
    if getattr(config, "attn_temperature_tuning", False):
        raise unsupported(network, "it scales its queries by the length of its own cache")
    if not (network._supports_attention_backend or network._can_set_attn_implementation()):
        raise unsupported(network, "it does not use transformers' attention interface")
    return blocks


def configured_spans(config: Any, blocks: Sequence[nn.Module]) -> list[int | None]:
    """For a model that has no weights to run."""
    span = getattr(config, "sliding_window", None)
    kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * len(blocks)
    spans = (span if kind == "sliding_attention" else None for kind in kinds)
    return [x if attention_of(block) else 0 for x, block in zip(spans, blocks, strict=False)]


@torch.no_grad()
def vetted_reads(
    network: PreTrainedModel, blocks: Sequence[nn.Module], n_ctx: int
) -> tuple[list[int | None], dict[int, int]]:
    """How many tokens each layer's queries read, by its mask, and which layers are handed the keys
    and values of which earlier one. Raises unless that is all there is to its attention, and tokens
    meet nowhere else but in recurrent modules."""
    masks: list[tuple[Any, int | None]] = []
    seen: list[tuple[nn.Module, int | None, Tensor, Tensor]] = []

    def mask(
        mask_function: Any, q_length: int, device: Any, local_size: Any = None, **_: Any
    ) -> Tensor:
        """It holds its own number, by which the attention that gets it knows it."""
        masks.append((mask_function, local_size))
        return torch.full((1, 1, q_length, q_length), float(len(masks)), device=device)

    def attention(
        module: nn.Module, q: Tensor, k: Tensor, v: Tensor, *rest: Any, **options: Any
    ) -> Tensor:
        given = rest[0] if rest else options.pop("attention_mask", None)
        numbers = [0] if given is None else given.unique().tolist()
        if len(numbers) > 1 or numbers[0] not in range(len(masks) + 1):
            raise unsupported(network, "it makes or edits its own attention mask")
        rule, span = masks[int(numbers[0]) - 1] if numbers[0] else (None, None)
        if rule is not None and not _is_window(rule, span, n_ctx):
            raise unsupported(network, "its mask is neither causal nor a sliding window")
        for name, value in options.items():
            if isinstance(value, Tensor) and name not in _KNOWN_TENSORS:
                raise unsupported(network, f"its attention takes {name}")
        if not _attends_as_we_do(module, q, k, v, options):
            raise unsupported(network, "its attention does something that ours does not")
        seen.append((module, span, k, v))
        # Each token reads only itself.
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))
        return (v + (q * k).mean(dim=-1, keepdim=True).tanh()).transpose(1, 2).contiguous()

    def spoil_first(module: nn.Module, inputs: Any, embedded: Tensor) -> Tensor:
        return embedded.index_fill(1, torch.tensor([0], device=embedded.device), torch.nan)

    embedding = network.get_input_embeddings()
    tokens = torch.arange(min(PROBE_TOKENS, n_ctx))[None] % network.config.vocab_size
    attending = [i for i, block in enumerate(blocks) if attention_of(block)]
    recurrent = [mixer_of(block) for block in blocks if not attention_of(block)]
    with ExitStack() as stack, using(network, attention, mask):
        stack.enter_context(embedding.register_forward_hook(spoil_first))
        for module in recurrent:
            stack.enter_context(on_output(module, torch.zeros_like))
        device = "cpu" if network.device.type == "meta" else network.device
        final = network.base_model(input_ids=tokens.to(device), use_cache=False)[0]
    if [module for module, *_ in seen] != [attention_of(blocks[i]) for i in attending]:
        raise unsupported(network, "its layers do not each attend once")
    if final[:, 1:].isnan().any():
        raise unsupported(network, "its tokens also meet outside attention")
    reads = {layer: each[1:] for layer, each in zip(attending, seen, strict=True)}
    owners = {i: next(j for j in reads if _read_alike(reads[i], reads[j])) for i in reads}
    spans = [reads[i][0] if i in reads else 0 for i in range(len(blocks))]
    return spans, {layer: owner for layer, owner in owners.items() if owner != layer}


def _read_alike(ours: tuple, theirs: tuple) -> bool:
    """The same span of the very same keys and values, or of their copies on another device."""

    def same(x: Tensor, y: Tensor) -> bool:
        return x is y or (
            x.device != y.device and x.nan_to_num().equal(y.nan_to_num().to(x.device))
        )

    return ours[0] == theirs[0] and all(map(same, ours[1:], theirs[1:]))


@torch.no_grad()
def require_our_state(network: PreTrainedModel, module: nn.Module, has_weights: bool) -> None:
    """Raise unless a recurrent module goes on from the state that we keep for it.

    It is tried alone, since in 16 bits the other layers' rounding could hide a lost state. Without
    its weights it gets random ones, so that a refusal comes before a download.
    """
    draws = torch.Generator().manual_seed(0)
    if not has_weights:
        module = deepcopy(module).to_empty(device=resolve_device(None))
        for weight in module.state_dict().values():
            weight.copy_(torch.randn(weight.shape, generator=draws) / weight.shape[-1] ** 0.5)
    x = torch.randn(1, PROBE_TOKENS, network.config.hidden_size, generator=draws)
    x = x.to(input_like(module, network.dtype))
    with evaluating(module):
        whole = module(x).float()
        with holding_state(module, Past()):
            pieces = torch.cat([module(part) for part in x.tensor_split([4, 5, 6, 9], 1)], dim=1)
    if not (pieces - whole).norm() <= max(1e-3, 4 * torch.finfo(x.dtype).eps) * whole.norm():
        raise unsupported(network, f"we cannot keep the state of its {type(module).__name__}")


def goes_on_alike(model: HookedModel, tokens: Tensor, theirs: Tensor) -> bool:
    """Whether our pass, in two pieces, gives the logits that the network's own gave."""
    past = Past(length=tokens.shape[1])
    pieces = [model.advance(part, past, [], part.shape[1]) for part in tokens.tensor_split(2, 1)]
    tolerance = 1e-3 if model.dtype.itemsize > 2 else 0.15
    return bool((torch.cat(pieces, dim=1).to(theirs) - theirs).norm() <= tolerance * theirs.norm())


def _is_window(mask_function: Callable[..., Tensor], span: int | None, n_ctx: int) -> bool:
    """Tried around the window's edge, and at the end of the longest prompt."""
    edges = (0, 1, span or 2, (span or 2) + 1, 2 * (span or 2) + 1, n_ctx - 1)
    q, key = torch.tensor(edges).clamp(max=n_ctx - 1)[:, None], torch.arange(n_ctx)[None]
    expected, zero = (key <= q) & (key > q - (span or n_ctx)), torch.zeros(1, 1, dtype=torch.long)
    return bool((mask_function(zero, zero, q, key) == expected).all())


def _attends_as_we_do(module: nn.Module, q: Tensor, k: Tensor, v: Tensor, options: dict) -> bool:
    """Against the architecture's own eager function, in FP32, on random inputs of these shapes."""
    eager = getattr(sys.modules[type(module).__module__], "eager_attention_forward", None)
    if eager is None:
        return True
    draws, at = torch.Generator().manual_seed(0), torch.arange(q.shape[2])
    q, k, v = (3 * torch.randn(x.shape, generator=draws).to(x.device) for x in (q, k, v))
    causal = torch.zeros(1, 1, len(at), len(at)).masked_fill(at[:, None] < at, -torch.inf)
    theirs = eager(module, q, k, v, causal.to(q.device), **options)[0]
    source = Source(
        CachedSequence((k.transpose(1, 2),)), CachedSequence((v.transpose(1, 2),)), 0 * at, at + 1
    )
    ours = attend_as(q.transpose(1, 2), [source], options)
    return bool((ours - theirs).norm() <= 1e-3 * theirs.norm())
