"""Accuracy by phase. Every experiment draws on its result, which is in ``results/``."""
