"""A lab model in training."""

from pathlib import Path

from torch import Tensor
from torch.nn.functional import cross_entropy

from interp.kernels.tap import Tap
from interp.models.lab.checkpoint import save_network
from interp.models.lab.config import LabConfig
from interp.models.lab.initialise import random_network
from interp.training.recipe import Recipe, Stage
from interp.training.remedies import Coverage, cover_phases, toward_worst_phase


class LabTrainee:
    def __init__(self, config: LabConfig, recipe: Recipe) -> None:
        self.network = random_network(config, recipe.initialisation, recipe.stages[0].layers)
        self.weights = recipe.loss
        self.stride = min(attention.stride for attention in config.layers)
        cover_phases(list(self.network.layers), recipe.initialisation.gate_cover)

    def loss(self, tokens: Tensor, answers: Tensor, stage: Stage) -> Tensor:
        queries, layers = answers.shape[1], sorted(set(stage.layers)) if stage.layers else None
        coverage = Coverage(list(self.network.layers), self.weights.coverage)
        final = self.network(tokens, tap=Tap(coverage.handlers()), layers=layers)
        logits = (final[:, -queries:] @ self.network.unembedding.T).flatten(0, 1)
        if not self.weights.worst_phase:
            return cross_entropy(logits, answers.flatten()) + coverage.penalty()
        # A query's key is its first occurrence.
        keys = (tokens[:, None] == tokens[:, -queries:, None]).int().argmax(dim=2).flatten()
        losses = cross_entropy(logits, answers.flatten(), reduction="none")
        share = self.weights.worst_phase
        return (
            toward_worst_phase(losses, keys % self.stride, self.stride, share) + coverage.penalty()
        )

    def save(self, folder: Path) -> None:
        save_network(self.network, folder)
