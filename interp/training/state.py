"""The weights and optimiser of a run that is still in training, as one safetensors file."""

from pathlib import Path

import torch
from torch import Tensor, nn

from interp.checkpoints.weights import read_tensors, write_tensors
from interp.common.files import require_known_version
from interp.errors import InterpError

FORMAT_VERSION = 1


def save_state(
    path: Path, network: nn.Module, optimiser: torch.optim.AdamW, done: int, seconds: float
) -> None:
    tensors = {f"weights/{name}": x for name, x in network.state_dict().items()}
    for index, moments in optimiser.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": x for name, x in moments.items()}
    run = {"format_version": FORMAT_VERSION, "done": done, "seconds": seconds}
    write_tensors(path, tensors | {f"run/{name}": torch.tensor(x) for name, x in run.items()})


def restore_state(
    path: Path, network: nn.Module, optimiser: torch.optim.AdamW
) -> tuple[int, float]:
    """Returns the steps that are done, and the seconds that they took."""
    groups: dict[str, dict[str, Tensor]] = {}
    for key, tensor in read_tensors(path).items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = tensor.clone()
    try:
        run = groups.pop("run")
        require_known_version(path, int(run["format_version"]), FORMAT_VERSION)
        network.load_state_dict(groups.pop("weights"))
        moments = {int(index): tensors for index, tensors in groups.items()}
        optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
        return int(run["done"]), float(run["seconds"])
    except InterpError:
        raise
    except (KeyError, ValueError, RuntimeError):
        raise InterpError(
            f"{path} is not this run's training state: delete it to train from the start"
        ) from None
