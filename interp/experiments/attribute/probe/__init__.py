"""Linear probes: which of its window's tokens an entry stores."""
