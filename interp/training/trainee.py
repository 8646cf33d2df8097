"""What the training loop needs from an architecture."""

from pathlib import Path
from typing import Protocol

from jaxtyping import Float, Int
from torch import Tensor, nn

from interp.models.deepseek.config import DeepSeekConfig
from interp.models.lab.config import LabConfig
from interp.training.recipe import Recipe, Stage


class Trainee(Protocol):
    """The weights to train, at their start. What is random comes from torch's generator."""

    @property
    def network(self) -> nn.Module: ...

    def loss(
        self, tokens: Int[Tensor, "batch pos"], answers: Int[Tensor, "batch query"], stage: Stage
    ) -> Float[Tensor, ""]:
        """The loss on a batch whose last positions have these answers."""

    def save(self, folder: Path) -> None: ...


def new_trainee(recipe: Recipe) -> Trainee:
    if isinstance(recipe.model, LabConfig):
        from interp.training.lab import LabTrainee

        return LabTrainee(recipe.model, recipe)
    from interp.training.deepseek import DeepSeekTrainee

    assert isinstance(recipe.model, DeepSeekConfig)
    return DeepSeekTrainee(recipe.model, recipe.initialisation)
