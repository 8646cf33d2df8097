"""The hooked model: any architecture behind TransformerLens's sites and calls."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any, Literal, get_args

import torch
from torch import Tensor

from interp.errors import InterpError
from interp.hooks.engine.arguments import PLAIN, Pass
from interp.hooks.engine.forward import logits_in, span_of
from interp.hooks.engine.generation import chooser, continuing
from interp.hooks.engine.passes import alone
from interp.hooks.engine.pieces import piece
from interp.hooks.model.core import Core
from interp.hooks.model.padding import PAD, next_token_loss
from interp.hooks.model.points import Hooks, Names
from interp.hooks.model.sizes import require_room
from interp.hooks.model.text import Side, Tokens
from interp.kernels.past import Past
from interp.kernels.tap import Stage
from interp.options.command_line import NoCommand

if TYPE_CHECKING:
    from transformer_lens import ActivationCache
    from transformer_lens.hook_points import HookPoint

ReturnType = Literal["logits", "loss", "both", None]


class HookedModel(Core):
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
                logits_in(self, ids, padding, 1, positions, how)
            return stream[0][:, -(last or 0) :]
        if return_type in ("logits", None):
            logits = logits_in(self, ids, padding, last if return_type else 1, positions, how)
            return logits if return_type else None
        if last is not None:
            raise InterpError("the loss is over every position, so it does not go with last")
        logits = logits_in(self, ids, padding, None, positions, how)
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
        require_room(self, names, batch, span_of(options.get("positions"), length), 0, held=True)
        if remove_batch_dim and batch > 1:
            raise InterpError(f"remove_batch_dim needs one prompt, and there are {batch}")
        hooks = [*options.pop("fwd_hooks", ()), (names, save)]
        output, cache = self.run_with_hooks(tokens, fwd_hooks=hooks, **options), Cache(saved, self)
        return output, cache.remove_batch_dim() if remove_batch_dim else cache

    def to_nnsight(self) -> Any:
        """This model under nnsight, with several invokes and ``generate`` as well."""
        from interp.hooks.model.traced import Traced

        return Traced(self.with_hook_points())

    def load_options(self) -> dict[str, Any]:
        """Those by which a command would load this very model. Raises if there are none."""
        if self.loaded_as is None:
            raise NoCommand("its model was an object in Python; give the model's name instead")
        if self.is_hooked:
            raise NoCommand("a hook was on its model")
        if self.weights_digest() != self.loaded_as[1]:
            raise NoCommand("its model's weights were changed after they were loaded")
        return self.loaded_as[0]

    def advance(
        self,
        tokens: Tensor,
        past: Past,
        stages: Iterable[Stage],
        keep: int,
        how: Pass = PLAIN,
    ) -> Tensor:
        """Run ``tokens`` on from ``past``, under these stages alone."""
        return self.logits_of([piece(self, tokens, past, stages, keep, how)])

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
