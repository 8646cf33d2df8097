"""Refusing, before any work, to hold more activations than there is memory for."""

import math
from collections.abc import Iterable

from interp.common.devices import free_memory
from interp.errors import InterpError, format_bytes
from interp.hooks.model.core import Core
from interp.hooks.model.sites import layer_of

# A watched site exists several times over: the original, the hook's copy, and their neighbours.
_COPIES = 4


def site_bytes(model: Core, site: str, batch: int, span: range) -> int:
    """About how large a site is in FP32, for the tokens at the positions ``span``."""
    cfg, axes = model.cfg, model.axes(site)
    sizes = {
        "batch": batch,
        "pos": len(span),
        "key": span.stop,
        "model": cfg.d_model,
        "neuron": 4 * cfg.d_model,
        "stream": cfg.n_streams,
        "head": cfg.n_heads,
        "index_head": cfg.index_heads or cfg.n_heads,
        "recurrent_head": cfg.n_heads,
        "kv_head": cfg.n_kv_heads,
        "dim": cfg.d_head,
        "channel": cfg.d_head,
    }
    if site.startswith("blocks.") and (layer := model.geometry[layer_of(site)]).stride:
        sizes["entry"] = (span.stop if "pos" in axes else len(span)) // layer.stride
        sizes["slot"] = layer.window
    return 4 * math.prod(sizes.get(axis, 1) for axis in axes)


def require_room(
    model: Core, sites: Iterable[str], batch: int, span: range, keep: int, held: bool
) -> None:
    """Raise if the logits of ``keep`` tokens, or the sites, do not fit. ``held`` adds them up."""
    sizes = {site: site_bytes(model, site, batch, span) for site in sites}
    logits = 4 * batch * keep * model.cfg.d_vocab
    largest = max(sizes, key=sizes.__getitem__, default="")
    needed = _COPIES * sizes.get(largest, 0) + (sum(sizes.values()) if held else 0)
    if max(needed, 2 * logits) < 1 << 26:
        return
    free = min(map(free_memory, model.devices))
    if needed > free:
        raise InterpError(
            f"{largest} would take {format_bytes(sizes[largest])} whole, and the chosen sites "
            f"{format_bytes(needed)} in all, with {format_bytes(free)} free: name fewer sites, or "
            "positions such as positions=slice(-16, None)"
        )
    if 2 * logits > free:
        raise InterpError(
            f"the logits would take {format_bytes(logits)}, with {format_bytes(free)} free: "
            "keep only the final ones with last=1"
        )
