"""The study behind ``docs/runs.md``."""
