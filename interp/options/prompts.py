"""The options of ``interp.make_prompts``."""

from interp.options.shared import LOCAL, RunOptions


class PromptsOptions(RunOptions):
    unused = (*LOCAL, "metric", "out", "progress", "dry_run")
