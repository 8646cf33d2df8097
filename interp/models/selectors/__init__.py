"""Models that select blocks of raw tokens: transformers' own layers, with our attention."""
