"""Ray's workers, each of which sets something up once and then takes tasks."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from importlib import import_module
from itertools import repeat
from typing import Any, Generic, TypeVar

from interp.common.advice import as_flags, spelled, uses_flags
from interp.errors import InterpError
from interp.options.shared import ClusterOptions
from interp.runner.ray_session import connected

State = TypeVar("State", covariant=True)
Input = TypeVar("Input")
Output = TypeVar("Output")

_RESTARTS = 3
# Seconds to wait for all workers before the first begin. Then, while none runs, for any one: if
# the cluster had no room for it, and if it had.
_FOR_ALL, _FOR_ROOM, _FOR_START = 10, 20, 120


class Pool(Generic[State]):
    """Only a worker that has started gets a task, since Ray may never find room for the others.
    One that dies is replaced, and its task goes to the next that is free."""

    def __init__(self, stack: ExitStack, setup: Callable[[], State], options: ClusterOptions):
        self.ray = ray = stack.enter_context(connected(options.ray))
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        count, self._threads, self._gpus = _layout(nodes, options)
        free = ray.available_resources()
        has_room = free.get("CPU", 0) >= self._threads and free.get("GPU", 0) >= self._gpus
        self._patience = _FOR_START if has_room else _FOR_ROOM
        # In a list, Ray passes the reference itself, and a worker fetches the model only once.
        self._stack, self._setup = stack, [ray.put(setup)]
        self._starting: dict[Any, _Worker] = {}
        self._started: list[_Worker] = []
        for _ in range(count):
            self._start(0)
        ray.wait(list(self._starting), num_returns=count, timeout=_FOR_ALL)

    def _start(self, restarts: int) -> None:
        kind = self.ray.remote(_Actor).options(num_cpus=self._threads, num_gpus=self._gpus)
        actor = kind.remote(self._threads, uses_flags())
        self._stack.callback(self.ray.kill, actor)
        self._starting[actor.ready.remote()] = _Worker(actor, restarts)

    def map(
        self, task: Callable[[State, Input], Output], inputs: Iterable[Input]
    ) -> Iterator[tuple[Input, Output]]:
        """Each input with its output, as they finish. A task may be run twice."""
        ray, waiting = self.ray, deque(inputs)
        running: dict[Any, tuple[_Worker, list[Input]]] = {}

        def feed() -> None:
            busy = [worker for worker, _ in running.values()]
            for worker in self._started:
                if waiting and worker not in busy:
                    given = waiting.popleft()
                    running[worker.actor.run.remote(self._setup, task, given)] = worker, [given]

        feed()
        while waiting or running:
            done = self._next([*self._starting, *running], None if running else self._patience)
            # A call that says a worker has started has no input.
            worker, given = running.pop(done) if done in running else (self._starting.pop(done), [])
            try:
                output = ray.get(done)
            except ray.exceptions.RayTaskError as error:
                raise error.cause if isinstance(error.cause, InterpError) else error from None
            except ray.exceptions.RayError as error:
                self._replace(worker, error)
                waiting.extendleft(given)
                feed()
                continue
            if not given:
                self._started.append(worker)
            feed()
            if given:
                yield given[0], output
            else:
                worker.actor.warm.remote(self._setup)

    def _next(self, calls: list[Any], seconds: float | None) -> Any:
        if done := self.ray.wait(calls, timeout=seconds)[0]:
            return done[0]
        raise InterpError(
            f"Ray started no worker with {self._threads} CPU(s) and {self._gpus:g} GPU(s) in "
            f"{seconds} s: end the work that holds them (see `ray status`), ask for smaller "
            f"workers with more {spelled('ray_workers')} or fewer {spelled('ray_gpus')}, or leave "
            f"out {spelled('ray')}"
        )

    def _replace(self, worker: "_Worker", error: Exception) -> None:
        if worker.restarts == _RESTARTS:
            raise InterpError(
                f"a Ray worker keeps dying ({type(error).__name__}): check that it has memory "
                f"and phase-interp; with {spelled('out')}, a rerun does only what is missing"
            ) from None
        self.ray.kill(worker.actor)
        self._started = [other for other in self._started if other is not worker]
        self._patience = _FOR_START
        self._start(worker.restarts + 1)


@dataclass(eq=False)
class _Worker:
    actor: Any
    restarts: int


def _layout(nodes: list[dict[str, float]], options: ClusterOptions) -> tuple[int, int, float]:
    """How many workers, and each one's CPUs and GPUs. A worker lies on one machine, and its
    fraction of a GPU on one GPU."""
    machines = [(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in nodes]
    cpus, gpus = map(sum, zip(*machines, strict=True))
    each = min(1, gpus) if options.ray_gpus is None else options.ray_gpus
    if each > 1 and each % 1:
        raise InterpError(f"above 1, Ray takes only a whole number for {spelled('ray_gpus')}")

    def room(threads: int) -> int:
        shares = (gpu // each if each >= 1 else gpu * int(1 / each) for _, gpu in machines)
        limits = shares if each else repeat(cpus)
        return int(sum(map(min, (cpu // threads for cpu, _ in machines), limits)))

    count = options.ray_workers or room(1)
    if not 0 < count <= room(1):
        ways = [f"use {spelled('ray_workers', room(1))}"] * bool(room(1))
        has_cpus = max(1, count) <= cpus
        ways.append(f"lower {spelled('ray_gpus')}" if has_cpus else "give Ray more CPUs")
        raise InterpError(
            f"{max(1, count)} worker(s) with {each:g} GPU(s) each do not fit on Ray's {cpus} CPUs "
            f"and {gpus} GPUs, since each needs a CPU and none spans two machines or parts of two "
            f"GPUs: {', or '.join(ways)}"
        )
    return count, max(t for t in range(1, cpus + 1) if room(t) >= count), each


class _Actor:
    def __init__(self, threads: int, flags: bool) -> None:
        self._threads = threads
        self._states: list[Any] = []
        self._spelling = as_flags if flags else nullcontext

    def ready(self) -> None:
        """Answers once Ray has found room. Nothing slow, such as importing torch, comes before."""

    def warm(self, setup: list[Any]) -> None:
        """Set up while another worker has the first task. A failure shows again in ``run``."""
        with suppress(InterpError):
            self.run(setup, lambda *_: None, None)

    def run(self, setup: list[Any], task: Callable[[Any, Input], Output], given: Input) -> Output:
        if not self._states:
            import_module("torch").set_num_threads(self._threads)
        with self._spelling():
            self._states = self._states or [import_module("ray").get(setup[0])()]
            return task(self._states[0], given)
