"""transformers' recurrent modules, with their state in our KV cache, which can be forked."""

import inspect
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from torch import Tensor, nn

from interp.kernels.past import Past, tile
from interp.kernels.tap import Tap
from interp.models.calling import output_projection

SITE, AXES = "recurrent.hook_z", ("batch", "pos", "recurrent_head", "dim")


class RecurrentState:
    """What such a module asks of a cache."""

    def __init__(self, past: Past, batch: int) -> None:
        self.past, self.batch = past, batch

    def get_conv_state(self, layer_idx: int, state_idx: int = 0) -> Tensor | None:
        """Given its first state, a module would edit that in place, and not call for an update."""
        stored = self._stored(("convolved", layer_idx, state_idx)) if state_idx else None
        return None if stored is None else stored.movedim(1, -1)

    def update_conv_state(
        self, new: Tensor, layer_idx: int, state_idx: int = 0, *, conv_kernel_size: int
    ) -> Tensor:
        name = ("convolved", layer_idx, state_idx)
        return self.past.extend(name, new.movedim(-1, 1), conv_kernel_size).whole().movedim(1, -1)

    def get_recurrent_state(self, layer_idx: int, state_idx: int = 0) -> Tensor | None:
        stored = self._stored(("recurrent", layer_idx))
        return None if stored is None else stored[:, 0]

    def update_recurrent_state(self, state: Tensor, layer_idx: int) -> None:
        self.past.extend(("recurrent", layer_idx), state[:, None], keep=1)

    def _stored(self, name: tuple) -> Tensor | None:
        track = self.past.tracks.get(name)
        return None if track is None else tile(track.whole(), self.batch).clone()


def cache_parameter(module: nn.Module) -> tuple[int, str] | None:
    """The place and the name of the argument by which it takes a cache."""
    names = list(inspect.signature(type(module).forward).parameters)[1:]
    return next((x for x in enumerate(names) if x[1] in ("cache_params", "past_key_values")), None)


def holding_state(module: nn.Module, past: Past) -> AbstractContextManager:
    """For a block, the module goes on from ``past``, whatever cache it is called with."""
    parameter = cache_parameter(module)
    assert parameter is not None
    place, name = parameter

    def give(_: nn.Module, arguments: tuple, named: dict[str, Any]) -> tuple[tuple, dict]:
        state = RecurrentState(past, len(arguments[0] if arguments else named["hidden_states"]))
        if place < len(arguments):
            return (*arguments[:place], state, *arguments[place + 1 :]), named
        return arguments, named | {name: state}

    return module.register_forward_pre_hook(give, with_kwargs=True)


@contextmanager
def recurring(module: nn.Module, past: Past, tap: Tap) -> Iterator[None]:
    """The same for one that stands in the place of attention. A convolution has one head."""
    heads = getattr(module, "num_v_heads", None) or getattr(module, "num_heads", 1)

    def by_head(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return tap(SITE, inputs[0].unflatten(-1, (heads, -1))).flatten(2)

    projection = output_projection(module)
    watched = projection.register_forward_pre_hook(by_head) if tap.watches(SITE) else nullcontext()
    with holding_state(module, past), watched:
        yield


def state_size(module: nn.Module) -> int:
    """About how many numbers it keeps for a prompt: each channel's value for each key channel."""
    keys = getattr(module, "head_k_dim", None) or getattr(module, "head_dim", 1)
    return output_projection(module).in_features * keys
