"""The sites that each experiment needs."""

from interp.errors import InterpError
from interp.hooks.model.core import Core

# Of the sites that "|" joins, one will do.
_Z, _GATE = "attn.hook_z", "hook_gate|hook_gate_logits|hook_gate_bias"
_SHARES = "hook_resid_pre hook_pattern hook_v hook_entry_pattern hook_entry_v ln_final.hook_scale"
_SOURCES = f"{_SHARES} hook_entry_z hook_payload"
_PATHS = f"{_Z} hook_mlp_out hook_q hook_k hook_v hook_pattern"
_PATHS += " hook_entry_k hook_entry_v hook_entry_pattern"
NEEDS = {
    **dict.fromkeys(("measure", "audit", "filler", "compare"), ""),
    **dict.fromkeys(("ablate", "specialize", "attribute patch", "attribute gradient"), _Z),
    "gates": _GATE,
    "cycle": "hook_gate_bias|hook_gate_map",
    "rebalance": f"{_Z} hook_gate_bias|hook_gate_map",
    "attribute probe": "hook_pooled|hook_entry_k hook_pooled|hook_entry_v",
    "attribute lens": "hook_resid_pre hook_resid_post",
    "attribute direct": _SHARES,
    "attribute tokens": _SOURCES,
    "trace": _SOURCES,
    "attribute path": _PATHS,
    "circuit": _PATHS,
    "attribute stages": "hook_gate hook_payload hook_pooled hook_entry_scores hook_entry_pattern",
    "attribute selection": "hook_index_scores hook_selection",
}
# These also run on a model that pools nothing, which has no entries to need sites for.
_WITHOUT_ENTRIES = {_SHARES, _SOURCES, _PATHS}


def lacking(model: Core, experiment: str) -> list[str]:
    needed = NEEDS[experiment].split()
    if NEEDS[experiment] in _WITHOUT_ENTRIES and not any(x.compressed for x in model.geometry):
        needed = [x for x in needed if not x.startswith(("hook_entry", "hook_payload"))]
    if model.cfg.attn_only:
        needed = [x for x in needed if x != "hook_mlp_out"]
    if not model.cfg.additive:  # It is refused for that, where it matters.
        needed = [x for x in needed if x != "ln_final.hook_scale"]
    return [
        " or ".join(choices)
        for choices in (each.split("|") for each in needed)
        if not any(f".{site}".endswith(f".{x}") for site in model.site_axes for x in choices)
    ]


def require_sites(model: Core, experiment: str) -> None:
    if missing := lacking(model, experiment):
        raise lacks(model, experiment, ", ".join(missing))


def lacks(model: Core, what: str, site: str) -> InterpError:
    return InterpError(
        f"{what} needs {site}, and {model.cfg.name} has no such site: interp.check_model lists "
        "what it can do"
    )
