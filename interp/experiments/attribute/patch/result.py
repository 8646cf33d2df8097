"""The result of activation patching."""

from collections.abc import Mapping
from typing import Any

from interp.results.edits import EditResult
from interp.results.panels import Guide


def source_words(settings: Mapping[str, Any]) -> str:
    donor = "another value" if settings["donor"] == "value" else f"phase {settings['from_phase']}"
    at = {"all": "every position", "final": "the final position"}.get(settings["at"])
    return f"at {at or 'the ' + settings['at']}, from {donor}"


class Patching(EditResult):
    """Clean scores, and those with activations taken from a donor prompt."""

    experiment = "attribute patch"
    _noun, _key, _verb = "patch", "patches", "Patching"
    _guide = Guide(
        "A patch replaces one part's activations with those from a twin prompt, the donor.",
        "Each row is one patch's change in the score at each phase. A large change, a red loss or "
        "a blue gain, says that the part carries what differs between the twins.",
    )

    def _method(self) -> str:
        return f"patching {', '.join(self._settings['sites'])} {source_words(self._settings)}"

    def _heading(self) -> list[str]:
        differs = "value" if self._settings["donor"] == "value" else "phase"
        patch = f"A patch copies activations from the same prompt with another {differs}"
        return [*super()._heading(), patch]

    def _edited(self, name: str) -> str:
        return f"{name} patched"
