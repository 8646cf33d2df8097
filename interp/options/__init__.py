"""One schema for each command. Options are validated before anything slow is imported."""
