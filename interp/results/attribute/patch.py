"""The result of activation patching."""

from interp.results.edits import EditResult


class Patching(EditResult):
    """Clean scores, and those with activations taken from a donor prompt."""

    experiment = "attribute patch"
    _noun, _key, _verb = "patch", "patches", "Patching"

    def _method(self) -> str:
        settings = self.manifest.identity.settings
        donor = (
            "another value" if settings["donor"] == "value" else f"phase {settings['from_phase']}"
        )
        at = {"all": "every position", "final": "the final position"}.get(settings["at"])
        sites = ", ".join(settings["sites"])
        return f"patching {sites} at {at or 'the ' + settings['at']}, from {donor}"

    def _edited(self, name: str) -> str:
        return f"{name} patched"
