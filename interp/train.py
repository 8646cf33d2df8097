"""Train a small model from a preset or a recipe file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import interp
from interp.checkpoints.card import Card
from interp.cli.command import Argv, Command
from interp.options.train import TrainOptions
from interp.training.recipe import presets, read_recipe


def main(argv: Argv = None) -> int:
    examples = ["--preset quick --out runs/quick", "--config mine.toml --seed 1 --out runs/mine"]
    command = Command("train", __doc__, examples, TrainOptions)
    source = command.add_mutually_exclusive_group(required=True)
    source.add_argument("--preset", choices=list(presets()), metavar="NAME", help="%(choices)s")
    source.add_argument("--config", metavar="FILE", help="a recipe in TOML, JSON or YAML")
    return command.run(argv, _train, lambda flags: {"recipe": flags.preset or flags.config})


@dataclass(frozen=True)
class _Trained:
    folder: str
    card: Card

    def to_dict(self) -> dict[str, Any]:
        return self.card.model_dump(mode="json")

    def __str__(self) -> str:
        training, profile = self.card.training or {}, self.card.profile or {}
        accuracy = " ".join(f"{100 * share:.0f}" for share in profile["accuracy"])
        return (
            f"Trained {training['steps']} steps with seed {self.card.seed} "
            f"in {training['seconds']:.0f} s on {training['device']}.\n"
            f"Accuracy by phase, %: {accuracy}; period {profile['period'] or 'none'}.\n"
            f"Next: python -m interp.ablate --all --model {self.folder}"
        )


def _train(options: TrainOptions) -> _Trained:
    read_recipe(options.recipe, options.seed, options.text)  # A mistake need not wait for torch.
    interp.train_model(options)
    card = Card.read(Path(options.out).expanduser())
    assert card is not None
    return _Trained(str(options.out), card)


if __name__ == "__main__":
    raise SystemExit(main())
