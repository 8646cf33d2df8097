"""DeepSeek-V4 and V4.1: one tappable forward pass over transformers' modules and weights."""
