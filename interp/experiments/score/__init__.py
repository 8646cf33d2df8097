"""Outcomes that were measured elsewhere."""
