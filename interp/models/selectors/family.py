"""The pass that all of these models share, and what each family adds to it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.kernels.attention import RAW_SITES, Source, attend
from interp.kernels.cache import raw_source
from interp.kernels.geometry import Geometry
from interp.kernels.indexer import Selection
from interp.kernels.norm import rescaled
from interp.kernels.past import Past
from interp.kernels.tap import Tap
from interp.kernels.transfer import to_device
from interp.models import recurrent
from interp.models.calling import on_output, replaced

Hidden = Float[Tensor, "batch pos model"]
# A layer's child, and which of its outputs. ``None`` is its input.
Place = tuple[str, int | None]

ROTATED_SITES = ("hook_q", "hook_rot_q", "hook_k", "hook_rot_k", "hook_v")


@dataclass(frozen=True)
class Step:
    """One layer's attention in one piece of a pass.

    Attributes:
        prompts: The rows before a sweep added any.
        chosen: By layer, the tokens that its indexer chose for later layers too.
    """

    number: int
    geometry: Geometry
    past: Past
    tap: Tap
    prompts: int
    chosen: dict[int, Selection | None]


class Family(ABC):
    """``text`` is transformers' language model, without its output head.

    Attributes:
        before, after: A layer's sites on either side of its attention, in order.
        own_axes: Of the indexer's sites, where they are not the standard ones.
        unused_outputs: How many more outputs a layer expects of its attention.
    """

    before: ClassVar[Mapping[str, Place]]
    after: ClassVar[Mapping[str, Place]]
    own_axes: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    unused_outputs: ClassVar[int] = 1

    def __init__(self, text: Any) -> None:
        self.text, self.config = text, text.config

    @abstractmethod
    def sizes(self) -> dict[str, int]:
        """Fields of ``model.cfg``."""

    @abstractmethod
    def geometry(self, module: Any) -> Geometry:
        """Of an attention module."""

    @abstractmethod
    def cache_per_token(self, module: Any) -> float: ...

    @abstractmethod
    def attention_sites(self, module: Any) -> Sequence[str]:
        """Those before ``hook_z``."""

    @abstractmethod
    def attention(self, module: Any, step: Step, h: Hidden) -> Tensor:
        """What ``hook_z`` is given."""

    @abstractmethod
    def through(self, layer: Any, x: Tensor, tokens: Tensor) -> Tensor:
        """The stream, or streams, after a layer."""

    def obstacle(self) -> str | None:
        """Why we would not compute it exactly."""
        rope = getattr(self.config, "rope_parameters", None) or {}
        if (kind := rope.get("rope_type")) in ("dynamic", "longrope"):
            return f"its {kind} RoPE depends on the prompt's length"
        return None

    def kernel_sizes(self) -> dict[str, int]:
        """Where the fused kernels' sizes are not those of ``model.cfg``."""
        return {}

    def final(self, x: Tensor, tap: Tap) -> Hidden:
        return rescaled(self.text.norm, x, self.text.norm(x), tap)

    # The same for every family

    @staticmethod
    def mixer(layer: Any) -> tuple[Any, bool]:
        """The module in which tokens meet, and whether it is attention. Its name does not tell."""
        module = getattr(layer, "linear_attn", None) or layer.self_attn
        return module, hasattr(module, "indexer")

    def sites(self, layer: Any) -> Iterator[str]:
        module, attends = self.mixer(layer)
        yield "hook_resid_pre"
        yield from (site for site, (child, _) in self.before.items() if getattr(layer, child))
        if attends:
            yield from (
                f"attn.{x}" for x in (*self.attention_sites(module), "hook_z", "hook_result")
            )
        else:
            yield recurrent.SITE
        yield from ("hook_attn_out", *self.after, "hook_resid_post")

    def run(self, geometry: Sequence[Geometry], tokens: Tensor, past: Past, tap: Tap) -> Hidden:
        """What the output head reads."""
        x, first = tap("hook_embed", self.text.embed_tokens(tokens)), tap.first_layer
        if streams := self.sizes().get("n_streams"):
            x = x[:, :, None].repeat(1, 1, streams, 1)
        if any(each.entries_from in range(first) for each in geometry[first:]):
            first = 0
        chosen: dict[int, Selection | None] = {}
        for number in range(first, len(geometry)):
            layer, at = self.text.layers[number], tap.at(f"blocks.{number}")
            step = Step(number, geometry[number], past, at.at("attn"), len(tokens), chosen)
            x = at("hook_resid_pre", x)
            with self._taken_over(layer, step, at, x.shape):
                x = self.through(layer, x, tokens)
            x = at("hook_resid_post", x)
        return tap("ln_final.hook_normalized", self.final(x, tap.at("ln_final")))

    @contextmanager
    def _taken_over(self, layer: Any, step: Step, tap: Tap, stream: torch.Size) -> Iterator[None]:
        """For one call of the layer, its attention is ours, and its sites are tapped."""
        module, attends = self.mixer(layer)

        def attention(hidden_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor | None, ...]:
            z = step.tap("hook_z", self.attention(module, step, hidden_states))
            return module.o_proj(z.flatten(2)), *[None] * self.unused_outputs

        def visit(site: str, x: Tensor) -> Tensor:
            """A layer may keep its streams side by side."""
            is_stream = site in ("hook_resid_mid", "hook_ple_out")
            return tap(site, x.reshape(stream) if is_stream else x).reshape(x.shape)

        def in_place(site: str, _: Any, inputs: tuple[Tensor]) -> None:
            """The layer has already put this very tensor aside, to add the child's output to."""
            inputs[0].copy_(visit(site, inputs[0].clone()))

        with ExitStack() as stack:
            enter = stack.enter_context
            if attends:
                enter(replaced(vars(module), "forward", attention))
            else:
                enter(recurrent.recurring(module, step.past, tap))
            if getattr(layer, "ple", None) is not None:
                enter(recurrent.holding_state(layer.ple, step.past))
            if tap.watches("hook_attn_out"):
                enter(on_output(module, partial(tap, "hook_attn_out")))
            places = {**self.before, **self.after}
            for site in filter(tap.watches, places):
                child, item = getattr(layer, places[site][0]), places[site][1]
                if item is None:
                    enter(child.register_forward_pre_hook(partial(in_place, site), prepend=True))
                else:
                    enter(on_output(child, partial(visit, site), item))
            yield

    def rotated(self, x: Float[Tensor, "batch pos head dim"], positions: Tensor) -> Tensor:
        """The model's RoPE, which pairs the two halves of the leading channels."""
        tables = self.text.rotary_emb(x, to_device(positions[None], x.device))
        cos, sin = (y.to(x.device)[:, :, None, : x.shape[-1]] for y in tables)
        turned, rest = x.tensor_split([cos.shape[-1]], dim=-1)
        first, second = turned.chunk(2, dim=-1)
        return torch.cat([turned * cos + torch.cat([-second, first], dim=-1) * sin, rest], dim=-1)

    def grouped(self, module: Any, step: Step, q: Tensor, h: Hidden) -> tuple[Tensor, Source]:
        """The queries and the raw tokens of grouped-query attention, after norms and RoPE."""
        tap, positions = step.tap, step.past.positions(h.shape[1])
        q = tap("hook_rot_q", self.rotated(module.q_norm(tap("hook_q", q)), positions))
        k, v = (f(h).unflatten(-1, (-1, module.head_dim)) for f in (module.k_proj, module.v_proj))
        k = tap("hook_rot_k", self.rotated(module.k_norm(tap("hook_k", k)), positions))
        return q, raw_source(step.past, module, k, tap("hook_v", v), step.geometry)


def indexer_sites(*names: str) -> list[str]:
    """With those that every indexer ends in, and those of the attention that follows."""
    return [f"indexer.{x}" for x in (*names, "hook_index_scores", "hook_selection")] + [*RAW_SITES]


def read(module: Any, step: Step, q: Tensor, source: Source, tokens: Selection | None) -> Tensor:
    """Attention to these tokens; ``None`` stands for all."""
    return step.tap.run(attend, q, [replace(source, selection=tokens)], module.scaling, step.tap)


def tokens_of(
    blocks: Int[Tensor, "batch pos ... rank"], step: Step, with_open: bool
) -> Int[Tensor, "batch pos ... token"]:
    """Those of the chosen blocks, and maybe of the open one. A query left none reads itself."""
    geometry, positions = step.geometry, step.past.positions(blocks.shape[1])
    own = to_device(positions.int(), blocks.device).view(-1, *[1] * (blocks.ndim - 2))
    if with_open:
        open_block = geometry.entries_after(own + 1).expand(*blocks.shape[:-1], 1)
        blocks = torch.cat([blocks.where(blocks < open_block, -1), open_block], dim=-1)
    slots = torch.arange(geometry.stride, device=blocks.device, dtype=torch.int32)
    tokens = (geometry.block_start(blocks)[..., None] + slots).flatten(-2)
    reads = ((tokens >= 0) & (tokens <= own)).any(dim=-1, keepdim=True)
    return torch.cat([tokens, own.where(~reads, -1)], dim=-1)
