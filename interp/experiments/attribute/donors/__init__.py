"""The prompts that the patching methods take activations from."""
