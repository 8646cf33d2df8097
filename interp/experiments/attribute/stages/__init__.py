"""Whether a miss happened in writing, selecting or reading."""
