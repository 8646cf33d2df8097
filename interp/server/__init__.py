"""Asking an OpenAI-compatible server. Nothing here imports torch."""
