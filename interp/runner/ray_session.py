"""Starting Ray, or joining it. Every private name of Ray's that we use is in this file."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from ipaddress import ip_address
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from interp.common.advice import spelled
from interp.errors import InterpError, brief

_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextmanager
def connected(address: str | bool) -> Iterator[Any]:
    """Ray, as the caller already runs it, or else connected or started for this block."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise InterpError(f"{spelled('ray')} needs Ray: in a clone, pip install '.[ray]'") from None
    if ray.is_initialized():
        yield ray
        return
    local = address is True
    try:
        if local:
            _start_on_loopback(ray)
        else:
            _require_listener(str(address))
            ray.init(str(address), **_QUIET)
    except (OSError, ValueError, RuntimeError, AttributeError) as error:
        cause = brief(error)
        raise InterpError(
            f"cannot use Ray at {'this machine' if local else address}: {cause}"
        ) from None
    try:
        yield ray
    finally:
        ray.shutdown()


def _start_on_loopback(ray: Any) -> None:
    """Whoever can reach a Ray can run code on it, and by default it listens on every interface."""
    with (
        # Despite its name, this is the switch on Linux too. Ray read it when it was imported.
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        patch.object(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False),
        # With no dashboard, that process only gathers usage statistics, and even when those are
        # off it asks cloud metadata services where it is running.
        patch.object(import_module("ray._private.node").Node, "start_api_server"),
    ):
        if not ip_address(host := ray.util.get_node_ip_address()).is_loopback:
            raise RuntimeError(f"it would listen on {host}: start it yourself and give its address")
        ray.init("local", include_dashboard=False, _node_ip_address=host, **_QUIET)


def _require_listener(address: str) -> None:
    """Ray itself would try a wrong address for many minutes."""
    if address != "auto":
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError("give HOST:PORT, ray://HOST:PORT or auto")
        socket.create_connection((parts.hostname, parts.port), timeout=5).close()
