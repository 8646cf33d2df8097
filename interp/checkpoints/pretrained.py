"""Reading a Hugging Face checkpoint, from a folder or the hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
from safetensors import SafetensorError
from torch import nn
from transformers import (
    CONFIG_MAPPING,
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    __version__,
)
from transformers.quantizers import AutoHfQuantizer
from transformers.utils.logging import set_tqdm_hook

from interp.checkpoints.contents import (
    WIDENED,
    has_adapter,
    quantisation_name,
    require_used,
    unreadable,
)
from interp.checkpoints.download import download, is_large_download
from interp.checkpoints.hub import cached_file, snapshot
from interp.checkpoints.locate import has_tokenizer, revision_of
from interp.checkpoints.placement import SHARE_FOR_WORK, SPREADING
from interp.checkpoints.shards import has_weights, index_tensors
from interp.checkpoints.weights import CONFIG
from interp.common.advice import spelled
from interp.common.devices import free_disk, free_memory, gpus, require_type
from interp.common.files import PathLike, read_json
from interp.errors import InterpError, brief, format_bytes

Network = TypeVar("Network", bound=nn.Module)

_WIDENED_UP_TO = 1_000_000_000


def load_pretrained(
    source: Path | str,
    device: torch.device,
    dtype: torch.dtype | None,
    device_map: str | dict[str, Any] | None = None,
    offload: PathLike | None = None,
    estimate: bool = False,
) -> PreTrainedModel:
    """The model, through transformers. One too large is refused before its weights are fetched,
    or, for an ``estimate``, left on the meta device, as is a large one that is still to fetch."""
    config = read_config(source)
    shell = meta_network(source, config, device, dtype)
    dtype, scaled = shell.dtype, _widen_on_load(source, config, device)
    room = _room(device, device_map is not None, offload)
    sizes = _weight_bytes(shell, config)
    limits, vars(shell)["planned_free"] = _plan(shell, sizes, device, device_map)
    if (needed := sum(sizes.values())) > room and not estimate:
        advice = (
            f"use {spelled('device', 'auto')} for all GPUs, {spelled('offload')} for disk, or a "
            "larger machine"
        )
        raise too_large(source, shell, needed, f"as {type_name(dtype)}", room, advice)
    if estimate and (needed > room or is_large_download(source)):
        return shell
    with reading(source):
        if has_weights(folder := download(source)):
            index_tensors(folder)
        loaded: Any = _auto_class(config).from_pretrained(
            source,
            revision=revision_of(source),
            config=config,
            dtype=dtype,
            device_map=device_map or device,
            max_memory=limits,
            offload_folder=None if offload is None else str(Path(offload).expanduser()),
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
            # We apply an adapter ourselves, and transformers finds none in there.
            **({"adapter_kwargs": {"subfolder": "no-adapter"}} if has_adapter(source) else {}),
        )
    model, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise InterpError(f"{source} lacks {len(missing)} of its weights, such as {missing[0]}")
    require_used(source, report["unexpected_keys"])
    if scaled:
        # transformers leaves the unscaled weights of such a checkpoint as stored, and then fails.
        # A table that is still FP8 is widened by the row.
        for name, parameter in model.named_parameters():
            if parameter.itemsize > 1:
                parameter.data = parameter.to(parameter_type(model, name, dtype))
    return model


def _auto_class(config: PreTrainedConfig) -> Any:
    is_multimodal = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if is_multimodal and type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        return AutoModelForImageTextToText
    return AutoModelForCausalLM


def _weight_bytes(shell: nn.Module, config: PreTrainedConfig) -> dict[str, int]:
    """Once they are loaded. The tables that an FP8 checkpoint lists stay FP8."""
    tables = (getattr(config, "quantization_config", None) or {}).get("modules_to_convert") or ()
    stay = tuple(f"{name}.weight" for name in tables)
    weights = shell.named_parameters()
    return {name: x.numel() if name.endswith(stay) else x.nbytes for name, x in weights}


def _plan(
    shell: Any, sizes: dict[str, int], device: torch.device, device_map: object
) -> tuple[dict[int | str, int] | None, int | None]:
    """What transformers may fill of each device, and about what the fullest then has free.

    Left to itself, it fills a GPU to the brim.
    """
    if device_map is None:
        return None, free_memory(device) - sum(sizes.values())
    if not (isinstance(device_map, str) and device_map in SPREADING and gpus()):
        return None, None
    free = {gpu: free_memory(gpu) for gpu in gpus()}
    limits: dict[int | str, int] = {
        gpu.index: int((1 - SHARE_FOR_WORK) * room) for gpu, room in free.items()
    }
    # Such a table stays on the host if no GPU can hold it.
    movable = tuple(getattr(shell, "_no_placement_params", None) or ())
    placed = sum(n for x, n in sizes.items() if n < max(limits.values()) or not x.endswith(movable))
    fullness = min(placed / sum(free.values()), 1 - SHARE_FOR_WORK)
    limits["cpu"] = free_memory(torch.device("cpu"))
    return limits, int((1 - fullness) * min(free.values()))


def meta_network(
    source: Path | str, config: PreTrainedConfig, device: torch.device, dtype: torch.dtype | None
) -> PreTrainedModel:
    """The network without weights, in ``dtype`` or else in the type that suits it on ``device``."""
    with reading(source), torch.device("meta"):
        shell = _auto_class(config).from_config(deepcopy(config), trust_remote_code=False)
    return typed(shell, config.dtype, device, dtype)


def typed(shell: Network, own: object, device: torch.device, dtype: torch.dtype | None) -> Network:
    """``own`` is the type that its configuration names."""
    # BF16 rounding on a CPU changes with the batch, which blurs small paired effects.
    if dtype is None and device.type == "cpu" and _size(shell) <= _WIDENED_UP_TO:
        dtype = torch.float32
    dtype = dtype or (own if isinstance(own, torch.dtype) else torch.bfloat16)
    cast(PreTrainedConfig, shell.config).dtype = dtype
    return nn.Module.to(shell, dtype)


def _size(network: nn.Module) -> int:
    return sum(weight.numel() for weight in network.parameters())


def parameter_type(network: PreTrainedModel, name: str, dtype: torch.dtype) -> torch.dtype:
    """``dtype``, except for the parameters that the architecture keeps in FP32."""
    precise = set(network._keep_in_fp32_modules_strict or ())
    return torch.float32 if precise & {*name.split(".")} else dtype


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def too_large(
    source: Path | str, shell: nn.Module, needed: int, how: str, free: int, advice: str
) -> InterpError:
    return InterpError(
        f"{source} has {_size(shell) / 1e9:,.1f} billion parameters and needs "
        f"{format_bytes(needed)} {how}, but {format_bytes(free)} is free: {advice}"
    )


def load_tokenizer(source: Path | str) -> Any:
    if isinstance(source, Path) and not has_tokenizer(source):
        return None
    # transformers reads config.json here too, and warns of errors in a V4.1, which only we know.
    settings = read_json(path) if (path := cached_file(source, CONFIG)) else {}
    is_v41 = str(settings.get("model_type")).startswith("deepseek_v41")
    config = PreTrainedConfig() if is_v41 else None
    with reading(source, "a tokenizer"):
        return AutoTokenizer.from_pretrained(
            source, config=config, revision=revision_of(source), trust_remote_code=False
        )


def read_settings(source: Path | str) -> dict[str, Any]:
    """The configuration as it is written, which transformers need not know."""
    settings = read_json(snapshot(source) / CONFIG)
    text = settings.get("text_config") or settings
    sparse = text.get("sparse_attention_config") if isinstance(text, dict) else None
    if isinstance(sparse, dict) and sparse.get("sparse_init_block"):
        raise InterpError(
            f"{source} always keeps its first blocks (sparse_init_block), which transformers "
            f"ignores: serve it, and give its URL as {spelled('model')} to measure or audit"
        )
    return settings


def read_config(source: Path | str) -> PreTrainedConfig:
    kind = read_settings(source).get("model_type")
    if isinstance(kind, str) and kind not in CONFIG_MAPPING:
        raise InterpError(
            f"{source} is a {kind!r} model, which transformers {__version__} does not know, and no "
            f"remote code runs here: serve it, and give its URL as {spelled('model')} to measure "
            "or audit"
        )
    with reading(source):
        config = AutoConfig.from_pretrained(
            source, revision=revision_of(source), trust_remote_code=False
        )
    return config


def _widen_on_load(source: Path | str, config: PreTrainedConfig, device: torch.device) -> bool:
    """Have FP8 and FP4 weights multiplied by their scales as they load. Says if there are any.

    On a GPU, transformers would otherwise fetch fused kernels from the hub and run them. Any other
    quantisation is refused unless transformers can read it on this machine.
    """
    if (name := quantisation_name(source, config.to_dict())) is None:
        return False
    owner = config if hasattr(config, "quantization_config") else config.get_text_config()
    if name in WIDENED:
        require_type(device, torch.float8_e4m3fn, f"{source}, which is quantised by {name},")
        owner.quantization_config = {**owner.quantization_config, "dequantize": True}
        return True
    try:
        quantiser = AutoHfQuantizer.from_config(owner.quantization_config, pre_quantized=True)
        quantiser.validate_environment(device_map={"": device}, weights_only=True)
    except ImportError as error:
        raise unreadable(source, name, f"whose library is missing ({brief(error)})") from error
    except (AttributeError, ValueError, TypeError, RuntimeError) as error:
        raise unreadable(source, name) from error
    if " with " in name:
        raise unreadable(source, name)
    return False


def _room(device: torch.device, spread: bool, offload: PathLike | None) -> int:
    room = sum(map(free_memory, [torch.device("cpu"), *gpus()] if spread else [device]))
    return room if offload is None else room + free_disk(Path(offload))


@contextmanager
def reading(source: Path | str, what: str = "a causal language model") -> Iterator[None]:
    """Turn a failure into one line, and show transformers' progress bars only for long work."""
    theirs = set_tqdm_hook(
        lambda bar, arguments, options: bar(*arguments, **options | {"delay": 2})
    )
    try:
        yield
    except (InterpError, MemoryError):
        raise
    except SafetensorError as error:
        raise InterpError(
            f"the weights of {source} are truncated or damaged ({error}): fetch them again"
        ) from error
    except Exception as error:  # Each architecture checks its configuration in its own way.
        raise InterpError(f"cannot load {source} as {what}: {brief(error)}") from error
    finally:
        set_tqdm_hook(theirs)
