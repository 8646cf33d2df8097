"""The 0.6B replication's checkpoints, which are Qwen3-KVC under other names."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor

from interp.checkpoints.download import download_file
from interp.checkpoints.locate import REPLICATION, at_revision, has_tokenizer, revision_of
from interp.checkpoints.pickled import Fields, read_pickled
from interp.errors import InterpError
from interp.stats.resampling import Array

_TOKENIZER, _VOCABULARY = "Qwen/Qwen3-0.6B", 151_936
_POOLING = {"C0": "adaptive_softmax", "C1": "mean"}
# By its name under `self_attn.`: Qwen3-KVC's name, and the tensor in that one's shape.
_TENSORS: dict[str, tuple[str, Callable[[Tensor], Tensor]]] = {
    theirs.format(branch[0]): (f"compressor.{kvc.format(branch)}", reshape)
    for branch in ("key", "value")
    for theirs, kvc, reshape in (
        ("c_{}.weight", "c_{}.weight_bank", lambda x: x.t()[None].contiguous()),
        ("z_{}", "z_{}.weight_bank", lambda x: x[..., None]),
        ("b_{}", "z_{}.bias", lambda x: x[..., None]),
    )
}


class Replication:
    """One of its files, from the disk or the hub."""

    def __init__(self, source: Path | str) -> None:
        if isinstance(source, str):
            repository = at_revision(REPLICATION, revision_of(source))
            source = download_file(repository, source.removeprefix(f"{REPLICATION}/"))
        self.path, saved = source, read_pickled(source)
        fields, state = (
            saved.get(x) if isinstance(saved, dict) else None for x in ("config", "model")
        )
        tensors = isinstance(state, dict) and all(isinstance(x, Tensor) for x in state.values())
        if not (isinstance(fields, Fields) and state and tensors):
            raise InterpError(
                f"{source} is not a checkpoint of {REPLICATION}, which holds `model` and `config`. "
                "No other pickle is read: give a folder with safetensors"
            )
        self._fields, self.tensors = vars(fields), {}
        for name, tensor in state.items():
            scope, attention, part = str(name).partition("self_attn.")
            part, reshape = _TENSORS.get(part, (part, lambda x: x))
            self.tensors[scope + attention + part] = reshape(tensor.detach())

    def config(self) -> dict[str, Any]:
        """As Qwen3-KVC would write it."""
        fields = self._fields
        config = fields | {"model_type": "qwen3_kvc", "rope_dims": fields.get("head_dim", 128)}
        if (layout := fields.get("layout_kind", "fixed")) == "full":
            return config | {"local_attention_mode": "full"}
        if layout != "fixed" or fields.get("variant") not in list(_POOLING):
            raise InterpError(
                f"{self.path} has variant {fields.get('variant')!r} and layout {layout!r}: we "
                "compute C0 and C1 on a fixed layout, and full attention, but no other terms"
            )
        for name in ("window_size", "stride", "local_window"):
            if not isinstance(fields.get(name), int) or not 0 < fields[name] <= 4096:
                raise InterpError(f"{self.path}: {name} is {fields.get(name)!r}, not in 1-4096")
        return config | {
            "local_attention_mode": "fixed_swa",
            "swa_window_size": fields["local_window"],
            "compression_window": fields["window_size"],
            "compression_stride": fields["stride"],
            "compression_pooling": _POOLING[fields["variant"]],
            "c_group_ids": [0] * fields["window_size"],
            "z_group_ids": list(range(fields["window_size"])),
            "z_bias": fields["variant"] == "C0",
        }

    def read(self, wanted: Callable[[str], bool], progress: bool) -> dict[str, Array]:
        return {name: x.double().numpy() for name, x in self.tensors.items() if wanted(name)}

    def tokenizer(self) -> Any:
        """One that lies beside the file, or else the one that the released models learned with."""
        beside = has_tokenizer(self.path.parent)
        if not beside and self._fields.get("vocab_size") != _VOCABULARY:
            return None
        from interp.checkpoints.pretrained import load_tokenizer

        if beside:
            return load_tokenizer(self.path.parent)
        try:
            return load_tokenizer(_TOKENIZER)
        except InterpError:
            warnings.warn(
                f"the hub did not supply {_TOKENIZER}'s tokenizer, so this model takes only token "
                f"ids: for text, put that tokenizer's files into {self.path.parent}",
                stacklevel=2,
            )
            return None
