"""Heads that keep to their own phases."""
