"""Results: per-prompt rows, a manifest, and what they show. Nothing here imports torch."""
