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
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers.utils.logging import set_tqdm_hook

from interp.checkpoints.download import download
from interp.checkpoints.grids import refuse_unknown_grid
from interp.checkpoints.locate import choices, has_tokenizer
from interp.checkpoints.shards import has_weights, index_tensors
from interp.common.devices import free_disk, free_memory, gpus
from interp.common.files import PathLike
from interp.errors import InterpError, format_bytes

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
    or, for an ``estimate``, left on the meta device."""
    config = read_config(source)
    shell = meta_network(source, config, device, dtype)
    dtype, scaled = shell.dtype, _widen_on_load(config)
    room = _room(device, device_map is not None, offload)
    if (needed := shell.num_parameters() * dtype.itemsize) > room:
        if estimate:
            return shell
        advice = "use --device auto for all GPUs, --offload DIR for disk, or a larger machine"
        raise too_large(source, shell, needed, f"as {type_name(dtype)}", room, advice)
    with reading(source):
        if has_weights(folder := download(source)):
            index_tensors(folder)
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            source,
            config=config,
            dtype=dtype,
            device_map=device_map or device,
            offload_folder=None if offload is None else str(Path(offload).expanduser()),
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    model, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise InterpError(f"{source} lacks {len(missing)} of its weights, such as {missing[0]}")
    if scaled:
        # transformers leaves the unscaled weights of such a checkpoint as stored, and then fails.
        for name, parameter in model.named_parameters():
            parameter.data = parameter.to(parameter_type(model, name, dtype))
    return model


def meta_network(
    source: Path | str, config: PreTrainedConfig, device: torch.device, dtype: torch.dtype | None
) -> PreTrainedModel:
    """The network without weights, in ``dtype`` or else in the type that suits it on ``device``."""
    with reading(source), torch.device("meta"):
        shell = AutoModelForCausalLM.from_config(deepcopy(config), trust_remote_code=False)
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
    with reading(source, "a tokenizer"):
        return AutoTokenizer.from_pretrained(source, trust_remote_code=False)


def read_settings(source: Path | str) -> dict[str, Any]:
    """The configuration as it is written, which transformers need not know."""
    try:
        settings, _ = PreTrainedConfig.get_config_dict(str(source))
    except OSError as error:
        raise InterpError(
            f"no folder {source!r}, and the Hugging Face hub did not supply it: {choices(source)}"
        ) from error
    refuse_unknown_grid(settings.get("model_type"), source)
    return settings


def read_config(source: Path | str) -> PreTrainedConfig:
    read_settings(source)
    with reading(source):
        config = AutoConfig.from_pretrained(source, trust_remote_code=False)
    return config


def _widen_on_load(config: PreTrainedConfig) -> bool:
    """Have FP8 and FP4 weights multiplied by their scales as they load. Says if there are any.

    On a GPU, transformers would otherwise fetch fused kernels from the hub and run them.
    """
    quantisation = getattr(config, "quantization_config", None) or {}
    if scaled := quantisation.get("quant_method") == "fp8":
        config.quantization_config = {**quantisation, "dequantize": True}
    return bool(scaled)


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
    except InterpError:
        raise
    except SafetensorError as error:
        raise InterpError(
            f"the weights of {source} are truncated or damaged ({error}): fetch them again"
        ) from error
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InterpError(f"cannot load {source} as {what}: {cause}") from error
    finally:
        set_tqdm_hook(theirs)
