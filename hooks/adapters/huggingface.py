"""Ordinary causal language models from transformers: the uncompressed control.

The model's own forward pass does the work. For the length of one call, its attention function is
ours and temporary hooks sit on its blocks; afterwards it is exactly as it was. In a hybrid, the
recurrent modules stay its own, and their state is in our KV cache.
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
from interp.hooks.adapters.borrowed import (
    evaluating,
    identity_of,
    input_like,
    read_out,
    vocabulary_weight,
)
from interp.hooks.adapters.probing import Wiring, probe, skipped
from interp.hooks.adapters.projections import attention_weight
from interp.hooks.adapters.scaled_rope import longest_prompt, rope_table, rotating_for
from interp.hooks.adapters.tapping import Layer, final_norm, position_embedding, tapped
from interp.hooks.adapters.vetting import attention_of, mixer_of
from interp.hooks.analyses.additivity import parts_add_up
from interp.hooks.edits.schemes import Chunked, Step
from interp.hooks.info import ModelInfo
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import FINAL_SITES, RESULT, Axes, in_block, layer_of
from interp.hooks.model.watching import cache_withheld, hooks_must_fire
from interp.kernels.attention import RAW_SITES, Source
from interp.kernels.cache import borrowed_source, raw_source
from interp.kernels.geometry import Geometry
from interp.kernels.norm import centres
from interp.kernels.past import Past
from interp.kernels.tap import Handler, Tap
from interp.models import recurrent
from interp.models.sizes import kv_sizes
from interp.tasks.tokenizer import Tokenizer

# From a layer's input, keys and values, to what its queries read.
Memory = Callable[[Tensor, Tensor, Tensor, Past, Tap], list[Source]]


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
        kv_heads, dims = zip(*kv_sizes(config, len(blocks)), strict=True)
        cfg = ModelInfo(
            name=name,
            suite=suite,
            n_layers=len(blocks),
            n_heads=config.num_attention_heads,
            n_kv_heads=max(kv_heads),
            d_model=config.hidden_size,
            d_head=max(dims),
            d_vocab=config.vocab_size,
            n_ctx=longest_prompt(config),
            unit="query",
            state_size=sum(
                recurrent.state_size(mixer_of(x)) for x in blocks if not attention_of(x)
            ),
            kv_heads_by_layer=kv_heads if len(set(kv_heads)) > 1 else (),
            settings=identity_of(network),
        )
        # transformers hands over queries and keys after any rotation.
        rotary = getattr(config, "rope_parameters", None) is not None
        self._inputs = ("hook_rot_q", "hook_rot_k") if rotary else ("hook_q", "hook_k")
        spans = vetting.configured_spans(config, list(blocks))
        super().__init__(network, cfg, [Geometry(local=span) for span in spans], [], tokenizer)
        self._blocks, self._wiring = tuple(blocks), Wiring()
        self._layers = [
            Layer.of(block, replace(cfg, n_kv_heads=count, d_head=dim), rotary)
            for block, count, dim in zip(blocks, kv_heads, dims, strict=True)
        ]
        self._layer_of = {x.mixer: i for i, x in enumerate(self._layers) if x.attends}
        self.declare(self._sites())
        for module in {type(x.mixer): x.mixer for x in self._layers if not x.attends}.values():
            vetting.require_our_state(network, module, self.has_weights)
        if self.has_weights:
            try:
                self._try_out()
            except (RuntimeError, TypeError, AttributeError, KeyError, IndexError) as error:
                cause = f"it fails with our attention ({error!r:.120})"
                raise vetting.unsupported(network, cause) from error
        cached = (
            0 if i in self.cfg.keys_from else 2 * kv_heads[i] * dims[i] * layer.kept_per_token
            for i, layer in enumerate(self.geometry)
        )
        self.cfg = replace(self.cfg, sums_plainly=self._wiring.sums, cache_by_layer=tuple(cached))
        if self.heads.recurrent:
            self.cfg = replace(self.cfg, additive=False)

    def _try_out(self) -> None:
        """Learn how it is wired, or raise unless we compute it exactly."""
        spans, keys_from = vetting.vetted_reads(self.network, self._blocks, self.cfg.n_ctx)
        self.geometry = tuple(Geometry(local=span) for span in spans)
        self.cfg = replace(self.cfg, keys_from=keys_from)
        self._check_parity()
        self._wiring = probe(self._run_two_tokens, self.site_axes, self._blocks)
        self.whole_passes = not self._wiring.grows
        self.declare(self._sites())
        self.adds_up = parts_add_up(self)
        self.cfg = replace(self.cfg, additive=self.adds_up, adds_attention=self._wiring.adds)
        norm, like = final_norm(self.network), input_like(self._blocks[-1], self.dtype)
        if norm is not None and centres(norm.forward, like.new_zeros(self.cfg.d_model)):
            self.cfg = replace(self.cfg, normalization_type="LN")

    def _sites(self) -> dict[str, Axes | None]:
        sites = ["hook_embed"] + ["hook_pos_embed"] * (position_embedding(self.network) is not None)
        for number, layer in enumerate(self._layers):
            inputs = [*self._inputs, "hook_v"][: 1 if number in self.cfg.keys_from else None]
            attention = [*layer.unrotated, *inputs, *RAW_SITES]
            attention += ["hook_output_gate"] * (layer.gated is not None) + ["hook_z"]
            attention += [RESULT] * (self._wiring.projects and self._wiring.adds)
            mixer = [f"attn.{name}" for name in attention] if layer.attends else [recurrent.SITE]
            names = ["hook_resid_pre", *mixer, "hook_attn_out"]
            names += ["hook_resid_mid"] * self._wiring.sequential
            names += ["hook_mlp_out"] * (layer.mlp is not None)
            sites += in_block(number, [*names, "hook_resid_post"])
        sites += FINAL_SITES if final_norm(self.network) else FINAL_SITES[1:]
        return {x: recurrent.AXES if x.endswith(recurrent.SITE) else None for x in sites}

    def _run_two_tokens(self, tap: Tap) -> Tensor:
        """Of two prompts, since one would broadcast against any number of rows."""
        tokens = torch.tensor([[0, 1], [1, 0]], device=self.device)
        return self.compute(tokens, Past(remember=False), tap, 2)

    def weight(self, scope: str, name: str) -> Tensor | None:
        if not scope:
            ends = self.network.get_input_embeddings(), self.network.get_output_embeddings()
            found = vocabulary_weight(*ends, name)
            scaled = found is not None and name != "W_E" and self._logit_scale != 1
            return found * self._logit_scale if found is not None and scaled else found
        if not scope.endswith(".attn") or (name in ("W_O", "b_O") and not self._wiring.projects):
            return None
        if not (layer := self._layers[layer_of(scope)]).attends:
            return None
        with evaluating(layer.block):
            like = input_like(layer.block, self.dtype)
            return attention_weight(layer.mixer, name, layer.cfg, like)

    def final_norm(self) -> Handler:
        norm = final_norm(self.network)
        return super().final_norm() if norm is None else norm.forward

    def position_scheme(self, length: int) -> Hashable:
        return rope_table(self.network.config, length)

    def compute(
        self, tokens: Tensor, past: Past, tap: Tap, keep: int, memories: Sequence[Memory] = ()
    ) -> Tensor:
        """With ``memories``, those say what each layer's queries read."""
        positions, scheme = past.positions(tokens.shape[1]), self.scheme
        cuts, owners = torch.tensor(past.cuts), self.cfg.keys_from
        shared: dict[int, Source] = {}

        def attention(module: nn.Module, *tensors: Tensor, **options: Any) -> Tensor:
            layer = self._layer_of[module]
            at = tap.at(f"blocks.{layer}.attn")
            geometry, (q, k, v) = self.geometry[layer], (x.transpose(1, 2) for x in tensors[:3])
            q = at(self._inputs[0], q)
            if layer not in owners:
                k, v = at(self._inputs[1], k), at("hook_v", v)
            if memories:
                sources = memories[layer](inputs.pop(), k, v, past, at)
            elif layer in owners:
                sources = [borrowed_source(shared[owners[layer]], q, len(tokens))]
            else:
                sources = [raw_source(past, layer, k, v, geometry)]
            if isinstance(scheme, Chunked) and geometry.stride and geometry.entries_from is None:
                pattern = partial(_pattern, q, sources[0], options)
                step = Step(layer, geometry, q, sources[0], past, cuts, pattern)
                sources = [scheme.applied(step, at.at("indexer"))]
            if layer in owners.values():
                shared[layer] = sources[0]
            z = vetting.attend_as(q, sources, options, at)
            z = z * at("hook_output_gate", gates.pop().sigmoid()) if gates else z
            return at("hook_z", z).contiguous()

        with (
            hooks_must_fire([self.network]),
            cache_withheld(self.network),
            vetting.using(self.network, attention),
            rotating_for(self.network, max(past.length, int(positions[-1]) + 1)),
            tapped(self.network, self._layers, past, tap, len(tokens)) as gates,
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
