"""The result of ``interp.ablate``."""

from interp.results.edits import EditResult


class Ablation(EditResult):
    """Clean and ablated scores by phase, paired on the same prompts."""

    experiment = "ablate"
    _noun, _key, _verb = "knockout", "knockouts", "Knocking out"

    def _method(self) -> str:
        settings = self.manifest.identity.settings
        last = settings["positions"]
        where = {1: "the final position", None: "every position"}.get(
            last, f"the last {last} positions"
        )
        reads = f" of {settings['reads']} reads" if "reads" in settings else ""
        frozen = ", selection frozen" if "selection" in settings else ""
        return f"{settings['mode']} ablation{reads} at {where}{frozen}"
