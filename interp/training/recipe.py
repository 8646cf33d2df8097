"""A recipe: everything that decides a trained model. ``docs/training.md`` explains each field."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from interp.deepseek.config import DeepSeekConfig
from interp.errors import InterpError
from interp.files import PathLike
from interp.lab.config import Initialisation, LabConfig
from interp.lab.kvc import is_kvc, kvc_config
from interp.limits import MAX_LENGTH, MAX_SEED
from interp.options import SuiteOptions
from interp.schema import Schema
from interp.settings import read_settings
from interp.tasks.words import WORDS

_PRESETS = Path(__file__).parent / "presets"
_USUAL_FILLER = (7, 7)


class Optimiser(Schema):
    rate: PositiveFloat = 3e-3
    fast_factor: PositiveFloat = 10.0
    weight_decay: NonNegativeFloat = 0.01
    warmup_steps: NonNegativeInt = 30
    decay: Literal["linear", "cosine"] = "linear"
    cooldown: float = Field(default=0.2, ge=0, le=1)


class Stage(Schema):
    """Some steps at one size."""

    steps: PositiveInt
    context: int = Field(ge=2, le=MAX_LENGTH)
    queries: PositiveInt | None = None
    filler: tuple[NonNegativeInt, NonNegativeInt] = _USUAL_FILLER
    batch: int = Field(default=32, ge=1, le=65_536)
    layers: tuple[NonNegativeInt, ...] | None = Field(default=None, min_length=1)
    dense: bool = False
    accumulate: int = Field(default=1, ge=1, le=65_536)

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


class Recipe(Schema):
    model: LabConfig | DeepSeekConfig
    stages: tuple[Stage, ...] = Field(min_length=1)
    initialisation: Initialisation = Initialisation()
    optimiser: Optimiser = Optimiser()
    suite: SuiteOptions = SuiteOptions()
    text: Text | None = None
    snapshots: tuple[NonNegativeInt, ...] = ()
    seed: int = Field(default=0, ge=0, le=MAX_SEED)
    save_every: PositiveInt = 100
    notes: str = ""

    @field_validator("model", mode="before")
    @classmethod
    def _of_its_kind(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if is_kvc(value):
            return kvc_config(value, "Qwen3-KVC")
        kind = DeepSeekConfig if "model_type" in value else LabConfig
        return kind.model_validate({"vocab_size": len(WORDS), **value})

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if max(self.snapshots, default=0) >= self.steps:
            raise ValueError(f"snapshots must come before the last of the {self.steps} steps")
        for number, stage in enumerate(self.stages):
            if self.text is not None and (stage.queries or stage.filler != _USUAL_FILLER):
                raise ValueError(f"stages.{number}: text has no queries or filler")
            if self.text is None and stage.context >= self.model.vocab_size:
                raise ValueError(
                    f"stages.{number}: a context of {stage.context} distinct tokens needs a "
                    f"vocab_size above that, not {self.model.vocab_size}"
                )
            if stage.dense if isinstance(self.model, LabConfig) else stage.layers:
                raise ValueError(f"stages.{number}: layers is for lab models, dense for DeepSeek")
            if max(stage.layers or [0]) >= self.model.n_layers:
                raise ValueError(
                    f"stages.{number}: layers {list(stage.layers or ())} are not all in "
                    f"0-{self.model.n_layers - 1}"
                )
        return self

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages)

    @property
    def words(self) -> tuple[str, ...] | None:
        """A model with the usual vocabulary size reads words; any other takes raw ids."""
        return WORDS if self.text is None and self.model.vocab_size == len(WORDS) else None

    def stage_at(self, step: int) -> Stage:
        for stage in self.stages:
            if (step := step - stage.steps) < 0:
                return stage
        raise IndexError(step)


def presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_PRESETS.glob("*.toml"))}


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
    return dict(_merge(inherited, settings))


def _merge(base: Any, changes: Any) -> Any:
    if isinstance(base, dict) and isinstance(changes, dict):
        return base | {key: _merge(base.get(key), value) for key, value in changes.items()}
    return changes
