"""Which adapter opens which network. Each is imported when it is needed, as that takes seconds.

What a pass costs, and how it is batched, are the adapter's ``active_weights``, ``fetch_seconds``
and ``cfg.layerwise``.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple

from torch import OutOfMemoryError, nn

from interp.checkpoints.tuned import adapter_state
from interp.common.advice import spelled
from interp.errors import InterpError
from interp.hooks.model.hooked import HookedModel
from interp.tasks.tokenizer import Tokenizer


class Adapter(NamedTuple):
    """``name`` is its module and class. It is given a network, a tokenizer, a name and a suite."""

    name: str
    opens: Callable[[Any], object]
    applies_peft: bool = False


def _is_a(*names: str) -> Callable[[nn.Module], bool]:
    return lambda network: any(kind.__name__ in names for kind in type(network).__mro__)


def family_of(network: nn.Module) -> str | None:
    """The start of its ``model_type``, if any of its layers selects blocks in a way we know."""
    kind = str(getattr(getattr(network, "config", None), "model_type", ""))
    family = next(filter(kind.startswith, ("glm5_next", "minimax_m3", "qwen4_exp")), None)
    return (
        family if family and any(getattr(x, "indexer", None) for x in network.modules()) else None
    )


# The first that opens a network is taken.
ADAPTERS = (
    Adapter("lab.HookedLab", _is_a("LabNetwork")),
    Adapter("retrofit.HookedRetrofit", _is_a("Retrofit"), applies_peft=True),
    Adapter("deepseek.HookedDeepSeek", _is_a("DeepseekV4ForCausalLM", "V41Network")),
    Adapter("selectors.HookedSelector", family_of),
    Adapter("huggingface.HookedCausalLM", _is_a("PreTrainedModel"), applies_peft=True),
)


def adapted(
    network: nn.Module, tokenizer: Tokenizer | None, name: str, suite: Mapping[str, Any]
) -> HookedModel:
    if (adapter := next((each for each in ADAPTERS if each.opens(network)), None)) is None:
        raise InterpError(
            f"cannot wrap a {type(network).__name__}: give a transformers causal language model, "
            "or stride= for a module of your own; for a name or a folder, use interp.load"
        )
    if adapter_state(network) and not adapter.applies_peft:
        raise takes_no_peft(name)
    module, _, kind = adapter.name.partition(".")
    hooked: type = getattr(import_module(f"interp.hooks.adapters.{module}"), kind)
    return hooked(network, tokenizer, name, suite)


def takes_no_peft(name: str) -> InterpError:
    return InterpError(
        f"{name} has an adapter, which only an ordinary Hugging Face model would apply here: "
        "merge it into the weights"
    )


def unsupported(network: nn.Module, reason: str) -> InterpError:
    return InterpError(
        f"{type(network).__name__} cannot be hooked: {reason}. Serve it, as with `transformers "
        f"serve`, and give its URL as {spelled('model')} to measure or audit; or take a Llama, "
        "Qwen3, Mistral, Gemma 3, GPT-2 or GPT-NeoX style model"
    )


@contextmanager
def refusing_unknown(network: nn.Module) -> Iterator[None]:
    """An architecture that we have never seen can break an adapter in any way."""
    try:
        yield
    except (InterpError, MemoryError, OutOfMemoryError):
        raise
    except Exception as error:
        raise unsupported(network, f"it is not built as we expect ({error!r:.120})") from error
