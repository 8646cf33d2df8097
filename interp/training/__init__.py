"""Training lab models from recipes."""
