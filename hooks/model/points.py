"""A model's sites as TransformerLens ``HookPoint``s, and the plain hooks on them."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, Self

from torch import Tensor, nn

from interp.errors import InterpError, nearest
from interp.hooks.info import ModelInfo
from interp.hooks.model.padding import Padding
from interp.hooks.model.sites import RESULT, Axes, input_site, output_site, standard_axes
from interp.hooks.model.watching import is_watched
from interp.kernels.geometry import Geometry
from interp.kernels.tap import Stage

if TYPE_CHECKING:
    from transformer_lens.hook_points import HookPoint

Names = str | Iterable[str] | Callable[[str], bool]
Hook = Callable[..., Tensor | None]
Hooks = Iterable[tuple[Names, Hook]]


class Scope(nn.Module):
    """Holds the sites under one name. Its attributes ``W_*`` and ``b_*`` are built on demand."""

    def __init__(self, model: Any, name: str) -> None:
        super().__init__()
        self._model, self._name = (model,), name  # In a tuple, or it would be a child.
        self.training = False

    def __getattr__(self, name: str) -> Any:
        if (
            name.startswith(("W_", "b_"))
            and (x := self._model[0].weight(self._name, name)) is not None
        ):
            return x
        return super().__getattr__(name)

    def forward(self, x: Tensor) -> Tensor:
        if self._name != "ln_final":
            raise InterpError(f"{self._name} only holds sites: the weights are in model.network")
        return self._model[0].final_norm()(x)


class Block(Scope):
    """Called once its layer is done, so that ``blocks[i].output`` is the residual stream."""

    def hand_on(self, before: Tensor, after: Tensor) -> Tensor:
        self._streams = before, after
        try:
            output: Tensor = self(before.clone())
            return output
        finally:
            del self._streams

    def forward(self, x: Tensor) -> Tensor:
        if "_streams" not in vars(self):
            return super().forward(x)
        before, after = self._streams
        if x.shape != before.shape or not x.isclose(before, 0, 0, equal_nan=True).all():
            raise InterpError(f"to change a block's input, write to {self._name}.hook_resid_pre")
        return after


class _Stop(Exception):
    pass


class Sites(nn.Module):
    cfg: ModelInfo
    geometry: tuple[Geometry, ...]
    blocks: nn.ModuleList
    site_axes: dict[str, Axes | None]
    use_attn_result = False

    def declare(self, sites: Iterable[str] | Mapping[str, Axes | None]) -> None:
        declared = sites if isinstance(sites, Mapping) else dict.fromkeys(sites)
        self.site_axes = {name: axes or standard_axes(name) for name, axes in declared.items()}

    @cached_property
    def hook_dict(self) -> "dict[str, HookPoint]":
        return {name: self._add_site(name) for name in self.site_axes}

    @contextmanager
    def with_sites(self, ahead: Mapping[str, Mapping[str, Axes]]) -> Iterator[None]:
        """For a block, further sites precede each of these. A new site's scope must be new."""
        before = self.site_axes
        added = [name for more in ahead.values() for name in more if name not in before]
        self.site_axes = {}
        for name, axes in before.items():
            self.site_axes |= {**ahead.get(name, {}), name: axes}
        if (points := vars(self).get("hook_dict")) is not None:
            self.hook_dict = {x: points.get(x) or self._add_site(x) for x in self.site_axes}
        try:
            yield
        finally:
            self.site_axes = before
            if "hook_dict" in vars(self):
                self.hook_dict = {name: self.hook_dict[name] for name in before}
                for scope in {name.rpartition(".")[0] for name in added}:
                    parent, _, leaf = scope.rpartition(".")
                    delattr(self.get_submodule(parent), leaf)

    def with_hook_points(self) -> Self:
        _ = self.hook_dict
        return self

    def axes(self, site: str) -> Axes:
        """The names of a site's axes."""
        if (axes := self.site_axes.get(site) or standard_axes(site)) is None:
            self.sites(site)
            raise InterpError(
                f"{type(self).__name__} does not declare the axes of {site}: give its sites as a "
                f'mapping such as {{"{site}": ("batch", "pos", "model")}}'
            )
        return axes

    def sites(self, names: Names) -> list[str]:
        """The sites that a name, several names or a predicate select. Unknown names raise."""
        if callable(names):
            chosen = [name for name in self.site_axes if names(name)]
            if not self.use_attn_result:
                chosen = [name for name in chosen if not name.endswith(RESULT)] or chosen
            if not chosen:
                raise InterpError("the filter matches no site; model.hook_dict lists them")
            return chosen
        chosen = [names] if isinstance(names, str) else list(names)
        for name in chosen:
            if name not in self.site_axes:
                if str(name).endswith(RESULT):
                    self.require_head_results()
                raise InterpError(f"no site {name!r}; nearest: {nearest(name, self.site_axes)}")
        return chosen

    def require_head_results(self) -> None:
        if not self.cfg.adds_attention:
            raise InterpError(
                f"{self.cfg.name} rescales attention's output on its way into the stream, so its "
                "heads have no hook_result: take hook_z, or patch with interp.attribute_phases"
            )

    def set_use_attn_result(self, use_attn_result: bool) -> None:
        """``hook_result`` is large, so a predicate takes it only with this, or if it is all that
        the predicate matches. Its name always works."""
        self.use_attn_result = use_attn_result

    @contextmanager
    def hooks(self, fwd_hooks: Hooks = (), bwd_hooks: Hooks = ()) -> Iterator[Self]:
        """Keep hooks on for a block. A hook sees the whole sequence once in each pass.

        It may return a replacement, or ``None``. Sites are a name, several names, or a predicate.
        A backward hook sees the site's gradient, also if ``backward`` is called after the block.
        """
        with ExitStack() as stack:
            for hooks, call in ((fwd_hooks, _forward_hook), (bwd_hooks, _backward_hook)):
                for names, hook in hooks:
                    handler = partial(call, _by_keyword(hook))
                    for name in self.sites(names):
                        stack.enter_context(self.hook_dict[name].register_forward_hook(handler))
            yield self

    def add_hook(
        self,
        name: Names,
        hook: Hook,
        dir: Literal["fwd", "bwd"] = "fwd",
        is_permanent: bool = False,
    ) -> None:
        """It stays on until ``reset_hooks``."""
        for site in self.sites(name):
            self.hook_dict[site].add_hook(_by_keyword(hook), dir, is_permanent)

    def reset_hooks(
        self,
        *,
        direction: Literal["fwd", "bwd", "both"] = "both",
        including_permanent: bool = False,
    ) -> None:
        """Remove those that ``add_hook`` put on."""
        for site in self.hook_dict.values():
            site.remove_hooks(direction, including_permanent)
            site.clear_context()

    def hook_stage(self, padding: Padding | None = None) -> Stage:
        """A handler for each site that a hook watches."""
        inputs: dict[str, Tensor] = {}

        def visit(name: str, tensor: Tensor) -> Tensor:
            site, axes = self.hook_dict[name], self.axes(name)
            # A copy: one tensor can serve as several sites, and a hook may write in place.
            shown = tensor.clone() if padding is None else padding.to_caller(tensor, axes).clone()
            if site._backward_hooks:
                shown = _in_graph(shown)
            vars(shown)["is_parameter"] = "batch" not in axes
            result = site(shown)
            scope, _, leaf = name.rpartition(".")
            if scope in blocks and leaf == "hook_resid_pre":
                inputs[scope] = result
            elif scope in blocks and leaf == "hook_resid_post":
                result = blocks[scope].hand_on(inputs.pop(scope), result)
            if not isinstance(result, Tensor) or result.shape != tensor.shape:
                got = list(result.shape) if isinstance(result, Tensor) else type(result).__name__
                raise InterpError(
                    f"a hook on {name} returned {got}; expected [{', '.join(axes)}] = "
                    f"{list(tensor.shape)}"
                )
            require_like(f"a hook on {name}", result, tensor)
            return result if padding is None else padding.to_computed(result, axes)

        blocks: dict[str, Any] = {f"blocks.{i}": self.blocks[i] for i in self._watched_blocks()}
        return {name: partial(visit, name) for name in self._watched()}

    @contextmanager
    def _stopping_at(self, layer: int) -> Iterator[list[Tensor]]:
        """Ends a pass before a layer, with its input in the list."""
        count, stream = self.cfg.n_layers, []
        if not -count <= layer <= count:
            raise InterpError(f"stop_at_layer={layer}: this model has {count} layers")

        def stop(x: Tensor, hook: "HookPoint") -> None:
            stream.append(x)
            raise _Stop

        layer = layer + count if layer < 0 else layer
        site = output_site(layer - 1) if layer else input_site(0)
        with suppress(_Stop), self.hooks([(site, stop)]):
            yield stream

    def _add_site(self, name: str) -> "HookPoint":
        from transformer_lens.hook_points import HookPoint

        *scopes, leaf = name.split(".")
        parent: nn.Module = self
        for depth, scope in enumerate(scopes, start=1):
            if scope not in parent._modules:
                parent.add_module(scope, Scope(self, ".".join(scopes[:depth])))
            parent = parent.get_submodule(scope)
        site = HookPoint().eval()
        site.name = name
        parent.add_module(leaf, site)
        return site

    def _watched(self) -> list[str]:
        named = [name for name, site in vars(self).get("hook_dict", {}).items() if is_watched(site)]
        ends = (end(layer) for layer in self._watched_blocks() for end in (input_site, output_site))
        return list(dict.fromkeys([*named, *ends]))

    def _watched_blocks(self) -> list[int]:
        watched = (layer for layer, block in enumerate(self.blocks) if is_watched(block))
        return [x for x in watched if self.site_axes.keys() >= {input_site(x), output_site(x)}]


def require_like(who: str, result: Tensor, site: Tensor) -> Tensor:
    if not isinstance(result, Tensor):
        raise InterpError(f"{who} returned {type(result).__name__}, not a tensor")
    integers = not (result.is_floating_point() or site.is_floating_point())
    if result.device != site.device or not (result.dtype == site.dtype or integers):
        raise InterpError(
            f"{who} returned {result.dtype} on {result.device}, and the site is {site.dtype} on "
            f"{site.device}: convert it with .to(x)"
        )
    return result


def _by_keyword(function: Hook) -> Hook:
    """The site goes to a parameter named ``hook``, as in TransformerLens, or else the second."""

    def takes(*arguments: None, **keywords: None) -> Mapping[str, Any]:
        try:
            return inspect.signature(function).bind(*arguments, **keywords).arguments
        except (TypeError, ValueError):
            return {}

    by_name = takes(None, hook=None)
    if "hook" in by_name or (by_name and not takes(None, None)):
        return function
    return lambda x, hook: function(x, hook)


def _forward_hook(hook: Hook, site: nn.Module, inputs: object, x: Tensor) -> Tensor | None:
    return hook(x, hook=site)


def _backward_hook(hook: Hook, site: nn.Module, inputs: object, x: Tensor) -> Tensor:
    x = _in_graph(x).clone()
    if x.requires_grad:
        x.register_hook(partial(hook, hook=site))
    return x


def _in_graph(x: Tensor) -> Tensor:
    """Loaded weights are frozen, so a gradient has to start somewhere."""
    return x if x.requires_grad or not x.is_floating_point() else x.requires_grad_()
