"""The options of ``interp.make_prompts``."""

from interp.options.run import RunOptions
from interp.options.shared import LOCAL, Judged


class PromptsOptions(RunOptions):
    unused = (*LOCAL, "metric", "out", "progress", "dry_run", "move", "keep_prompts")

    @property
    def judged(self) -> Judged:
        return None
