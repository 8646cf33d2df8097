"""Train a small model from a preset or a recipe file."""

import shlex
from dataclasses import dataclass
from typing import Any, cast

import interp
from interp.checkpoints.card import Card
from interp.checkpoints.locate import bundled_models, presets
from interp.cli.command import Argv, Command
from interp.training.options import TrainOptions
from interp.training.recipe import read_recipe


def main(argv: Argv = None) -> int:
    examples = ["--preset quick --out runs/quick", "--config mine.toml --seeds 0-7 --out runs/mine"]
    command = Command("train", __doc__, examples, TrainOptions, figures=())
    bundled = "a bundled recipe, such as quick or default; they are %(choices)s"
    source = command.own.add_mutually_exclusive_group(required=True)
    source.add_argument("--preset", choices=list(presets()), metavar="NAME", help=bundled)
    source.add_argument("--config", metavar="FILE", help="a recipe in TOML, JSON or YAML")
    return command.run(argv, lambda flags: {"recipe": flags.preset or flags.config}, _train)


@dataclass(frozen=True)
class _Trained:
    folder: str
    card: Card

    def to_dict(self) -> dict[str, Any]:
        return self.card.model_dump(mode="json")

    @property
    def profile(self) -> str:
        profile, loss = self.card.profile or {}, (self.card.training or {}).get("held_out_loss")
        accuracy = " ".join(f"{100 * share:.0f}" for share in profile["accuracy"])
        held_out = "" if loss is None else f" Held-out loss {loss:.3f} nats."
        return f"Accuracy by phase, %: {accuracy}; period {profile['period'] or 'none'}.{held_out}"

    def __str__(self) -> str:
        training = self.card.training or {}
        return (
            f"Trained {training['steps']} steps with seed {self.card.seed} "
            f"in {training['seconds']:.0f} s on {training['device']}.\n{self.profile}\n"
            f"Next: python -m interp.ablate --all --model {_as_typed(self.folder)}"
        )


@dataclass(frozen=True)
class _Seeds:
    runs: list[_Trained]

    def to_dict(self) -> dict[str, Any]:
        return {"seeds": {str(run.card.seed): run.to_dict() for run in self.runs}}

    def __str__(self) -> str:
        lines = [f"{run.folder}: {run.profile}" for run in self.runs]
        folders = " ".join(_as_typed(run.folder) for run in self.runs)
        return "\n".join([*lines, f"Next: python -m interp.compare {folders} --as-seeds"])


def _as_typed(folder: str) -> str:
    """For a shell. A bundled name would win over the folder, and a dash start a flag."""
    return shlex.quote(f"./{folder}" if folder in bundled_models() or folder[0] == "-" else folder)


def _train(options: TrainOptions) -> _Trained | _Seeds:
    for seed in (folders := options.folders()):
        read_recipe(options.recipe, seed, options.text)  # A mistake need not wait for torch.
    interp.train_model(**options.given())
    runs = [_Trained(str(folder), cast(Card, Card.read(folder))) for folder in folders.values()]
    return _Seeds(runs) if options.seeds else runs[0]


if __name__ == "__main__":
    raise SystemExit(main())
