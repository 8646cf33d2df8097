"""Reading a settings file that a person wrote."""

import json
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from interp.common.limits import MAX_CONFIG_BYTES
from interp.errors import InterpError, brief
from interp.readers.text import decode_text

# Settings whose value is one of a few words, in any case.
_CHOICES = set(
    "base memory gate gate_maps payload_maps stagger decay match model_type padding".split()
)


def read_settings(path: Path) -> dict[str, Any]:
    """TOML, JSON or YAML, by the file's ending. Keys may be in any case, with - or _."""
    readers: dict[str, Any] = {
        ".toml": tomllib.loads,
        ".json": lambda text: json.loads(text, object_pairs_hook=_table),
        ".yaml": _read_yaml,
        ".yml": _read_yaml,
    }
    if path.suffix.lower() not in readers:
        raise InterpError(f"{path}: a settings file ends in {', '.join(readers)}")
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise ValueError(f"it is over the limit of {MAX_CONFIG_BYTES:,} bytes")
        settings = _tidy(readers[path.suffix.lower()](decode_text(path.read_bytes(), path)[0]))
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise InterpError(f"cannot read {path}: {brief(error)}") from None
    if not isinstance(settings, dict) or not settings:
        raise InterpError(f"{path} holds no named settings")
    return settings


def _read_yaml(text: str) -> Any:
    # Aliases let a small file expand without bound.
    if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
        raise ValueError("YAML aliases are not supported; write the values out")
    return yaml.safe_load(text)


def _tidy(value: Any) -> Any:
    if isinstance(value, dict):
        return _table((key, _tidy(item)) for key, item in value.items())
    return [_tidy(item) for item in value] if isinstance(value, list) else value


def _table(pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        name = str(key).strip().lower().replace("-", "_").replace(" ", "_")
        if name in table:
            raise ValueError(f"{name} is set twice")
        is_choice = name in _CHOICES and isinstance(value, str)
        table[name] = value.strip().lower() if is_choice else value
    return table
