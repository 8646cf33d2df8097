"""Running each step of a diagnosis as its own command would."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from interp.checkpoints.locate import DEFAULT
from interp.common.limits import MAX_SEED
from interp.errors import InterpError
from interp.experiments.diagnose.options import DiagnoseOptions
from interp.options.command_line import command_line
from interp.options.run import RunOptions
from interp.options.shared import PLACEMENT
from interp.options.tasks import ItemsSpec
from interp.results.manifest import Manifest, Step
from interp.runner.job import Job
from interp.runner.loop import run

# From a step's options and its evaluator.
StepJob = Callable[[Any, Any], Job]

# Causes are sought, and remedies chosen, on about a third as many examples, in whole such lots.
# Remedies are reported on twice as many as that.
_LOT = 16


@dataclass
class Steps:
    """``model`` is the local one, once it is loaded.

    Attributes:
        done: Each step's result.
        refused: Why a step that applied could not be run.
        tried: The remedies in the last step, each with its ``kind``, ``label`` and ``call``.
    """

    options: DiagnoseOptions
    model: Any = None
    done: dict[Step, Any] = field(default_factory=dict)
    refused: dict[Step, str] = field(default_factory=dict)
    tried: list[dict[str, Any]] = field(default_factory=list)

    def run(self, name: Step, schema: type[RunOptions], job: StepJob, **own: Any) -> Any:
        """The model and the files are read once, and the step's command still names them."""
        options, spec, folder = self.options, self.options.task_spec, self.options.folder
        given = {k: v for k, v in options.given().items() if k not in options.without_effect()}
        named = given | own | {"out": folder and folder / name}
        read: dict[str, Any] = {"task": spec.source} if isinstance(spec, ItemsSpec) else {}
        if not isinstance(spec, ItemsSpec) and spec.documents is not None:
            read["text"] = spec.documents
        if self.model is not None:
            read |= {"model": self.model, **dict.fromkeys(PLACEMENT)}
        if "entries" in schema.model_fields:
            named["entries"] = (named.pop("model", DEFAULT),)
            read["entries"] = (read.pop("model"),)
        asked = schema.of(**named | read)
        command = command_line(asked.model_copy(update={x: named.get(x) for x in read}))
        self.done[name] = run(replace(asked.parsed(), command=command), partial(job, asked))
        return self.done[name]

    def attempt(self, name: Step, schema: type[RunOptions], job: StepJob, **own: Any) -> Any:
        """If it is refused, the steps before it stand, and the diagnosis says why."""
        try:
            self.run(name, schema, job, **own).to_dict()  # Its rows may be too few to judge.
        except InterpError as error:
            self.done.pop(name, None)
            self.refused[name] = " ".join(str(error).split())
        return self.done.get(name)

    @property
    def choosing(self) -> dict[str, Any]:
        """The options for the examples on which causes are sought and remedies chosen."""
        count = self._profile.examples
        half = {} if self._profile.task_kind == "needles" else {"half": 1}
        return half | {"examples": min(count, _LOT * max(1, count // (3 * _LOT)))}

    @property
    def testing(self) -> dict[str, Any]:
        """The options for other examples, on which remedies are reported."""
        seed = {"seed": (self.options.seed + 1) % (MAX_SEED + 1)}
        others = seed if self._profile.task_kind == "needles" else {"half": 2}
        return others | {"examples": min(self._profile.examples, 2 * self.choosing["examples"])}

    @property
    def _profile(self) -> Manifest:
        manifest: Manifest = self.done["profile"].manifest
        return manifest
