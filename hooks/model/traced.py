"""A hooked model under nnsight, which batches invokes only for a model that says how."""

from typing import Any

from nnsight import NNsight
from nnsight.intervention.batching import Batcher
from nnsight.intervention.envoy import traceable
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from interp.errors import InterpError
from interp.hooks.model.padding import PAD


class _Batcher(Batcher):
    """A parameter's site belongs to all invokes, even if it has as many slots as there are rows."""

    def _narrow_tensor(self, tensor: Tensor, group: Any) -> Tensor:
        return tensor if _is_parameter(tensor) else super()._narrow_tensor(tensor, group)

    def _widen_tensor(self, full: Tensor, group: Any, edited: Tensor) -> Tensor:
        if _is_parameter(full):
            raise InterpError("all invokes share a parameter: edit it in a trace of its own")
        return super()._widen_tensor(full, group, edited)


class Traced(NNsight):
    """Shorter prompts are padded on the left, which moves no phase."""

    _batcher_class = _Batcher

    @traceable
    def generate(self, *arguments: Any, **options: Any) -> Any:
        return self._module.generate(*arguments, **options)

    def _batch_size(self, *inputs: Any, **options: Any) -> int:
        return len(self._rows(inputs[0], options)) if inputs else 0

    def _batch(self, invokes: list[tuple], fn: Any) -> tuple:
        if len(invokes) < 2:
            return invokes[0] if invokes else ((), {})
        if any(len(inputs) > 1 or options.keys() - {"prepend_bos"} for inputs, options in invokes):
            raise InterpError(
                "an invoke takes a prompt and prepend_bos: give the rest to the trace"
            )
        rows = [row for inputs, options in invokes for row in self._rows(inputs[0], options)]
        return (pad_sequence(rows, True, PAD, "left"),), {}

    def _rows(self, tokens: Any, options: dict[str, Any]) -> Tensor:
        return self._module._ids(tokens, options.get("prepend_bos"), "left")


def _is_parameter(x: Tensor) -> bool:
    return getattr(x, "is_parameter", False)
