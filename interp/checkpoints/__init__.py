"""Finding a checkpoint, and reading its weights."""
