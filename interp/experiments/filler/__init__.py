"""A next token as the filler in front of its prompt grows."""
