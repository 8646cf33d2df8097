"""How many examples a gap needs."""
