"""The hooked model: its sites, its weights and its calls."""
