"""What a result folder says about itself. ``docs/formats.md`` describes the format."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, JsonValue

from interp.common.advice import spelled
from interp.common.files import differences, read_json, read_versioned, write_json
from interp.common.limits import MAX_EXAMPLES
from interp.common.schema import Schema
from interp.errors import InterpError
from interp.options.shared import Metric
from interp.results.migrate import migrated

FORMAT = "phase-interp result"
FORMAT_VERSION = 4
FILE = "manifest.json"
# A manifest may be passed on, so what is in the user's own words lies with the rows.
LABELS = "rows/labels.json"
# Parts that check a result: its suite with the query's phase varied, and its copies with no source.
VARIED, FLOOR = CONTROLS = "varied-query", "floor"
# The text that a page advises to trace.
TRACED = "cat Alice dog Bob fox Carl owl Emma . . . . . . . . dog"
# The parts of a diagnosis, in the order in which they run.
Step = Literal[
    "profile", "layers", "heads", "channels", "selection", "trial", "remedies", "before", "averaged"
]

# A row for each prompt; for each channel of a gate, with sums over a shard's prompts; for each
# phase of a group of prompts, with counts; or for each token of a prompt.
Layout = Literal["prompts", "channels", "counts", "tokens"]


class Identity(Schema):
    """Everything that decides the rows. Runs that differ here never share a folder."""

    experiment: str
    model: dict[str, Any]
    task: dict[str, Any]
    conditions: tuple[str, ...]
    settings: dict[str, Any] = {}
    interventions: tuple[JsonValue, ...] = ()
    shard_size: int = Field(ge=1)
    layout: Layout = "prompts"

    def differences(self, other: "Identity") -> list[str]:
        """In words. A task's notes are for people, and decide nothing."""
        ours, theirs = (
            x.model_dump(mode="json", exclude={"task": {"notes"}}) for x in (self, other)
        )
        return differences(ours, theirs)


class LayerGeometry(Schema):
    """One layer's windows, as in ``model.geometry``. A stride of 0 pools nothing."""

    window: int = Field(default=0, ge=0)
    stride: int = Field(default=0, ge=0)
    offset: int = 0
    entries_from: int | None = None


class Excerpt(Schema):
    """The part of one prompt that stands around its key.

    Attributes:
        position: Where the key stands in the whole prompt; ``value_position`` is the answer's.
        tokens: The ids from position ``start`` on; ``None`` beyond either end of the prompt.
        ending: The prompt's last ids, which ask for the value.
        key: Where the key stands, if that is not ``position``.
        value_tokens: How many tokens the value has.
        offset: How many tokens early the grid's windows close.
        kept: Under a scheme, by chunk, the share of layers and heads that keep it.
        answer: The right answer, if it has several tokens; ``reply`` is then the clean model's.
    """

    example: int
    position: int
    value_position: int
    start: int
    tokens: tuple[int | None, ...]
    ending: tuple[int, ...]
    length: int | None = None
    key: int | None = None
    value_tokens: int = 1
    offset: int = 0
    kept: dict[int, float] = {}
    answer: str | None = None
    reply: str | None = None


class MovedGate(Schema):
    """One gate's mean weight on each slot, by condition."""

    name: str
    weights: dict[str, list[float]]


class Sample(Schema):
    """The first examples and some misses, if they may be shown, and the texts of their tokens and
    of the answers."""

    prompts: tuple[Excerpt, ...]
    texts: dict[int, str] = {}
    # How many first examples it has, before the misses.
    first: int
    gate: MovedGate | None = None


class Manifest(Schema):
    """The identity of a run, and what may change from one rerun to the next."""

    identity: Identity
    examples: int = Field(ge=1, le=MAX_EXAMPLES)
    metric: Metric = "accuracy"
    model_name: str
    task_name: str = ""
    item_names: tuple[str, ...] = ()
    # If some examples share a haystack: for each example, the first that is asked of its own.
    haystacks: tuple[int, ...] = ()
    cache_per_token: float | None = None
    boundaries: tuple[int, ...] = ()
    parts: tuple[Literal["knockouts", "varied-query", "floor", Step], ...] = ()
    # For each condition whose period was checked on more than its rows, what was left of it.
    periods: dict[str, int | None] = {}
    environment: dict[str, str] = {}
    queries_per_kv: int | None = Field(default=None, ge=1)
    geometry: tuple[LayerGeometry, ...] = ()
    sample: Sample | None = None
    about: dict[str, JsonValue] = {}
    # Of the experiments that a page may advise, why this model and task rule any out.
    refusals: dict[str, str] | None = None
    command: str | None = None
    # Whether a page may show its prompts and answers, which may be a user's own.
    shows_prompts: bool = False
    # The user's words that its result needs. A command that quotes some is saved with them.
    labels: dict[str, JsonValue] = {}
    # Where its rows follow a rule that has since been corrected.
    caveats: tuple[str, ...] = ()
    version: int = Field(default=FORMAT_VERSION, exclude=True)
    # The identity of a run of fewer items, whose rows are also this one's.
    extends: Identity | None = Field(default=None, exclude=True)

    @property
    def is_resumable(self) -> bool:
        """A rerun sets an older format aside instead."""
        return self.version == FORMAT_VERSION

    @property
    def title(self) -> str:
        """The model's name, and how it was changed."""
        copies = self.identity.settings.get("average")
        changes = [
            *map(str, self.identity.interventions),
            *([f"{copies} shifts"] if copies else []),
        ]
        return ", ".join([self.model_name, *changes])

    @property
    def notes(self) -> list[str]:
        """What a reader should know about the prompts."""
        task = self.identity.task
        notes = [*task.get("notes", ()), *self.caveats]
        if task.get("name") == "128k" and "wording" not in task:
            notes.append(
                "This is the bare layout, not the paper's prompt: no instruction, the middle "
                "record, and its key for a question"
            )
        if failure := self.about.get("failed_check"):
            notes.append(f"The further prompts that check this result failed, with {failure}")
        if task.get("scores") == "first token":
            notes.append("Only the first token of each item's first answer is used")
        elif "scores" in task and self.metric == "logit-diff":
            notes.append("The logit difference is that of the answer's first token")
        return notes

    @property
    def modulus(self) -> int:
        return int(self.identity.task["modulus"])

    @property
    def task_kind(self) -> Literal["needles", "items", "text"]:
        if "records" in self.identity.task:
            return "needles"
        return "text" if self.identity.task.get("name") == "copies" else "items"

    @property
    def moves_grid(self) -> bool:
        return self.identity.task.get("move") == "grid"

    @property
    def fixes_query(self) -> bool:
        """Whether this is a suite in which a key's phase goes with its distance from the query."""
        task = self.identity.task
        varies = (task.get("vary_query") or task.get("vary_end")) and self.examples >= self.modulus
        return self.task_kind == "needles" and not (varies or self.moves_grid)

    @property
    def shards(self) -> list[range]:
        """The examples of each shard."""
        size = self.identity.shard_size
        return [range(at, min(at + size, self.examples)) for at in range(0, self.examples, size)]

    def write(self, folder: Path) -> None:
        header = {"format": FORMAT, "format_version": FORMAT_VERSION}
        fields = self.model_dump(mode="json")
        private = {name: fields.pop(name) for name in ("item_names", "labels")}
        write_json(folder / FILE, header | fields)
        if any(private.values()):
            write_json(folder / LABELS, private)

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        if not (folder / FILE).is_file():
            raise InterpError(
                f"{folder} holds no result: give a folder that was used as {spelled('out')}"
            )
        fields = read_versioned(folder / FILE, FORMAT, FORMAT_VERSION)
        version = read_json(folder / FILE)["format_version"]
        if (folder / LABELS).exists():
            fields |= read_json(folder / LABELS)
        try:
            fields = migrated(fields, version)
        except (KeyError, TypeError, AttributeError):
            raise InterpError(f"{folder / FILE} is damaged: restore it") from None
        return cls.parse(fields | {"version": version}, folder / FILE)
