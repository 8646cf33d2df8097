"""A lab model in training."""

from pathlib import Path

from torch import Tensor

from interp.lab.checkpoint import save_network
from interp.lab.config import LabConfig
from interp.lab.initialise import random_network
from interp.training.recipe import Recipe, Stage


class LabTrainee:
    def __init__(self, config: LabConfig, recipe: Recipe) -> None:
        self.network = random_network(config, recipe.initialisation, recipe.stages[0].layers)

    def predict(self, tokens: Tensor, queries: int, stage: Stage) -> tuple[Tensor, float]:
        final = self.network(tokens, layers=sorted(set(stage.layers)) if stage.layers else None)
        return final[:, -queries:] @ self.network.unembedding.T, 0.0

    def save(self, folder: Path) -> None:
        save_network(self.network, folder)
