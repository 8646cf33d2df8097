"""Reading a Hugging Face checkpoint, from a folder or the hub."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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

from interp.checkpoints.locate import choices, has_tokenizer
from interp.devices import TooLarge, free_memory
from interp.errors import InterpError, format_bytes
from interp.files import PathLike

_WIDENED_UP_TO = 1_000_000_000


def load_pretrained(
    source: Path | str,
    device: torch.device,
    dtype: torch.dtype | None,
    device_map: str | dict[str, Any] | None,
    offload: PathLike | None,
) -> tuple[PreTrainedModel, Any]:
    """The model, and any tokenizer. A model too large is refused before its weights are fetched."""
    config = _read_config(source)
    scaled = _widen_on_load(config)
    with _reading(source):
        with torch.device("meta"):
            shell = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
        size = shell.num_parameters()
        # BF16 rounding on a CPU changes with the batch, which blurs small paired effects.
        widen = device.type == "cpu" and size <= _WIDENED_UP_TO
        own = config.dtype if isinstance(config.dtype, torch.dtype) else torch.bfloat16
        dtype = dtype or (torch.float32 if widen else own)
        _require_room(
            source, nn.Module.to(shell, dtype), dtype, device, device_map is not None, offload
        )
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
        _cast(model, dtype)
    return model, load_tokenizer(source)


def load_tokenizer(source: Path | str) -> Any:
    if isinstance(source, Path) and not has_tokenizer(source):
        return None
    with _reading(source, "a tokenizer"):
        return AutoTokenizer.from_pretrained(source, trust_remote_code=False)


def _read_config(source: Path | str) -> PreTrainedConfig:
    try:
        settings, _ = PreTrainedConfig.get_config_dict(str(source))
    except OSError as error:
        raise InterpError(
            f"no folder {source!r}, and the Hugging Face hub did not supply it: {choices(source)}"
        ) from error
    if settings.get("model_type") == "deepseek_v41":
        raise InterpError(
            f"{source} is a DeepSeek-V4.1 checkpoint. Its logits need the Engram n-gram lookups, "
            "which are not implemented here, so they would be wrong: run it in a server such as "
            "vLLM and give its URL as --model to measure or audit, or study the attention in "
            "v41-mini"
        )
    with _reading(source):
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


def _cast(model: PreTrainedModel, dtype: torch.dtype) -> None:
    """transformers leaves the unscaled weights of such a checkpoint as stored, and then fails."""
    precise = set(model._keep_in_fp32_modules_strict or ())
    for name, parameter in model.named_parameters():
        parameter.data = parameter.to(torch.float32 if precise & {*name.split(".")} else dtype)


def _require_room(
    source: Path | str,
    shell: PreTrainedModel,
    dtype: torch.dtype,
    device: torch.device,
    spread: bool,
    offload: PathLike | None,
) -> None:
    gpus = [torch.device("cuda", i) for i in range(torch.cuda.device_count())]
    room = sum(map(free_memory, [torch.device("cpu"), *gpus] if spread else [device]))
    if offload is not None:
        folder = Path(offload).expanduser().absolute()
        room += shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
    parameters = shell.num_parameters()
    if (needed := parameters * dtype.itemsize) > room:
        error = TooLarge(
            f"{source} has {parameters / 1e9:,.1f} billion parameters and needs "
            f"{format_bytes(needed)} as {str(dtype).removeprefix('torch.')}, but "
            f"{format_bytes(room)} is free: use --device auto for all GPUs, --offload DIR for "
            "disk, or a larger machine"
        )
        error.shell = shell
        raise error


@contextmanager
def _reading(source: Path | str, what: str = "a causal language model") -> Iterator[None]:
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
