"""Telling a server's address from a model's name or folder."""

from typing import TypeGuard


def is_server(model: object) -> TypeGuard[str]:
    return isinstance(model, str) and model.lower().startswith(("http://", "https://"))
