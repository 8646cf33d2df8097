"""Interventions that write to a site: zeros, saved values, or its own values rounded."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, get_args

import torch
from jaxtyping import Float
from torch import Tensor

from interp.common.devices import require_type
from interp.common.heads import Head, Reads, Unit
from interp.errors import InterpError
from interp.hooks.analyses.needs import lacks
from interp.hooks.edits.base import Intervention, check_last, require_whole
from interp.hooks.edits.writing import Edit, masked_write
from interp.hooks.model.core import Core
from interp.hooks.model.sites import layer_of, z_site
from interp.kernels.quantise import qdq8


@dataclass(frozen=True)
class _HeadEdit(Intervention):
    layer: int
    head: int | None = None
    last: int | None = field(default=None, kw_only=True)
    unit: Unit | None = field(default=None, kw_only=True)
    reads: Reads = field(default="all", kw_only=True)

    def __post_init__(self) -> None:
        require_whole(self, "layer", "; for L12H3, give 12 and 3")
        if self.head is not None:
            require_whole(self, "head", "; for several heads, use an intervention for each")
        check_last(self.last)

    @property
    def reach(self) -> int | None:
        return self.last

    @property
    def _value(self) -> Tensor | None:
        return None

    def edits(self, model: Core) -> dict[str, Edit]:
        layout = model.heads if self.unit is None else replace(model.heads, unit=self.unit)
        mask = torch.zeros(layout.n_heads, 1, dtype=torch.bool)
        mask[layout.query_heads(Head(self.layer, self.head))] = True
        if self.reads not in get_args(Reads):
            raise InterpError(f"reads {self.reads!r}: use one of {', '.join(get_args(Reads))}")
        require_output(
            model, site := z_site(self.layer, self.reads), str(Head(self.layer, self.head))
        )
        return {site: masked_write(self, model, site, self._value, mask, self.last)}


@dataclass(frozen=True)
class ZeroHead(_HeadEdit):
    """Silence a head. Zero is off-distribution, so report mean ablation beside it.

    Attributes:
        layer: The layer, from 0.
        head: The head, from 0; ``None`` for all heads of the layer.
        last: Edit only this many final positions; ``None`` for all.
        unit: Whether ``head`` counts ``"kv"`` or ``"query"`` heads; by default as ``model.heads``.
        reads: ``"all"`` of its output, or only what it reads from ``"local"`` tokens or from
            ``"compressed"`` entries.
    """


@dataclass(frozen=True, eq=False)
class PatchHead(_HeadEdit):
    """Give a head another output: a mean, or the one from another prompt.

    Attributes:
        z: Outputs of all the layer's heads, as at ``hook_z``; only the chosen head's are used.
            The last position of ``z`` lines up with the prompt's last. A batch or position axis
            of size 1 stands for all. The other fields are those of ``ZeroHead``.
    """

    z: Float[Tensor, "#batch #pos head dim"] = field(kw_only=True, repr=False)

    @property
    def _value(self) -> Tensor:
        return self.z


@dataclass(frozen=True, eq=False)
class PatchSite(Intervention):
    """Write saved values to any site whose first axes are batch and position.

    Patching ``indexer.hook_selection`` from a clean run freezes what attention may read.

    Attributes:
        value: As the site gives it, aligned at the end. Size 1 stands for all, on either axis.
        last: Edit only this many final positions; ``None`` for all.
    """

    site: str
    value: Tensor = field(repr=False)
    last: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        check_last(self.last)

    @property
    def reach(self) -> int | None:
        return self.last

    def edits(self, model: Core) -> dict[str, Edit]:
        axes = model.axes(*model.sites(self.site))
        if axes[:2] != ("batch", "pos") or "entry" in axes:
            raise InterpError(
                f"{self.site} is [{', '.join(axes)}], not one value for each token: "
                "edit it with a plain hook"
            )
        return {self.site: masked_write(self, model, self.site, self.value, last=self.last)}


@dataclass(frozen=True, eq=False)
class Write(Intervention):
    """A ``masked_write`` at each site of ``masks``, of its ``values`` or else of zeros."""

    masks: Mapping[str, Tensor] = field(repr=False)
    values: Mapping[str, Tensor] | None = field(repr=False)
    last: int | None = None
    length: int | None = None
    first_entry: int | None = None

    @property
    def reach(self) -> int | None:
        return self.last

    def edits(self, model: Core) -> dict[str, Edit]:
        where = self.last, self.length, self.first_entry
        values = dict.fromkeys(self.masks) if self.values is None else self.values
        return {
            site: masked_write(self, model, site, values[site], mask, *where)
            for site, mask in self.masks.items()
        }


@dataclass(frozen=True)
class Quantise(Intervention):
    """Round as DeepSeek's reference implementation does, or vLLM, and transformers does not.

    Attributes:
        cache: Round local keys and compressed entries.
        indexer: Round the indexer's queries and keys.
        linears: Round the inputs of the attention's and the experts' linear layers to FP8.
        outputs: Round the heads' outputs to FP8, as V4.1's 1017 release does.
        like: ``"vllm"`` keeps V4's indexer in FP8, as vLLM does by default.
    """

    cache: bool = True
    indexer: bool = True
    linears: bool = False
    outputs: bool = False
    like: Literal["reference", "vllm"] = "reference"

    is_uniform = True

    def __post_init__(self) -> None:
        if self.like not in ("reference", "vllm"):
            raise InterpError(f"like must be 'reference' or 'vllm', not {self.like!r}")

    def edits(self, model: Core) -> dict[str, Edit]:
        if not (quantisers := model.quantisers(self.like)):
            raise InterpError(f"{model.cfg.name} has no quantised cache: only DeepSeek models do")
        require_type(model.device, torch.float8_e4m3fn, "Quantise")
        edits = {
            site: _everywhere(quantiser)
            for site, quantiser in quantisers.items()
            if (self.indexer if ".indexer." in site else self.cache)
        }
        if self.outputs:
            rounding = _everywhere(partial(qdq8, block=math.gcd(32, model.cfg.d_head)))
            edits |= {z_site(layer): rounding for layer in range(model.cfg.n_layers)}
        return edits


@dataclass(frozen=True, eq=False)
class ThroughAnswer(Intervention):
    """Align a patch at the last of ``given`` tokens that follow the prompt.

    The patch's own ``last`` counts those tokens too.
    """

    patch: Intervention
    given: int

    @property
    def reach(self) -> int | None:
        return None if self.patch.reach is None else self.patch.reach - self.given

    def edits(self, model: Core) -> dict[str, Edit]:
        def later(edit: Edit) -> Edit:
            return lambda tensor, remaining: edit(tensor, remaining + self.given)

        return {site: later(edit) for site, edit in self.patch.edits(model).items()}


def require_output(model: Core, site: str, part: str) -> None:
    if site in model.site_axes:
        return
    layer = layer_of(site)
    if (
        site.endswith(("entry_z", "local_z"))
        and not model.geometry[layer].compressed
        and z_site(layer) in model.site_axes
    ):
        raise InterpError(f"layer {layer} reads no entries, so it has no compressed reads")
    raise lacks(model, part, site)


def _everywhere(change: Callable[[Tensor], Tensor]) -> Edit:
    """An edit that does not depend on position."""
    return lambda tensor, remaining: change(tensor)
