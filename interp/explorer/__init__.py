"""The page that ``interp.report`` writes. Nothing here imports torch."""
