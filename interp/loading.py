"""``interp.load`` and ``interp.wrap``."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, get_args, overload

import torch
from torch import nn

from interp.checkpoints.card import Card
from interp.checkpoints.contents import has_adapter, require_exact_cache, require_exact_cache_in
from interp.checkpoints.hub import fetched_file, refuse_gguf
from interp.checkpoints.locate import ARTIFACTS, DEFAULT, has_tokenizer, is_replication, locate
from interp.checkpoints.tuned import base_of, language_model, with_adapter
from interp.checkpoints.weights import CONFIG
from interp.common.advice import call_of
from interp.common.devices import require_type, resolve_device
from interp.common.files import PathLike, read_json
from interp.errors import InterpError
from interp.hooks.adapters.module import HookedModule
from interp.hooks.adapters.table import adapted, refusing_unknown, takes_no_peft
from interp.hooks.model.fusing import require_possible
from interp.hooks.model.hooked import HookedModel
from interp.models.deepseek.config import V41_FORMAT
from interp.models.lab import checkpoint
from interp.models.lab.config import FORMAT, Initialisation
from interp.models.lab.initialise import random_network, seeded
from interp.models.lab.kvc import is_kvc, kvc_config
from interp.models.lab.network import LabNetwork
from interp.models.retrofit.config import FORMAT as RETROFIT_FORMAT
from interp.options.shared import Kernels, Weights
from interp.options.values import ReplyFunction
from interp.tasks.tokenizer import HubTokenizer, Tokenizer, WordTokenizer

# Up to so many bytes, weights are hashed as they load, so that a result can give its command.
_QUICKLY_HASHED = 600_000_000


def load(
    model: PathLike | None = None,
    *,
    device: str | torch.device | None = None,
    dtype: torch.dtype | None = None,
    device_map: str | dict[str, Any] | None = None,
    offload: PathLike | None = None,
    weights: Weights = "auto",
    kernels: Kernels = "auto",
    revision: str | None = None,
    pooling: type[nn.Module] | None = None,
) -> HookedModel:
    """Load a model with its sites. No remote code runs.

    Args:
        model: A bundled model's name, a checkpoint folder or a Hugging Face id. By default, the
            bundled ``"default"``. A Qwen3-KVC configuration file gives random weights. Weights are
            safetensors, or else a ``.pt`` file of ``wsedoc/phase-sensitive-kv``. A PEFT adapter
            is applied, and of a multimodal model the language model is taken.
        device: By default CUDA if there is one, else the CPU. ``"auto"`` spreads a Hugging Face
            model over all GPUs and then the CPU.
        dtype: By default FP32, except for a Hugging Face model on an accelerator or of more than
            a billion parameters, which keeps its own. FP8 and FP4 weights are widened to it.
        device_map: Places a Hugging Face model's modules, as in transformers.
        offload: A folder for the weights of a Hugging Face model that do not fit in memory.
        weights: How a V4 or V4.1 keeps them: ``"widened"`` to ``dtype`` once; ``"packed"`` in
            memory as they are stored, and widened as they are used; or ``"streamed"`` from disk in
            each pass. ``"auto"`` takes the first of these that fits.
        kernels: A DeepSeek or a block selector on a CUDA GPU can use ``"fused"`` kernels for
            the steps that nothing watches. They are first compared with the ``"plain"`` ones.
            ``"auto"`` takes them if they agree, and ``model.cfg.kernels`` says which it took.
        revision: A branch, a tag or a commit of a Hugging Face id.
        pooling: The class of yours that the model was trained with, in the place of a gate.
    """
    opened = open_model(
        model, device, dtype, device_map, offload, weights, False, kernels, revision, pooling
    )
    if (dtype, device_map, pooling) == (None,) * 3 and opened.weight_bytes() <= _QUICKLY_HASHED:
        given = {"model": model, "device": device and str(device), "offload": offload}
        given |= {"weights": weights, "kernels": kernels, "revision": revision}
        chosen = {name: x for name, x in given.items() if x != "auto" or name == "device"}
        opened.loaded_as = chosen, opened.weights_digest()
    return opened.with_hook_points()


def open_model(
    model: PathLike | None,
    device: str | torch.device | None = None,
    dtype: torch.dtype | None = None,
    device_map: str | dict[str, Any] | None = None,
    offload: PathLike | None = None,
    weights: Weights = "auto",
    estimate: bool = False,
    kernels: Kernels = "auto",
    revision: str | None = None,
    pooling: type[nn.Module] | None = None,
) -> HookedModel:
    """As ``load``. For an ``estimate``, a model too large to load stays on the meta device."""
    if weights not in get_args(Weights):
        raise InterpError(f"weights {weights!r}: use one of {', '.join(get_args(Weights))}")
    source, where = locate(model, revision), resolve_device(device)
    require_type(where, dtype, "this dtype")
    local = source if isinstance(source, Path) else None
    require_possible(kernels, [where])
    name = str(source) if local is None else os.fspath(model or DEFAULT)
    card = None if local is None else Card.read(local)
    if card is not None and card.training is None:
        raise InterpError(f"{name} is still in training: run {call_of('train')} again, as before")

    is_file = is_replication(source) or (local is not None and local.is_file())
    is_bundled = local is not None and local.is_relative_to(ARTIFACTS)
    adapter = not (is_file or is_bundled) and has_adapter(source)
    base = base_of(source) if adapter else source
    network, tokenizer = _load_own_format(base, where, dtype, pooling)
    if pooling is not None and not isinstance(network, LabNetwork):
        raise InterpError(f"{name} was not trained with a class of yours: leave pooling out")
    if adapter and network is not None:
        raise takes_no_peft(name)
    if network is None:
        from interp.checkpoints.pretrained import load_pretrained, load_tokenizer, read_settings
        from interp.models.deepseek.checkpoint import is_deepseek, load_deepseek

        if device_map is None and (device == "auto" or offload is not None):
            device_map = "auto"
        placement = where, dtype, device_map, offload, estimate
        settings = read_settings(base)
        require_exact_cache_in(base)
        if is_deepseek(settings):
            if adapter:
                raise takes_no_peft(name)
            tokenizer = load_tokenizer(base)
            network = load_deepseek(base, tokenizer, weights, *placement)
        else:
            _require_widened(name, weights)
            network = load_pretrained(base, *placement)
            if adapter and "planned_free" not in vars(network):
                network = with_adapter(network, source)
            has_own = adapter and fetched_file(source, "tokenizer_config.json")
            tokenizer = load_tokenizer(source if has_own else base)
    elif device_map is not None or offload is not None:
        raise InterpError(f"{name} runs on one device: device_map and offload do not apply")
    else:
        _require_widened(name, weights)
    network.eval().requires_grad_(False)
    if card is not None:
        hooked = _hook(network, card.tokenizer or tokenizer, name, card.suite)
    else:
        untrained = is_file and not is_replication(source)
        hooked = _hook(network, tokenizer, f"{name} (random weights)" if untrained else name, {})
    if (storage := getattr(network, "storage", None)) is not None:
        hooked.checkpoint_digests[hooked.weights_digest()] = cache(storage.digest)
    if estimate and not hasattr(network, "hf_device_map"):
        hooked.device_if_unloaded = where
    return hooked.with_kernels(kernels)


def _require_widened(name: str, weights: Weights) -> None:
    if weights not in ("auto", "widened"):
        raise InterpError(
            f"only a DeepSeek-V4's or a released V4.1's weights can be {weights}, and {name} is "
            "neither: leave weights out"
        )


@overload
def wrap(
    model: nn.Module,
    tokenizer: Any = None,
    *,
    name: str | None = None,
    kernels: Kernels = "auto",
    stride: int | Sequence[int] | None = None,
    window: int | None = None,
    heads: int | None = None,
    kv_heads: int | None = None,
    sites: Mapping[str, str] | None = None,
) -> HookedModel: ...
@overload
def wrap(
    model: Callable[[list[int], int], Any], tokenizer: Any, *, name: str | None = None
) -> ReplyFunction: ...
def wrap(
    model: Any,
    tokenizer: Any = None,
    *,
    name: str | None = None,
    kernels: Kernels = "auto",
    stride: int | Sequence[int] | None = None,
    window: int | None = None,
    heads: int | None = None,
    kv_heads: int | None = None,
    sites: Mapping[str, str] | None = None,
) -> HookedModel | ReplyFunction:
    """Give sites to a model that is already in memory, or put a function in a server's place.

    The result runs the model's own weights where they are, and leaves the model as it found it.
    A Hugging Face causal language model needs nothing more. It may be compiled, multimodal or under
    PEFT. Any other module from tokens to logits needs its ``stride``.

    A function is called as ``reply(token_ids, max_new_tokens)``, and gives its greedy reply as
    token ids or text. It has no sites, so it is for measure, audit, filler and compare.

    Args:
        tokenizer: A transformers tokenizer, or a list of words. Without one, experiments use raw
            token ids. A function needs one, and takes a model's name or folder too.
        name: What results call it. By default, its own name.
        kernels: As for ``load``.
        stride: Tokens between two entries, or that for each layer, with 0 where none are pooled.
        window: Tokens pooled into an entry; by default the stride.
        heads: Query heads in a layer, if a site has them; ``kv_heads`` if those are fewer.
        sites: From our names to the module's, such as
            ``{"attn.hook_z": "layers.{layer}.attn.out.input"}``.
    """
    if isinstance(model, HookedModel):
        raise InterpError("this model is hooked already: use it as it is")
    if isinstance(tokenizer, list | tuple):
        tokenizer = WordTokenizer(tokenizer)
    if callable(model) and not isinstance(model, nn.Module):
        if (stride, window, heads, kv_heads, sites) != (None,) * 5 or kernels != "auto":
            raise InterpError(
                "a function takes only a tokenizer and a name: for sites, give an nn.Module"
            )
        return _reply_function(model, tokenizer, name)
    name = name or getattr(model, "name_or_path", "") or type(model).__name__
    if stride is not None and isinstance(model, nn.Module):
        words = (
            tokenizer if isinstance(tokenizer, WordTokenizer | None) else HubTokenizer(tokenizer)
        )
        hooked: HookedModel = HookedModule(
            model, words, name, stride, window, heads, kv_heads, sites or {}
        )
    elif (window, heads, kv_heads, sites) != (None,) * 4:
        raise InterpError(
            "window, heads, kv_heads and sites describe your own module: give its stride= too"
        )
    else:
        hooked = _hook(model, tokenizer, name, {})
    return hooked.with_kernels(kernels).with_hook_points()


def _reply_function(reply: Any, tokenizer: Any, name: str | None) -> ReplyFunction:
    inner = reply.func if isinstance(reply, partial) else reply
    name = str(name or getattr(inner, "__name__", type(inner).__name__))
    try:
        with suppress(ValueError):  # A compiled function may have no signature.
            inspect.signature(reply, follow_wrapped=False).bind([], 1)
    except TypeError as error:
        raise InterpError(f"{name} must take (token_ids, max_new_tokens): {error}") from None
    if hasattr(tokenizer, "all_special_ids"):
        tokenizer = HubTokenizer(tokenizer)
    if not isinstance(tokenizer, HubTokenizer | WordTokenizer | str | os.PathLike):
        raise InterpError(
            f"phases are counted in tokens, so {name} needs its tokenizer: one of transformers, "
            "its name or folder, or a list of words"
        )
    return ReplyFunction(reply, tokenizer, name)


def _hook(network: nn.Module, tokenizer: Any, name: str, suite: dict[str, Any]) -> HookedModel:
    words: Tokenizer | None = tokenizer
    require_exact_cache(network)
    if not isinstance(tokenizer, WordTokenizer | None):
        is_v41 = getattr(getattr(network, "spec", None), "model_type", None) == "deepseek_v41"
        words = HubTokenizer(tokenizer, marks_system=is_v41)
    with refusing_unknown(network):
        return adapted(language_model(network), words, name, suite)


def _load_own_format(
    source: Path | str, device: torch.device, dtype: torch.dtype | None, pooling: type | None
) -> tuple[nn.Module | None, Any]:
    """The network and any tokenizer, if they are in a format that transformers does not read."""
    if is_replication(source):
        from interp.models.lab.replication import Replication

        saved = Replication(source)
        trained = checkpoint.kvc_network(
            kvc_config(saved.config(), source), saved.tensors, saved.path
        )
        return trained.to(device, dtype), saved.tokenizer()
    if isinstance(source, str):
        return None, None
    if source.is_file():
        if not is_kvc(config := read_json(source)):
            raise InterpError(f"{source} is a file: give the checkpoint's folder, {source.parent}")
        with seeded(0):
            untrained = random_network(kvc_config(config, source), Initialisation())
        return untrained.to(device, dtype), None
    if not (source / CONFIG).is_file():
        refuse_gguf(source)
        raise InterpError(f"{source} is not a checkpoint folder: it has no {CONFIG}")
    config = read_json(source / CONFIG)
    network: nn.Module
    if config.get("format") == RETROFIT_FORMAT:
        from interp.models.retrofit.checkpoint import load_retrofit

        return load_retrofit(source, device, dtype)
    if config.get("format") == FORMAT:
        network = checkpoint.load_network(source, pooling)
    elif config.get("format") == V41_FORMAT:
        from interp.models.deepseek.build import load_v41

        network = load_v41(source)
    elif is_kvc(config):
        network = checkpoint.load_kvc(source)
    else:
        refuse_gguf(source)
        return None, None
    network.to(device, dtype)
    if not has_tokenizer(source):
        return network, None
    from interp.checkpoints.pretrained import load_tokenizer

    return network, load_tokenizer(source)
