"""Site names and their axes. ``docs/hooks.md`` says what each one holds."""

from collections.abc import Iterable

from interp.common.heads import Reads

Axes = tuple[str, ...]

RESULT = "hook_result"
FINAL_SITES = ("ln_final.hook_scale", "ln_final.hook_normalized")
# The weights with which a sublayer reads and writes several residual streams.
MIXING_SITES = ("hook_pre_mix", "hook_post_mix", "hook_comb", "hook_stream_gate")
# Whatever a part adds to the stream, and whatever a head makes from its own token alone.
OUTPUT_SITES = ("hook_z", "hook_mlp_out", "hook_ple_out", *MIXING_SITES)
QUERY_SITES = ("hook_q", "hook_rot_q", "hook_output_gate")

_STREAM = ("batch", "pos", "model")
_HEADS = ("batch", "pos", "head", "dim")
_KV_HEADS = ("batch", "pos", "kv_head", "dim")
_NEURONS = ("batch", "pos", "neuron")
_ENTRIES = ("batch", "entry", "kv_head", "dim")
_GATES = ("batch", "entry", "slot", "kv_head", "channel")

# By the last part of a site's name.
_AXES: dict[str, Axes] = {
    "hook_embed": _STREAM,
    "hook_pos_embed": _STREAM,
    RESULT: ("batch", "pos", "head", "model"),
    "hook_scale": ("batch", "pos", "scale"),
    "hook_normalized": _STREAM,
    "hook_resid_pre": _STREAM,
    "hook_resid_mid": _STREAM,
    "hook_resid_post": _STREAM,
    "hook_attn_out": _STREAM,
    "hook_mlp_out": _STREAM,
    "hook_pre": _NEURONS,
    "hook_pre_linear": _NEURONS,
    "hook_post": _NEURONS,
    "hook_q": _HEADS,
    "hook_rot_q": _HEADS,
    "hook_local_z": _HEADS,
    "hook_entry_z": _HEADS,
    "hook_output_gate": _HEADS,
    "hook_z": _HEADS,
    "hook_k": _KV_HEADS,
    "hook_rot_k": _KV_HEADS,
    "hook_v": _KV_HEADS,
    "hook_attn_scores": ("batch", "head", "pos", "key"),
    "hook_pattern": ("batch", "head", "pos", "key"),
    "hook_entry_scores": ("batch", "head", "pos", "entry"),
    "hook_entry_pattern": ("batch", "head", "pos", "entry"),
    "hook_entry_k": _ENTRIES,
    "hook_entry_v": _ENTRIES,
    "hook_gate_map": ("slot", "model", "kv_head", "channel"),
    "hook_gate_bias": ("slot", "kv_head", "channel"),
    "hook_payload_map": ("slot", "model", "kv_head", "dim"),
    "hook_payload_bias": ("slot", "kv_head", "dim"),
    "hook_halves": ("slot", "kv_head", "half"),
    "hook_gate_content": _GATES,
    "hook_gate_logits": _GATES,
    "hook_gate": _GATES,
    "hook_payload": ("batch", "entry", "slot", "kv_head", "dim"),
    "hook_pooled": _ENTRIES,
    "hook_sink_scores": ("batch", "head", "pos", "sink"),
    "hook_sink_pattern": ("batch", "head", "pos", "sink"),
    "hook_index_q": ("batch", "pos", "index_head", "dim"),
    "hook_index_k": _ENTRIES,
    "hook_index_weights": ("batch", "pos", "index_head"),
    "hook_index_scores": ("batch", "pos", "entry"),
    "hook_candidates": ("batch", "pos", "rank"),
    "hook_selection": ("batch", "pos", "rank"),
    "hook_pre_mix": ("batch", "pos", "stream"),
    "hook_post_mix": ("batch", "pos", "stream"),
    "hook_comb": ("batch", "pos", "stream", "stream"),
}


def standard_axes(site: str) -> Axes | None:
    return _AXES.get(site.rpartition(".")[2])


def standard_names() -> list[str]:
    return list(_AXES)


def in_block(layer: int, names: Iterable[str]) -> list[str]:
    return [f"blocks.{layer}.{name}" for name in names]


def z_site(layer: int, reads: Reads = "all") -> str:
    """The heads' outputs, or the part that they read from raw tokens or from entries."""
    part = {"all": "", "local": "local_", "compressed": "entry_"}[reads]
    return f"blocks.{layer}.attn.hook_{part}z"


def indexer_site(layer: int, name: str) -> str:
    return f"blocks.{layer}.attn.indexer.hook_{name}"


def input_site(layer: int) -> str:
    return f"blocks.{layer}.hook_resid_pre"


def output_site(layer: int) -> str:
    return f"blocks.{layer}.hook_resid_post"


def mlp_site(layer: int) -> str:
    return f"blocks.{layer}.hook_mlp_out"


def layer_of(site: str) -> int:
    """The layer of a site inside a block."""
    return int(site.split(".")[1])
