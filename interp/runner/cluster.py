"""Workers that each set something up once and then take tasks: this process, or Ray's."""

import logging
import os
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from importlib import import_module
from ipaddress import ip_address
from itertools import islice
from typing import Any, Generic, Protocol, TypeVar
from urllib.parse import urlsplit

from interp.errors import InterpError
from interp.options.shared import ClusterOptions

State = TypeVar("State", covariant=True)
Input = TypeVar("Input")
Output = TypeVar("Output")

_RESTARTS = 3
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


class Workers(Protocol[State]):
    def map(
        self, task: Callable[[State, Input], Output], inputs: Iterable[Input]
    ) -> Iterator[tuple[Input, Output]]:
        """Each input with its output, as they finish. A task may be run twice."""


@contextmanager
def workers(setup: Callable[[], State], options: ClusterOptions) -> Iterator[Workers[State]]:
    if not options.ray:
        yield _Worker(setup)
        return
    with ExitStack() as stack:
        yield _Pool(stack, setup, options)


class _Worker(Generic[State]):
    def __init__(self, setup: Callable[[], State]) -> None:
        self._setup = setup

    @cached_property
    def state(self) -> State:
        return self._setup()

    def run(self, task: Callable[[State, Input], Output], given: Input) -> Output:
        return task(self.state, given)

    def map(
        self, task: Callable[[State, Input], Output], inputs: Iterable[Input]
    ) -> Iterator[tuple[Input, Output]]:
        return ((given, self.run(task, given)) for given in inputs)


class _Pool(Generic[State]):
    """Ray starts a worker again if it dies, and gives it the task that it had."""

    def __init__(self, stack: ExitStack, setup: Callable[[], State], options: ClusterOptions):
        self.ray = ray = stack.enter_context(connected(options.ray))
        resources = ray.cluster_resources()
        cpus, gpus = int(resources.get("CPU", 0)), resources.get("GPU", 0)
        each = min(1, gpus) if options.ray_gpus is None else options.ray_gpus
        count = options.ray_workers or int(gpus // each if each else cpus)
        if not 0 < count <= cpus or count * each > gpus:
            raise InterpError(
                f"{max(1, count)} worker(s) with {each:g} GPU(s) each do not fit on Ray's "
                f"{cpus} CPUs and {gpus:g} GPUs: lower --ray-workers or --ray-gpus"
            )
        # A worker's threads follow its CPUs, which must fit on the smallest machine.
        nodes = [
            n["Resources"]["CPU"] for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU")
        ]
        threads = max(
            t for t in range(1, int(max(nodes)) + 1) if sum(n // t for n in nodes) >= count
        )
        actor = ray.remote(_Remote).options(
            num_cpus=threads, num_gpus=each, max_restarts=_RESTARTS, max_task_retries=_RESTARTS
        )
        # In a list, Ray passes the reference itself, and a worker fetches the model only once.
        self._setup = [ray.put(setup)]
        self.actors = [actor.remote(threads) for _ in range(count)]
        for each_actor in self.actors:
            stack.callback(ray.kill, each_actor)
        self._warmed = False

    def map(
        self, task: Callable[[State, Input], Output], inputs: Iterable[Input]
    ) -> Iterator[tuple[Input, Output]]:
        ray, waiting = self.ray, iter(inputs)
        running: dict[Any, tuple[Any, Input]] = {}

        def feed(actor: Any) -> None:
            for given in islice(waiting, 1):
                running[actor.run.remote(self._setup, task, given)] = actor, given

        for actor in self.actors:
            feed(actor)
            if not self._warmed:
                actor.warm.options(max_task_retries=0).remote(self._setup)
        self._warmed = True
        while running:
            (done,), _ = ray.wait(list(running))
            actor, given = running.pop(done)
            try:
                output = ray.get(done)
            except ray.exceptions.RayTaskError as error:
                raise error.cause if isinstance(error.cause, InterpError) else error from None
            except ray.exceptions.RayError as error:
                raise InterpError(
                    f"a Ray worker keeps dying ({type(error).__name__}): check that it has memory "
                    "and phase-interp; with --out, a rerun does only what is missing"
                ) from None
            feed(actor)
            yield given, output


class _Remote:
    def __init__(self, threads: int) -> None:
        import torch

        torch.set_num_threads(threads)
        self._worker: _Worker[Any] | None = None

    def warm(self, setup: list[Any]) -> None:
        """Set up while another worker has the first task. A failure shows again in ``run``."""
        with suppress(InterpError):
            self.run(setup, lambda *_: None, None)

    def run(self, setup: list[Any], task: Callable[[Any, Input], Output], given: Input) -> Output:
        self._worker = self._worker or _Worker(lambda: import_module("ray").get(setup[0])())
        return self._worker.run(task, given)


@contextmanager
def connected(address: str | bool) -> Iterator[Any]:
    """Ray, as the caller already runs it, or else connected or started for this block."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise InterpError("--ray needs Ray: in a clone, pip install '.[ray]'") from None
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
        cause = " ".join(str(error).split())[:200]
        raise InterpError(
            f"cannot use Ray at {'this machine' if local else address}: {cause}"
        ) from None
    try:
        yield ray
    finally:
        ray.shutdown()


def _start_on_loopback(ray: Any) -> None:
    """Whoever can reach a Ray can run code on it, and by default it listens on every interface."""
    from unittest.mock import patch  # Only now, since every run imports this module.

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
