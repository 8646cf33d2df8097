"""The library versions that a result or a card records."""

import platform
from importlib.metadata import PackageNotFoundError, version

_LIBRARIES = ("phase-interp", "torch", "transformers", "transformer-lens", "numpy")


def library_versions(*more: str) -> dict[str, str]:
    found = {"python": platform.python_version()}
    for library in (*_LIBRARIES, *more):
        try:
            found[library] = version(library)
        except PackageNotFoundError:
            found[library] = "not installed"
    return found
