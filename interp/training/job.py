"""From a recipe to a checkpoint with its card."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch.nn.functional import cross_entropy

from interp.checkpoints import card as cards
from interp.checkpoints.card import Card
from interp.checkpoints.locate import locate
from interp.common.devices import resolve_device
from interp.common.files import differences, sole_writer
from interp.common.limits import MAX_TRAINED_PARAMETERS
from interp.common.options import takes
from interp.errors import InterpError
from interp.experiments.measure.job import measure_phases
from interp.hooks.model.hooked import HookedModel
from interp.loading import load, wrap
from interp.models.lab.initialise import seeded
from interp.models.retrofit.config import RetrofitConfig
from interp.readers.documents import STDLIB, read_documents
from interp.runner.environment import library_versions
from interp.tasks.copies import LEAST_DISTANCE, CopyTask
from interp.tasks.suites import build_suite
from interp.tasks.tokenizer import HubTokenizer
from interp.training.data import successor_batch
from interp.training.distillation import DistillationData
from interp.training.loop import Batches, autocasts, optimise
from interp.training.options import TrainOptions
from interp.training.recipe import Recipe, read_recipe
from interp.training.trainee import Trainee, new_trainee

if TYPE_CHECKING:
    from interp.training.corpus import Corpus

STATE = "training-state.safetensors"
# These change no weight, so a finished run takes new ones and only its card is redone.
_NOT_TRAINING = {"notes", "suite", "save_every"}


@takes(TrainOptions)
def train_model(options: TrainOptions) -> Any:
    """Train a model into the folder ``out``, and return it loaded.

    The same call goes on where an interrupted one stopped, and does nothing after a finished one.
    With ``seeds``, each has a folder ``seed-N`` in ``out``, and the result is a list.
    """
    models = [_train_one(options, seed, folder) for seed, folder in options.folders().items()]
    return models if options.seeds else models[0]


def _train_one(options: TrainOptions, seed: int | None, folder: Path) -> HookedModel:
    recipe = read_recipe(options.recipe, seed, options.text)
    where, progress, corpus = resolve_device(options.device), options.progress, None
    if recipe.text is not None:
        from interp.training.corpus import Corpus

        corpus = Corpus(recipe, progress)
    card = _blank_card(recipe, corpus)
    loaded = partial(load, folder, device=where, pooling=getattr(recipe.model, "own_pooling", None))
    with sole_writer(folder, cards.FILE, "training run"):
        saved = Card.read(folder) or card
        if found := differences(_what_decides_the_weights(saved), _what_decides_the_weights(card)):
            raise InterpError(f"{folder} holds another recipe ({found[0]}): choose another folder")
        training = saved.training
        if training is None:
            card.write(folder)
            training = _train(recipe, corpus, card, folder, where, progress)
        if saved.profile is None or saved.recipe != card.recipe:
            card = card.model_copy(update={"training": training})
            card.write(folder)
            (folder / STATE).unlink(missing_ok=True)
            profile = measure_phases(loaded(), progress=progress).to_dict()
            profile["model"] = folder.resolve().name
            card.model_copy(update={"profile": profile}).write(folder)
    return loaded()


def _what_decides_the_weights(card: Card) -> dict[str, Any]:
    recipe = read_recipe(card.recipe).model_dump(mode="json", exclude=_NOT_TRAINING)
    if recipe["text"] is not None:  # The digest tells the files apart, however they are named.
        recipe["text"] |= {"files": None, "held_out": [*map(_resolved, recipe["text"]["held_out"])]}
    return recipe | {"text_digest": card.text_digest}


def _blank_card(recipe: Recipe, corpus: "Corpus | None") -> Card:
    """The card before training. What would fail after training fails here instead."""
    suite = asked = recipe.suite.model_dump(exclude_defaults=True)
    if isinstance(recipe.model, RetrofitConfig):
        locate(recipe.model.retrofit)
        settings = recipe.model_dump(mode="json")
        return Card(recipe=settings, seed=recipe.seed, notes=recipe.notes, suite=suite)
    with torch.device("meta"):
        size = sum(p.numel() for p in new_trainee(recipe).network.parameters())
    if size > MAX_TRAINED_PARAMETERS:
        raise InterpError(
            f"the recipe has {size:,} parameters, and the limit is {MAX_TRAINED_PARAMETERS:,}"
        )
    if corpus is None:
        # Ask as the model was taught: records back to back, and no demonstrations.
        suite = {"records": max(3, recipe.stages[-1].context // 2), "demos": 0, "end": ""} | suite
    card = Card(
        recipe=recipe.model_dump(mode="json"),
        seed=recipe.seed,
        notes=recipe.notes,
        suite=suite,
        words=recipe.words,
        text_digest=None if corpus is None else corpus.digest,
    )
    tokenizer = card.tokenizer if corpus is None else HubTokenizer(corpus.tokenizer)
    if recipe.text is None or not recipe.text.held_out:
        try:
            build_suite(tokenizer, recipe.model.vocab_size, suite, **asked)
        except InterpError as error:
            cause = str(error).removesuffix(": use task ids")
            if corpus is None or cause == str(error):
                raise
            raise InterpError(
                f'{cause}: in the recipe, give text.held_out to measure on, or suite.task = "ids"'
            ) from None
        return card
    assert tokenizer is not None
    held_out = read_documents(recipe.text.held_out)
    CopyTask(held_out, tokenizer, recipe.suite.modulus, LEAST_DISTANCE, recipe.suite.length, 0)
    return card.model_copy(
        update={"suite": suite | {"text": [*map(_resolved, recipe.text.held_out)]}}
    )


def _resolved(name: str) -> str:
    return name if name in STDLIB else str(Path(name).expanduser().resolve())


def _train(
    recipe: Recipe,
    corpus: "Corpus | None",
    card: Card,
    folder: Path,
    device: torch.device,
    progress: bool,
) -> dict[str, Any]:
    """Train and save the weights. Returns what the card says about the run."""
    trainee, batches = _trainee_and_batches(recipe, corpus, device, progress)

    def save(folder: Path) -> None:
        trainee.save(folder)
        if corpus is not None:
            corpus.tokenizer.save_pretrained(folder)

    def snapshot(step: int) -> None:
        save(folder / f"step-{step}")
        card.model_copy(update={"training": {"steps": step}}).write(folder / f"step-{step}")

    seconds = optimise(trainee, recipe, batches, folder / STATE, snapshot, progress)
    save(folder)
    return {
        "steps": recipe.steps,
        "seconds": round(seconds, 1),
        "device": str(device),
        "autocast": autocasts(recipe, device),
        "held_out_loss": _held_out_loss(trainee, recipe, corpus, device),
        "threads": torch.get_num_threads(),
        "versions": library_versions(),
    }


@torch.no_grad()
def _held_out_loss(
    trainee: Trainee, recipe: Recipe, corpus: "Corpus | None", device: torch.device
) -> float | None:
    """In nats for each token, in FP32, and without any penalty."""
    if corpus is None or not (batches := corpus.held_out_batches(recipe.stages[-1].context)):
        return None
    model = wrap(trainee.network)
    losses = [
        cross_entropy(model(tokens).flatten(0, 1), torch.from_numpy(answers).flatten().to(device))
        for tokens, answers in batches
    ]
    return round(float(torch.stack(losses).mean()), 4)


def _trainee_and_batches(
    recipe: Recipe, corpus: "Corpus | None", device: torch.device, progress: bool
) -> tuple[Trainee, Batches]:
    if isinstance(recipe.model, RetrofitConfig):
        from interp.training.retrofit import RetrofitTrainee

        student = RetrofitTrainee(recipe.model, recipe, device)
        return student, DistillationData(student.model.base, recipe, progress).batch
    with seeded(recipe.seed):
        trainee = new_trainee(recipe)
    trainee.network.to(device)
    recall = partial(successor_batch, recipe.model.vocab_size)
    return trainee, recall if corpus is None else corpus.batch
