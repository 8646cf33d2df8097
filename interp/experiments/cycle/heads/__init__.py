"""Shifting one head at a time."""
