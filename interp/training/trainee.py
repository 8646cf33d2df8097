"""What the training loop needs from an architecture."""

from pathlib import Path
from typing import Protocol

from jaxtyping import Float, Int
from torch import Tensor, nn

from interp.lab.config import LabConfig
from interp.training.recipe import Recipe, Stage


class Trainee(Protocol):
    """A network with random starting weights, drawn from torch's generator."""

    @property
    def network(self) -> nn.Module: ...

    def predict(
        self, tokens: Int[Tensor, "batch pos"], queries: int, stage: Stage
    ) -> tuple[Float[Tensor, "batch query vocab"], Tensor | float]:
        """Logits at the last ``queries`` positions, and any loss of the architecture's own."""

    def save(self, folder: Path) -> None: ...


def new_trainee(recipe: Recipe) -> Trainee:
    if isinstance(recipe.model, LabConfig):
        from interp.training.lab import LabTrainee

        return LabTrainee(recipe.model, recipe)
    from interp.training.deepseek import DeepSeekTrainee

    return DeepSeekTrainee(recipe.model, recipe.initialisation)
