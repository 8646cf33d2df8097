"""TransformerLens's cache, where our sites or an architecture differ from what it assumes."""

from typing import Any, NoReturn, Self

from torch import Tensor
from transformer_lens import ActivationCache
from transformer_lens.utilities import Slice

from interp.errors import InterpError
from interp.hooks.analyses.additivity import is_additive
from interp.hooks.model.head_results import head_results
from interp.hooks.model.sites import RESULT, layer_of, mlp_site, z_site
from interp.kernels.norm import gain_of

_INSTEAD = 'use interp.attribute_phases with method "direct", "lens" or "patch"'


class NotCached(InterpError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class Cache(ActivationCache):
    def __init__(
        self, cache_dict: dict[str, Tensor], model: Any, has_batch_dim: bool = True
    ) -> None:
        super().__init__(cache_dict, model, has_batch_dim)
        self.hooked: Any = model

    def __getitem__(self, key: Any) -> Tensor:
        try:
            return super().__getitem__(key)
        except KeyError as error:
            name = str(error.args[0])
        try:
            self.hooked.sites(name)
        except InterpError as error:
            raise NotCached(str(error)) from None
        if name.endswith(RESULT):
            return self._head_results(layer_of(name))
        raise NotCached(f"{name} was not cached: add it to names_filter")

    # A parameter's site has slots where the others have the batch.

    def remove_batch_dim(self, batch_size: int | None = None) -> Self:
        if self.has_batch_dim:
            if self._batch_size() != 1:
                raise InterpError(f"this cache holds {self._batch_size()} prompts, not one")
            self.cache_dict, self.has_batch_dim = self.apply_slice_to_batch_dim(0).cache_dict, False
        return self

    def apply_slice_to_batch_dim(self, batch_slice: Any) -> "Cache":
        rows = batch_slice if isinstance(batch_slice, Slice) else Slice(batch_slice)
        if not self.has_batch_dim and rows.mode != "identity":
            raise InterpError("this cache has no batch axis")
        sliced = {
            k: rows.apply(x) if self._is_batched(k) else x for k, x in self.cache_dict.items()
        }
        return Cache(sliced, self.hooked, self.has_batch_dim and rows.mode != "int")

    def _batch_size(self) -> int:
        return next((len(x) for name, x in self.cache_dict.items() if self._is_batched(name)), 1)

    def _is_batched(self, name: str) -> bool:
        return name not in self.hooked.site_axes or "batch" in self.hooked.axes(name)

    # The residual stream in parts

    def decompose_resid(self, *arguments: Any, **options: Any) -> Any:
        self._require_plain_sum("decompose_resid")
        return super().decompose_resid(*arguments, **options)

    def accumulated_resid(
        self,
        layer: int | None = None,
        incl_mid: bool = False,
        apply_ln: bool = False,
        pos_slice: Any = None,
        mlp_input: bool = False,
        return_labels: bool = False,
    ) -> Any:
        if apply_ln or pos_slice is not None:
            self._require_one_stream("accumulated_resid")
        return super().accumulated_resid(
            layer, incl_mid, apply_ln, pos_slice, mlp_input, return_labels
        )

    def stack_head_results(
        self,
        layer: int = -1,
        return_labels: bool = False,
        incl_remainder: bool = False,
        pos_slice: Any = None,
        apply_ln: bool = False,
    ) -> Any:
        if apply_ln or incl_remainder:
            self._require_plain_sum("stack_head_results")
        self._require_one_stream("stack_head_results")
        self.compute_head_results()
        return super().stack_head_results(layer, return_labels, incl_remainder, pos_slice, apply_ln)

    def compute_head_results(self) -> None:
        self.hooked.require_head_results()
        for layer in range(self.hooked.cfg.n_layers):
            name = f"blocks.{layer}.attn.{RESULT}"
            if name not in self.cache_dict and z_site(layer) in self.hooked.site_axes:
                self.cache_dict[name] = self._head_results(layer)

    def _head_results(self, layer: int) -> Tensor:
        output = self.cache_dict.get(f"blocks.{layer}.hook_attn_out")
        return head_results(self.hooked, layer, self[z_site(layer)], output)

    def logit_attrs(self, *arguments: Any, **options: Any) -> Any:
        self._require_plain_sum("logit_attrs")
        if len(arguments) < 6:
            options.setdefault("has_batch_dim", self.has_batch_dim)
        return super().logit_attrs(*arguments, **options)

    def logit_lens(self, **options: Any) -> Any:
        self._require_plain_sum("logit_lens")
        return super().logit_lens(**options)

    def apply_ln_to_stack(
        self,
        residual_stack: Tensor,
        layer: int | None = None,
        mlp_input: bool = False,
        pos_slice: Any = None,
        batch_slice: Any = None,
        has_batch_dim: bool = True,
        recompute_ln: bool = False,
    ) -> Tensor:
        """With the final norm's gain, which our ``W_U`` does not hold."""
        self._require_one_stream("apply_ln")
        if layer not in (None, -1, self.hooked.cfg.n_layers):
            raise InterpError(
                f"only the final norm's scale is a site: for layer {layer}, {_INSTEAD}"
            )
        where = pos_slice, batch_slice, has_batch_dim
        scaled = super().apply_ln_to_stack(residual_stack, layer, mlp_input, *where, recompute_ln)
        if recompute_ln:
            return scaled
        like = scaled.new_zeros(scaled.shape[-1], dtype=self.hooked.dtype)
        return scaled * gain_of(self.hooked.final_norm(), like)

    def get_neuron_results(self, *arguments: Any, **options: Any) -> NoReturn:
        raise InterpError(
            "MLPs are not split into neurons: use decompose_resid and stack_head_results"
        )

    get_full_resid_decomposition = stack_neuron_results = get_neuron_results

    def _has_mlp(self, layer: int) -> bool:
        return mlp_site(layer) in self.hooked.site_axes

    def _require_one_stream(self, what: str) -> None:
        if (count := self.hooked.cfg.n_streams) > 1:
            raise InterpError(
                f"{what} assumes one residual stream, not {count} that mix: {_INSTEAD}"
            )

    def _require_plain_sum(self, what: str) -> None:
        self._require_one_stream(what)
        if not (self.hooked.cfg.sums_plainly and is_additive(self.hooked)):
            raise InterpError(
                f"{what} adds up the sublayers' outputs, and {self.hooked.cfg.name} rescales "
                f"them or its logits: {_INSTEAD}"
            )
