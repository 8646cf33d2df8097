"""A user's own prompts at every phase."""
