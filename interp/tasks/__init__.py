"""Tasks: what a model is asked, rendered once for each phase. Nothing here imports torch."""
