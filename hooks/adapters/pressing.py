"""A press around a transformers model's own forward pass, one prompt at a time.

The steps are those of kvpress's pipeline: the tokens before the cut under the press, then the rest
of the prompt, then each token of the reply. A press edits its model's modules. So each prompt has
its own copy of their attributes, which stands in for the user's only while that prompt is run.
"""

import copy
import logging
import socket
import threading
import warnings
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import huggingface_hub.constants
import kvpress
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformers import DynamicCache

from interp.errors import InterpError
from interp.hooks.adapters.borrowed import alone_with
from interp.hooks.edits.press import Press, copied
from interp.hooks.engine.arguments import Pass
from interp.hooks.model.core import Core
from interp.hooks.model.watching import every_module
from interp.kernels.past import CachedSequence, Past
from interp.kernels.tap import Tap
from interp.models.calling import replaced

_TRACK = "press"
Attributes = dict[nn.Module, dict[str, Any]]


@torch.no_grad()
def pressed_logits(
    model: Core, how: Pass, tokens: Int[Tensor, "batch pos"], past: Past, tap: Tap, keep: int
) -> Float[Tensor, "batch pos vocab"]:
    """As an adapter's ``compute``."""
    held: Any = past.tracks.get(_TRACK)
    if held is not None:
        tokens = torch.cat([held.whole(), tokens], dim=1)
    prompts, logits = [], []
    for row, own in enumerate(tokens.split(1)):
        cut, end = past.cuts[row % len(past.cuts)], past.prompts[row % len(past.cuts)] - how.blank
        prompt = held.prompts[row] if held else None
        if prompt is None or not cut <= prompt.length == past.position:
            prompt = _Prompt(model, cut)
        elif prompt.length == cut:  # Other questions may go on from here too.
            prompt = prompt.fork()
        logits.append(prompt.read(own, end, keep))
        prompts.append(prompt)
        if how.left is not None:
            how.left.update(prompt.left(end))
    if past.remember:
        past.tracks[_TRACK] = _Held((tokens,), prompts=tuple(prompts))
    return torch.cat(logits)


@dataclass(frozen=True)
class _Held(CachedSequence):
    """The tokens so far, and each row's cache."""

    prompts: tuple["_Prompt", ...] = ()


class _Prompt:
    """One prompt's cache after ``length`` tokens, with its press and its modules' attributes."""

    def __init__(self, model: Core, cut: int) -> None:
        assert model.press is not None
        model.press.require_choice(model.geometry[0], cut)
        self.scheme: Press = model.press
        self.network: Any = model.network
        self.cut, self.length, self.press = cut, 0, copied(self.scheme.press)
        self.cache = DynamicCache()
        self.attributes = _copy_of({x: vars(x) for x in every_module(self.network)})
        self._attention = [*filter(None, (x._modules.get("self_attn") for x in self.attributes))]
        # The layers whose cache counts, as in any model's: those with no sliding window, if any.
        self._full = [i for i, x in enumerate(model.geometry) if x.local is None]
        self._open: ExitStack | None = None
        self._draws: list[Tensor] = []
        self._skipped, self._blank_channels = 0, 0.0

    def fork(self) -> "_Prompt":
        """At the cut. A later step replaces the cache's tensors, and changes none of these."""
        twin = copy.copy(self)
        twin.cache = copy.copy(self.cache)
        twin.cache.layers = [*map(copy.copy, self.cache.layers)]
        twin.press, twin.attributes = copied(self.press), _copy_of(self.attributes)
        return twin

    def read(self, tokens: Tensor, end: int, keep: int) -> Tensor:
        """Go on to the last of all these tokens, of which the first ``end`` are the prompt."""
        count, found = tokens.shape[1], []
        with self._running(tokens):
            if count < self.cut:
                return self._step(tokens, count, count - keep)
            if not self.length:
                found.append(self._prefill(tokens, count - keep))
            if self._decodes and self._open is None and count > self.cut:
                self._open = ExitStack()  # It stays open, since a press forgets as its block ends.
                self._open.enter_context(self.press(self.network))
            found += [self._step(tokens, stop, count - keep) for stop in self._stops(end, count)]
        return torch.cat(found, dim=1)

    def left(self, end: int) -> dict[str, float]:
        """As shares of the dense cache: what is kept, and what is kept but masked.

        That is at the prompt's end, or for a press that cuts as it decodes, at the latest token.
        """
        layers = [self.cache.layers[i].keys for i in self._full or range(len(self.cache.layers))]
        tokens = self.length if self._decodes else max(end, self.cut)
        dropped = self.length - sum(x.shape[2] for x in layers) / len(layers)
        masked = sum(map(len, self._masks())) / sum(x.keys.shape[1] for x in self.cache.layers)
        shares = {"cache_kept": tokens - dropped, "cache_masked": masked + self._blank_channels}
        return {name: round(x / tokens, 6) for name, x in shares.items()}

    @property
    def _decodes(self) -> bool:
        if isinstance(self.press, kvpress.DMSPress):
            return bool(self.press.decoding)
        return isinstance(self.press, kvpress.DecodingPress | kvpress.PrefillDecodingPress)

    def _masks(self) -> list[Tensor]:
        masks = (self.attributes[x].get("masked_key_indices") for x in self._attention)
        return [each[0] for each in masks if each is not None]

    def _prefill(self, tokens: Tensor, first: int) -> Tensor:
        press = self.press
        for module in self._attention:
            module.register_forward_pre_hook(_with_cache_position, with_kwargs=True)
        with ExitStack() as stack:
            if not isinstance(press, kvpress.DecodingPress):
                stack.enter_context(press(self.network))
            logits = self._step(tokens, self.cut, first)
        if self._masks() and self.network.config._attn_implementation == "eager":
            raise ValueError("it masks keys, which eager attention ignores: load it with sdpa")
        if isinstance(press, kvpress.KeyRerotationPress | kvpress.RestoreKVPress) or (
            isinstance(press, kvpress.FinchPress) and press.rerotate_keys
        ):
            self._skipped = self.cut - self.cache.get_seq_length()
        # In tokens' worth, for one layer. Keys are half of a cache.
        keys = [x.keys for x in self.cache.layers]
        blank = sum(float((x == 0).all(dim=2).float().mean()) * x.shape[2] for x in keys)
        self._blank_channels = blank / len(keys) / 2
        return logits

    def _stops(self, end: int, count: int) -> range:
        """Where each further pass stops. If steps make no difference, there is only one."""
        first = min(end, count) if self._decodes or self._masks() else count
        if len({x.keys.shape[2] for x in self.cache.layers}) > 1:  # No one mask fits all layers.
            first = 0
        return range(max(first, self.length + 1), count + 1)

    def _step(self, tokens: Tensor, stop: int, first: int) -> Tensor:
        """Read up to ``stop``. The logits are those from position ``first`` on."""
        at = torch.arange(self.length, stop, device=tokens.device)[None]
        named = {"position_ids": at - self._skipped} if self.length else {}
        wanted = stop - max(first, self.length)
        logits: Tensor = self.network(
            input_ids=tokens[:, self.length : stop],
            past_key_values=self.cache,
            logits_to_keep=max(1, wanted),
            **named,
        ).logits
        self.length = stop
        return logits[:, : max(0, wanted)].to(torch.promote_types(logits.dtype, torch.float32))

    @contextmanager
    def _running(self, tokens: Tensor) -> Iterator[None]:
        scheme, config = self.scheme, self.network.config
        with ExitStack() as stack:
            stack.enter_context(alone_with(self.network))
            stack.callback(setattr, config, "_attn_implementation", config._attn_implementation)
            if any(isinstance(x, kvpress.ObservedAttentionPress) for x in scheme.parts):
                config._attn_implementation = "eager"  # Only that gives the pattern.
            stack.enter_context(_standing_in(self.attributes))
            stack.enter_context(self._own_chance(tokens))
            stack.enter_context(_warning_once())
            if not scheme.download:
                stack.enter_context(_offline())
            try:
                yield
            except (InterpError, MemoryError, torch.OutOfMemoryError):
                raise
            except Exception as error:
                cause = f"{type(error).__name__}: {error!s:.200}"
                if isinstance(error, OSError) and not scheme.download:
                    cause += "; if it may download what it needs, give download=True"
                raise InterpError(
                    f"{scheme!r} failed on {tokens.shape[1]} tokens, of which {self.cut} stand "
                    f"before the cut, with {cause}"
                ) from error

    @contextmanager
    def _own_chance(self, tokens: Tensor) -> Iterator[None]:
        """Its draws depend on the prompt alone, and the user's own go on as they would have."""
        kind = tokens.device.type
        backend = torch.get_device_module(kind)
        devices = range(0 if kind == "cpu" else backend.device_count())
        with torch.random.fork_rng(devices, device_type=kind):
            if self._draws:
                torch.set_rng_state(self._draws[-1])
                for device in devices:
                    backend.set_rng_state(self._draws[device], device)
            else:
                seed = torch.manual_seed if devices else torch.default_generator.manual_seed
                seed(seed_of(tokens[:, : self.cut]))
            yield
            self._draws = [*(backend.get_rng_state(x) for x in devices), torch.get_rng_state()]


def seed_of(tokens: Tensor) -> int:
    """One seed for all prompts would keep the same positions in each, and pose as a phase."""
    return zlib.crc32(tokens.cpu().long().numpy().tobytes())


def _with_cache_position(module: nn.Module, arguments: tuple, named: dict[str, Any]) -> tuple:
    """kvpress reads this keyword, which transformers no longer hands to attention."""
    return arguments, {"cache_position": named["position_ids"][0], **named}


def _copy_of(attributes: Attributes) -> Attributes:
    """With their own tables of hooks, children and weights. The weights themselves are shared."""
    return {
        module: {name: x.copy() if isinstance(x, dict) else x for name, x in own.items()}
        | {"training": False}
        for module, own in attributes.items()
    }


@contextmanager
def _standing_in(attributes: Attributes) -> Iterator[None]:
    before = {module: vars(module) for module in attributes}
    try:
        for module, own in attributes.items():
            object.__setattr__(module, "__dict__", own)
        yield
    finally:
        for module, own in before.items():
            object.__setattr__(module, "__dict__", own)


@contextmanager
def _offline() -> Iterator[None]:
    """Hugging Face's cache still answers. This thread can open no other connection."""
    resolve, ours = socket.getaddrinfo, threading.get_ident()

    def guarded(host: Any, *arguments: Any, **named: Any) -> Any:
        if threading.get_ident() == ours:
            raise OSError(f"it asked for {host}")
        return resolve(host, *arguments, **named)

    with (
        replaced(vars(socket), "getaddrinfo", guarded),
        replaced(vars(huggingface_hub.constants), "HF_HUB_OFFLINE", True),
    ):
        yield


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _warn(record.getMessage())


@cache
def _warn(text: str) -> None:
    warnings.warn(f"kvpress: {text}", stacklevel=2)


@contextmanager
def _warning_once() -> Iterator[None]:
    """Some presses log the same warning for every prompt, or for every layer."""
    logger, handler = logging.getLogger("kvpress"), _Warnings(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
