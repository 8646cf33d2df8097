"""Slot preferences from the gate biases alone, read by byte range. This imports no torch."""

import hashlib
import re
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import entr, softmax

from interp.checkpoints.locate import DEFAULT, is_replication, locate
from interp.checkpoints.ranges import Checkpoint
from interp.common.advice import either
from interp.common.options import takes
from interp.errors import InterpError
from interp.experiments.gates.options import GateBiasOptions
from interp.experiments.gates.result import WEIGHTS_ONLY, Gates, GateSpec, channel_rows
from interp.models.lab.config import FORMAT, AttentionConfig, LabConfig
from interp.models.lab.kvc import is_kvc, kvc_config
from interp.models.pooling import Pooling
from interp.models.retrofit.config import FORMAT as RETROFIT_FORMAT
from interp.models.retrofit.config import RetrofitConfig
from interp.options.command_line import command_line
from interp.results.manifest import Identity, Manifest
from interp.runner.environment import library_versions
from interp.stats.resampling import Array

_LAYER = r"(?:model\.)?layers\.(\d+)\.(?:(?:self_)?attn\.)?"
_DEEPSEEK = re.compile(_LAYER + r"(.*compressor.*)\.(?:ape|position_bias)")
_GLM = re.compile(r"(?:.*language_model\.)?" + _LAYER + r"indexer\.index_kpool_compress_ape")
_LAB = re.compile(_LAYER + r"(?:compress_([kv])\.gate_bias|compressor\.z_([kv])\w+\.bias)")


@takes(GateBiasOptions)
def read_gate_biases(options: GateBiasOptions) -> Gates:
    """Each gate as it would be with no content, from a few kilobytes of any checkpoint."""
    model, progress = options.model, options.progress
    name, source = str(model or DEFAULT), locate(model, options.revision)
    checkpoint: Any
    if is_replication(source):
        from interp.models.lab.replication import Replication

        checkpoint = Replication(source)
    else:
        checkpoint = Checkpoint(source)
    config = checkpoint.config()
    kind = str(config.get("model_type"))
    released = (("deepseek_v4", _DEEPSEEK, _deepseek), ("glm5_next", _GLM, _glm))
    pattern, read = next((x[1:] for x in released if kind.startswith(x[0])), (_LAB, None))
    tensors = checkpoint.read(lambda tensor: bool(pattern.fullmatch(tensor)), progress)
    if not tensors:
        raise InterpError(
            f"{name} has no gate biases (full attention, mean pooling, or a symmetric gate like "
            "V4.1's): any slot preference shows only on activations, "
            f"{either('without --weights-only', 'in analyse_gates')}"
        )
    biases: dict[GateSpec, Array] = {}
    matches = [match for tensor in tensors if (match := pattern.fullmatch(tensor))]
    read = read or partial(_lab, layers=1 + max(int(m[1]) for m in matches))
    for match in matches:
        biases |= read(match, tensors[match[0]], config)
    specs = sorted(biases, key=lambda spec: (spec.layer, spec.head, spec.branch))
    gates = ((spec, softmax(biases[spec], axis=0)) for spec in specs)
    tables = [channel_rows(s, 0, 1, np.exp(entr(gate).sum(axis=0)), gate) for s, gate in gates]
    digest = hashlib.sha256(b"".join(biases[spec].tobytes() for spec in specs)).hexdigest()
    identity = Identity(
        experiment=Gates.experiment,
        model={"biases": digest},
        task={"name": WEIGHTS_ONLY, "modulus": min(spec.stride for spec in specs)},
        conditions=tuple(spec.name for spec in specs),
        settings={"gates": [spec.model_dump() for spec in specs]},
        shard_size=1,
        layout=Gates.layout,
    )
    manifest = Manifest(
        identity=identity,
        examples=1,
        model_name=name,
        environment=library_versions(),
        command=command_line(options),
    )
    result = Gates(manifest, pd.concat(tables, ignore_index=True))
    if options.folder is not None:
        result.save(options.folder)
    return result


def _deepseek(match: re.Match[str], ape: Array, config: dict[str, Any]) -> dict[GateSpec, Array]:
    """``ape`` has a row for each phase. With overlap it is twice as wide, the older block first."""
    indexer, rate = "indexer" in match[2], len(ape)
    width = config.get("index_head_dim", 128) if indexer else config.get("head_dim", 512)
    by_slot = np.concatenate(np.split(ape, max(1, ape.shape[1] // width), axis=1))
    shape = {"window": len(by_slot), "stride": rate}
    spec = GateSpec(layer=int(match[1]), head=0, branch="indexer" if indexer else "tied", **shape)
    return {spec: by_slot}


def _glm(match: re.Match[str], ape: Array, config: dict[str, Any]) -> dict[GateSpec, Array]:
    """A draft layer follows the model's own."""
    layer, shape = int(match[1]), {"window": len(ape), "stride": len(ape)}
    if layer >= config.get("text_config", config).get("num_hidden_layers", layer + 1):
        return {}
    return {GateSpec(layer=layer, head=0, branch="indexer", **shape): ape}


def _lab(
    match: re.Match[str], bias: Array, config: dict[str, Any], layers: int
) -> dict[GateSpec, Array]:
    number, settings = int(match[1]), {k: v for k, v in config.items() if "format" not in k}
    layer: Pooling
    if config.get("format") == RETROFIT_FORMAT:
        layer = RetrofitConfig.parse(settings, "config.json").attention
        layer, kv_heads = layer.in_layer(number, layers), bias.shape[1]
    elif is_kvc(config) or config.get("format") == FORMAT:
        parse = kvc_config if is_kvc(config) else LabConfig.parse
        model = parse(settings, "config.json")
        layer, kv_heads = model.layers[number], model.n_kv_heads
    else:
        raise InterpError("config.json is not that of a lab, Qwen3-KVC or DeepSeek-V4 model")
    tied = isinstance(layer, AttentionConfig) and layer.tied
    branch: Any = "tied" if tied else {"k": "keys", "v": "values"}[match[2] or match[3]]
    heads, firsts = bias.reshape(layer.window, kv_heads, -1), layer.first_slots(kv_heads)
    return {
        GateSpec(
            layer=number,
            head=head,
            branch=branch,
            window=layer.window,
            stride=layer.stride,
            offset=(layer.offset + max(firsts) - first) % layer.stride,
        ): heads[:, head]
        for head, first in enumerate(firsts)
    }
