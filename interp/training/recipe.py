"""A recipe: everything that decides a trained model. ``docs/training.md`` explains each field."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator
from pydantic.types import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from interp.checkpoints.locate import presets
from interp.common.files import PathLike
from interp.common.limits import MAX_LENGTH, MAX_SEED
from interp.common.schema import Schema
from interp.errors import InterpError
from interp.models.deepseek.config import DeepSeekConfig
from interp.models.lab.config import Initialisation, LabConfig
from interp.models.lab.kvc import is_kvc, kvc_config
from interp.models.retrofit.config import RetrofitConfig
from interp.readers.settings import read_settings
from interp.tasks.options import SuiteOptions
from interp.tasks.words import WORDS

_USUAL_FILLER = (7, 7)
_LEAST_DRILLED = 64
_ONLY_FOR = (
    ("layers", LabConfig, "lab models"),
    ("dense", DeepSeekConfig, "DeepSeek models"),
    ("match", RetrofitConfig, "retrofits"),
)


class Optimiser(Schema):
    rate: PositiveFloat = 3e-3
    fast_factor: PositiveFloat = 10.0
    weight_decay: NonNegativeFloat = 0.01
    warmup_steps: NonNegativeInt = 30
    decay: Literal["linear", "cosine"] = "linear"
    cooldown: float = Field(default=0.2, ge=0, le=1)


class Loss(Schema):
    """Terms that even out the phases."""

    coverage: NonNegativeFloat = 0.0
    worst_phase: float = Field(default=0.0, ge=0, le=1)


class Stage(Schema):
    """Some steps at one size."""

    steps: PositiveInt
    context: int = Field(ge=2, le=MAX_LENGTH)
    queries: PositiveInt | None = None
    filler: tuple[NonNegativeInt, NonNegativeInt] = _USUAL_FILLER
    batch: int = Field(default=32, ge=1, le=65_536)
    layers: tuple[NonNegativeInt, ...] | None = Field(default=None, min_length=1)
    dense: bool = False
    match: Literal["logits", "attention"] = "logits"
    accumulate: int = Field(default=1, ge=1, le=65_536)
    drills: float = Field(default=0.0, ge=0, le=1)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.queries or 0) >= self.context:
            raise ValueError(f"a context of {self.context} has {self.context - 1} keys to query")
        if not self.filler[0] <= self.filler[1] <= MAX_LENGTH:
            raise ValueError(f"filler must be [fewest, most], at most {MAX_LENGTH:,}")
        return self


class Text(Schema):
    """Next-token prediction on these files, in place of successor recall."""

    tokenizer: str
    files: tuple[str, ...] = ()
    held_out: tuple[str, ...] = ()


class Recipe(Schema):
    model: LabConfig | DeepSeekConfig | RetrofitConfig
    stages: tuple[Stage, ...] = Field(min_length=1)
    initialisation: Initialisation = Initialisation()
    optimiser: Optimiser = Optimiser()
    loss: Loss = Loss()
    suite: SuiteOptions = SuiteOptions()
    text: Text | None = None
    snapshots: tuple[NonNegativeInt, ...] = ()
    seed: int = Field(default=0, ge=0, le=MAX_SEED)
    autocast: bool = False
    save_every: PositiveInt = 100
    notes: str = ""

    @field_validator("model", mode="before")
    @classmethod
    def _of_its_kind(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if is_kvc(value):
            return kvc_config(value, "Qwen3-KVC")
        if "retrofit" in value:
            return RetrofitConfig.model_validate(value)
        kind = DeepSeekConfig if "model_type" in value else LabConfig
        return kind.model_validate({"vocab_size": len(WORDS), **value})

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if max(self.snapshots, default=0) >= self.steps:
            raise ValueError(f"snapshots must come before the last of the {self.steps} steps")
        kind = type(self.model)
        if self.text is not None and kind is RetrofitConfig:
            raise ValueError("a retrofit learns from its base model's own samples, not from text")
        if self.loss.worst_phase and (kind is not LabConfig or self.text is not None):
            raise ValueError("loss.worst_phase is for lab models on successor recall")
        if kind is DeepSeekConfig and (self.loss.coverage or self.initialisation.gate_cover):
            raise ValueError("loss.coverage and gate_cover are for lab models and retrofits")
        ungated = isinstance(self.model, LabConfig) and not all(
            x.is_gated for x in self.model.layers
        )
        if ungated and (self.loss.coverage or self.initialisation.gate_cover):
            raise ValueError("loss.coverage and gate_cover are for models with gates")
        for number, stage in enumerate(self.stages):
            if fault := self._fault_of(stage):
                raise ValueError(f"stages.{number}: {fault}")
        return self

    def _fault_of(self, stage: Stage) -> str | None:
        model = self.model
        for field, kind, name in _ONLY_FOR:
            if field in stage.model_dump(exclude_defaults=True) and not isinstance(model, kind):
                return f"{field} is for {name}"
        if stage.drills and (self.text is None or stage.context < _LEAST_DRILLED):
            return f"drills are for text, with a context of at least {_LEAST_DRILLED}"
        if self.text is not None or isinstance(model, RetrofitConfig):
            if stage.queries or stage.filler != _USUAL_FILLER:
                return "text has no queries or filler"
        elif stage.context >= model.vocab_size:
            return (
                f"a context of {stage.context} distinct tokens needs a vocab_size above that, "
                f"not {model.vocab_size}"
            )
        if isinstance(model, LabConfig) and max(stage.layers or [0]) >= model.n_layers:
            return f"layers {list(stage.layers or ())} are not all in 0-{model.n_layers - 1}"
        return None

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages)

    @property
    def words(self) -> tuple[str, ...] | None:
        """A model with the usual vocabulary size reads words; any other takes raw ids."""
        if self.text is not None or isinstance(self.model, RetrofitConfig):
            return None
        return WORDS if self.model.vocab_size == len(WORDS) else None

    def stage_at(self, step: int) -> Stage:
        for stage in self.stages:
            if (step := step - stage.steps) < 0:
                return stage
        raise IndexError(step)


def read_recipe(
    source: PathLike | dict[str, Any], seed: int | None = None, text: Sequence[PathLike] = ()
) -> Recipe:
    """A recipe from a preset's name, a file, a checkpoint's ``card.json`` or a dictionary."""
    settings = _with_base(source if isinstance(source, dict) else _read(source))
    if seed is not None and seed != settings.get("seed", 0):
        # Notes speak of the run with the recipe's own seed.
        settings |= {"seed": seed, "notes": ""}
    if text:
        if not isinstance(settings.get("text"), dict):
            raise InterpError(
                "to train on text, the recipe needs text.tokenizer, as paper-reference has"
            )
        files = [text] if isinstance(text, str | Path) else text
        settings["text"] = settings["text"] | {"files": [str(file) for file in files]}
    return Recipe.parse(settings, "recipe" if isinstance(source, dict) else source)


def _read(source: PathLike) -> dict[str, Any]:
    path = presets().get(str(source), Path(source).expanduser())
    if not path.is_file():
        raise InterpError(f"no preset or file {str(source)!r}; presets: {', '.join(presets())}")
    settings = read_settings(path)
    if isinstance(settings.get("model"), str):
        settings["model"] = read_settings(path.parent / Path(settings["model"]).expanduser())
    return dict(settings["recipe"]) if isinstance(settings.get("recipe"), dict) else settings


def _with_base(settings: dict[str, Any]) -> dict[str, Any]:
    """Fill in what is not given from the preset that ``base`` names."""
    settings = dict(settings)
    if (base := settings.pop("base", None)) is None:
        return settings
    if not isinstance(base, str) or base not in presets():
        raise InterpError(f"base {base!r} is not a preset; presets: {', '.join(presets())}")
    inherited = _with_base(_read(base)) | {"notes": "", "snapshots": ()}
    if isinstance(settings.get("model"), dict) and is_kvc(settings["model"]):
        del inherited["model"]
    return dict(merged(inherited, settings))


def merged(base: Any, changes: Any) -> Any:
    """Tables are merged, and anything else is replaced."""
    if isinstance(base, dict) and isinstance(changes, dict):
        return base | {key: merged(base.get(key), value) for key, value in changes.items()}
    return changes
