"""Measuring each claim of the paper on the bundled family of models."""
