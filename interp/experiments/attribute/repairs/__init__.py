"""The repairs that method stages tries on each miss."""
