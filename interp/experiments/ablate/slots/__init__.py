"""Knockouts of the channels that prefer one slot."""
