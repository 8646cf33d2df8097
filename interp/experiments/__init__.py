"""Experiments: task, then prompts, then a model, then per-prompt rows."""
