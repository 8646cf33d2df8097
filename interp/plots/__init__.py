"""Figures, drawn from numbers alone. Nothing here imports torch or touches pyplot's state."""
