"""A retrofit on disk: its new weights alone, and the name of its base model."""

from pathlib import Path
from typing import Any

import torch

from interp.checkpoints.contents import has_adapter
from interp.checkpoints.locate import locate
from interp.checkpoints.pretrained import load_pretrained, load_tokenizer, read_config
from interp.checkpoints.tuned import language_model
from interp.checkpoints.weights import CONFIG, WEIGHTS, assign_weights, read_tensors, write_tensors
from interp.common.files import read_versioned, write_versioned
from interp.errors import InterpError
from interp.models.retrofit.config import FORMAT, FORMAT_VERSION, RetrofitConfig
from interp.models.retrofit.network import Retrofit


def new_retrofit(
    config: RetrofitConfig, device: torch.device, dtype: torch.dtype | None = None
) -> tuple[Retrofit, Any]:
    """The base model with untrained gates, and its tokenizer."""
    source = locate(config.retrofit)
    if has_adapter(source):
        raise InterpError(f"{config.retrofit} has an adapter: to retrofit it, merge that first")
    kinds = getattr(read_config(source).get_text_config(), "layer_types", None) or ()
    if any(kind != "full_attention" for kind in kinds):  # Before any download.
        raise config.unfit_base()
    base = language_model(load_pretrained(source, device, dtype).eval().requires_grad_(False))
    return Retrofit(config, base), load_tokenizer(source)


def save_retrofit(network: Retrofit, folder: Path) -> None:
    write_versioned(folder / CONFIG, FORMAT, FORMAT_VERSION, network.config.model_dump(mode="json"))
    write_tensors(folder / WEIGHTS, network.added.state_dict())


def load_retrofit(
    folder: Path, device: torch.device, dtype: torch.dtype | None
) -> tuple[Retrofit, Any]:
    path = folder / CONFIG
    config = RetrofitConfig.parse(read_versioned(path, FORMAT, FORMAT_VERSION), path)
    tensors = {name: x.to(device) for name, x in read_tensors(folder / WEIGHTS).items()}
    network, tokenizer = new_retrofit(config, device, dtype)
    found = network.added.base_mark
    assign_weights(network.added, tensors, folder / WEIGHTS)
    # Loose enough for the same weights in another precision.
    if not torch.allclose(found, network.added.base_mark, rtol=0.02, atol=1e-4):
        raise InterpError(
            f"{folder} was trained on other weights than {config.retrofit} has now: "
            f"name the right base model in {path}"
        )
    return network, tokenizer
