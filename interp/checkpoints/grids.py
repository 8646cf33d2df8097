"""Released models that have a grid of blocks, and that we cannot open."""

from interp.common.advice import spelled
from interp.errors import InterpError

# By the start of ``model_type``: the model, and the tokens in one of its blocks.
_UNKNOWN_GRIDS = {"glm5_next": ("GLM-5.3-Flash", 4), "minimax_m3": ("MiniMax-M3", 128)}


def refuse_unknown_grid(model_type: object, source: object) -> None:
    for start, (name, block) in _UNKNOWN_GRIDS.items():
        if str(model_type).startswith(start):
            raise InterpError(
                f"{source} is a {name} model, whose selection of blocks has no sites here: run it "
                f"in a server such as vLLM, and give its URL as {spelled('model')} to measure or "
                f"audit, with {spelled('modulus', block)}"
            )
