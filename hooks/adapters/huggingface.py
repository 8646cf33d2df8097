"""Ordinary causal language models from transformers: the uncompressed control.

The model's own forward pass does the work. For the length of one call, its attention function is
ours and temporary hooks sit on its blocks; afterwards it is exactly as it was.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from interp.hooks.adapters import vetting
from interp.hooks.adapters.borrowed import evaluating, identity_of, read_out, vocabulary_weight
from interp.hooks.adapters.probing import Wiring, probe, skipped
from interp.hooks.adapters.projections import attention_weight, own_projection
from interp.hooks.adapters.scaled_rope import longest_prompt, rope_table, rotating_for
from interp.hooks.adapters.vetting import attention_of
from interp.hooks.analyses.additivity import parts_add_up
from interp.hooks.edits.schemes import Step
from interp.hooks.info import ModelInfo
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import FINAL_SITES, RESULT, in_block, layer_of
from interp.hooks.model.watching import cache_withheld, hooks_must_fire
from interp.kernels.attention import RAW_SITES, Source
from interp.kernels.cache import raw_source
from interp.kernels.geometry import Geometry
from interp.kernels.norm import centres, rescaled
from interp.kernels.past import Past
from interp.kernels.tap import Handler, Tap
from interp.tasks.tokenizer import Tokenizer

# From a layer's input, keys and values, to what its queries read.
Memory = Callable[[Tensor, Tensor, Tensor, Past, Tap], list[Source]]
Visit = Callable[[str, Tensor], Tensor]


class HookedCausalLM(HookedModel):
    network: PreTrainedModel
    defers_hook_points = True
    takes_schemes = True

    def __init__(
        self,
        network: PreTrainedModel,
        tokenizer: Tokenizer | None,
        name: str,
        suite: Mapping[str, Any],
    ) -> None:
        config = network.config
        blocks = vetting.find_blocks(network)
        heads = config.num_attention_heads
        cfg = ModelInfo(
            name=name,
            suite=suite,
            n_layers=len(blocks),
            n_heads=heads,
            n_kv_heads=getattr(config, "num_key_value_heads", None) or heads,
            d_model=config.hidden_size,
            d_head=getattr(config, "head_dim", None) or config.hidden_size // heads,
            d_vocab=config.vocab_size,
            n_ctx=longest_prompt(config),
            unit="query",
            settings=identity_of(network),
        )
        # transformers hands over queries and keys after any rotation.
        rotary = getattr(config, "rope_parameters", None) is not None
        self._inputs = ("hook_rot_q", "hook_rot_k") if rotary else ("hook_q", "hook_k")
        super().__init__(network, cfg, [Geometry()] * len(blocks), [], tokenizer)
        self._blocks, self._wiring = tuple(blocks), Wiring()
        self.declare(self._sites())
        self._layer_of = {attention_of(block): i for i, block in enumerate(blocks)}
        spans = vetting.configured_spans(config, len(blocks))
        if self.has_weights:
            try:
                spans = vetting.vetted_spans(network, list(blocks), cfg.n_ctx)
                self.geometry = tuple(Geometry(local=span) for span in spans)
                self._check_parity()
                self._wiring = probe(self._run_two_tokens, self.site_axes, self._blocks)
                self.whole_passes = not self._wiring.grows
                self.declare(self._sites())
                self.adds_up = parts_add_up(self)
                self.cfg = replace(
                    self.cfg, additive=self.adds_up, adds_attention=self._wiring.adds
                )
                norm, like = _final_norm(network), self._like(self._blocks[-1])
                if norm is not None and centres(norm.forward, like.new_zeros(cfg.d_model)):
                    self.cfg = replace(self.cfg, normalization_type="LN")
            except (RuntimeError, TypeError, AttributeError, KeyError, IndexError) as error:
                cause = f"it fails with our attention ({error!r:.120})"
                raise vetting.unsupported(network, cause) from error
        self.geometry = tuple(Geometry(local=span) for span in spans)
        self.cfg = replace(self.cfg, sums_plainly=self._wiring.sums).caching(self.geometry)

    def _sites(self) -> Iterator[str]:
        yield "hook_embed"
        if _position_embedding(self.network) is not None:
            yield "hook_pos_embed"
        for layer, block in enumerate(self._blocks):
            attention = [*self._unrotated(block), *self._inputs, "hook_v", *RAW_SITES, "hook_z"]
            if self._wiring.projects and self._wiring.adds:
                attention.append(RESULT)
            names = ["hook_resid_pre", *(f"attn.{name}" for name in attention), "hook_attn_out"]
            if self._wiring.sequential:
                names.append("hook_resid_mid")
            if hasattr(block, "mlp"):
                names.append("hook_mlp_out")
            yield from in_block(layer, [*names, "hook_resid_post"])
        yield from FINAL_SITES if _final_norm(self.network) else ["ln_final.hook_normalized"]

    def _unrotated(self, block: nn.Module) -> dict[str, nn.Module]:
        """With RoPE, the sites of the queries and keys before it, and their projections."""
        found = {f"hook_{x}": own_projection(attention_of(block), x, self.cfg) for x in "qk"}
        return {site: x for site, x in found.items() if x is not None and site not in self._inputs}

    def _run_two_tokens(self, tap: Tap) -> Tensor:
        return self.compute(torch.arange(2, device=self.device)[None], Past(remember=False), tap, 2)

    def _like(self, block: nn.Module) -> Tensor:
        device = next(block.parameters()).device
        return torch.empty(0, dtype=self.dtype, device="cpu" if device.type == "meta" else device)

    def weight(self, scope: str, name: str) -> Tensor | None:
        if not scope:
            ends = self.network.get_input_embeddings(), self.network.get_output_embeddings()
            found = vocabulary_weight(*ends, name)
            scaled = found is not None and name != "W_E" and self._logit_scale != 1
            return found * self._logit_scale if found is not None and scaled else found
        if not scope.endswith(".attn") or (name in ("W_O", "b_O") and not self._wiring.projects):
            return None
        block = self._blocks[layer_of(scope)]
        with evaluating(block):
            return attention_weight(attention_of(block), name, self.cfg, self._like(block))

    def final_norm(self) -> Handler:
        norm = _final_norm(self.network)
        return super().final_norm() if norm is None else norm.forward

    def position_scheme(self, length: int) -> Hashable:
        return rope_table(self.network.config, length)

    def compute(
        self, tokens: Tensor, past: Past, tap: Tap, keep: int, memories: Sequence[Memory] = ()
    ) -> Tensor:
        """With ``memories``, those say what each layer's queries read."""
        positions, scheme = past.positions(tokens.shape[1]), self.scheme
        cuts = torch.tensor(past.cuts)

        def attention(module: nn.Module, *tensors: Tensor, **options: Any) -> Tensor:
            layer = self._layer_of[module]
            at = tap.at(f"blocks.{layer}.attn")
            names = (*self._inputs, "hook_v")
            q, k, v = (at(n, x.transpose(1, 2)) for n, x in zip(names, tensors, strict=False))
            if memories:
                sources = memories[layer](inputs.pop(), k, v, past, at)
            else:
                sources = [raw_source(past, layer, k, v, self.geometry[layer])]
            if scheme is not None and (geometry := self.geometry[layer]).stride:
                pattern = partial(_pattern, q, sources[0], options)
                step = Step(layer, geometry, q, sources[0], past, cuts, pattern)
                sources = [scheme.applied(step, at.at("indexer"))]
            return at("hook_z", vetting.attend_as(q, sources, options, at)).contiguous()

        with (
            hooks_must_fire([self.network]),
            cache_withheld(self.network),
            vetting.using(self.network, attention),
            rotating_for(self.network, max(past.length, int(positions[-1]) + 1)),
            self._tapped(tap, len(tokens)),
            skipped(self._blocks[: tap.first_layer] if self._wiring.skips else ()),
            _inputs_of(self._layer_of if memories else ()) as inputs,
        ):
            final = self.network.base_model(
                input_ids=tokens, position_ids=positions[None].to(tokens.device), use_cache=False
            )[0]
            return self._logits(tap("ln_final.hook_normalized", final)[:, -keep:])

    @property
    def _logit_scale(self) -> float:
        config = self.network.config
        return getattr(config, "logit_scale", None) or 1 / getattr(config, "logits_scaling", 1)

    def _logits(self, final: Tensor) -> Tensor:
        logits = read_out(cast(nn.Linear, self.network.get_output_embeddings()), final)
        logits = logits if self._logit_scale == 1 else logits * self._logit_scale
        cap = getattr(self.network.config, "final_logit_softcapping", None)
        return logits if cap is None else cap * torch.tanh(logits / cap)

    @contextmanager
    def _tapped(self, tap: Tap, batch: int) -> Iterator[None]:
        streams: list[Tensor] = []
        with ExitStack() as stack:

            def after(module: nn.Module | None, site: str, visit: Visit = tap) -> None:
                if module is not None and tap.watches(site):
                    hook = module.register_forward_hook(lambda _, __, y: _on_first(visit, site, y))
                    stack.enter_context(hook)

            def before(module: nn.Module, site: str, visit: Visit = tap) -> None:
                if tap.watches(site):
                    hook = module.register_forward_pre_hook(lambda _, x: _on_first(visit, site, x))
                    stack.enter_context(hook)

            def by_head(site: str, x: Tensor) -> Tensor:
                return tap(site, x.unflatten(-1, (-1, self.cfg.d_head))).flatten(-2)

            def keep(site: str, x: Tensor) -> Tensor:
                streams[:] = [x]
                return x

            def with_stream(site: str, output: Tensor) -> Tensor:
                """No module is given that sum alone, so a change of it goes into the output."""
                middle = streams[0] + output
                return output + (tap(site, middle) - middle)

            after(self.network.get_input_embeddings(), "hook_embed")
            positions = _position_embedding(self.network)
            after(positions, "hook_pos_embed", lambda site, x: tap(site, x.expand(batch, -1, -1)))
            for layer, block in enumerate(self._blocks if tap.handlers else ()):
                scope = f"blocks.{layer}"
                before(block, f"{scope}.hook_resid_pre")
                before(block, f"{scope}.hook_resid_mid", keep)
                for name, projection in self._unrotated(block).items():
                    after(projection, f"{scope}.attn.{name}", by_head)
                after(attention_of(block), f"{scope}.hook_attn_out")
                after(attention_of(block), f"{scope}.hook_resid_mid", with_stream)
                after(getattr(block, "mlp", None), f"{scope}.hook_mlp_out")
                after(block, f"{scope}.hook_resid_post")
            if (norm := _final_norm(self.network)) is not None and tap.watches(FINAL_SITES[0]):
                at = tap.at("ln_final")
                stack.enter_context(
                    norm.register_forward_hook(lambda m, x, y: rescaled(m, x[0], y, at))
                )
            yield

    @torch.no_grad()
    def _check_parity(self) -> None:
        """Refuse a model whose output head, or whose use of positions, is not as we take it."""
        length = min(vetting.PROBE_TOKENS, self.cfg.n_ctx)
        seeded = torch.Generator().manual_seed(0)
        tokens = torch.randint(self.cfg.d_vocab, (1, length), generator=seeded).to(self.device)
        final: list[Tensor] = []
        base = self.network.base_model
        with evaluating(self.network), base.register_forward_hook(lambda *x: final.append(x[2][0])):
            theirs = self.network(tokens, use_cache=False).logits.float()
        if final:  # From the model's own final state, only the logits' rounding is in the way.
            error = (self._logits(final[0]).to(theirs) - theirs).norm()
            if not error <= max(1e-3, torch.finfo(self.dtype).eps) * theirs.norm():
                cause = "it does more to its logits than we know of"
                raise vetting.unsupported(self.network, cause)
        if not vetting.goes_on_alike(self, tokens, theirs):
            raise vetting.unsupported(self.network, "it cannot go on from our KV cache")


def _pattern(q: Tensor, source: Source, options: dict[str, Any], queries: Tensor) -> Tensor:
    seen: dict[str, Tensor] = {}
    tap = Tap({RAW_SITES[1]: partial(seen.setdefault, "pattern")})
    vetting.attend_as(q[:, queries], [source.seen_by(queries)], options, tap)
    return seen["pattern"]


@contextmanager
def _inputs_of(modules: Iterable[Any]) -> Iterator[list[Tensor]]:
    """A list that gets the hidden states of each of these attention modules as it is called."""
    inputs: list[Tensor] = []

    def keep(module: nn.Module, arguments: tuple, named: dict[str, Any]) -> None:
        inputs.append(arguments[0] if arguments else named["hidden_states"])

    with ExitStack() as stack:
        for module in modules:
            stack.enter_context(module.register_forward_pre_hook(keep, with_kwargs=True))
        yield inputs


def _on_first(visit: Visit, site: str, value: Any) -> Any:
    if isinstance(value, tuple):
        return (visit(site, value[0]), *value[1:])
    return visit(site, value)


def _position_embedding(network: PreTrainedModel) -> nn.Module | None:
    return getattr(network.base_model, "wpe", None)


def _final_norm(network: PreTrainedModel) -> nn.Module | None:
    names = ("norm", "ln_f", "final_layer_norm", "final_layernorm")
    found = (getattr(network.base_model, name, None) for name in names)
    return next((norm for norm in found if norm is not None), None)
