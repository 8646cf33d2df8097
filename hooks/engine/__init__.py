"""Passes: how prompts, their variants and their replies share work."""
