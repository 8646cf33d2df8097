"""The result of ``interp.ablate``."""

from typing import Any, ClassVar

from interp.experiments.ablate.panel import knockouts_panel
from interp.results.edits import EditResult


class Ablation(EditResult):
    """Clean and ablated scores by phase, paired on the same prompts."""

    experiment = "ablate"
    _terms: ClassVar[tuple[str, ...]] = ("Clean", "Knockout", "KV head")
    _noun, _key, _verb = "knockout", "knockouts", "Knocking out"
    _view = "knockouts"
    shows_prompts = True

    def _panel(self) -> dict[str, Any]:
        return knockouts_panel(self, {})

    def _method(self) -> str:
        settings = self.manifest.identity.settings
        last = settings["positions"]
        where = {1: "the final position", None: "every position"}.get(
            last, f"the last {last} positions"
        )
        reads = f" of {settings['reads']} reads" if "reads" in settings else ""
        frozen = ", selection frozen" if "selection" in settings else ""
        others = " of everything else" if settings.get("keep_only") else ""
        return f"{settings['mode']} ablation{reads}{others} at {where}{frozen}"

    @property
    def _keeps(self) -> bool:
        return bool(self.manifest.identity.settings.get("keep_only"))

    def _edited(self, name: str) -> str:
        return f"only {name}" if self._keeps else super()._edited(name)

    def _action(self, name: str) -> str:
        return f"Keeping only {name}" if self._keeps else super()._action(name)
