"""Ray's workers, each of which sets something up once and then takes tasks."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, nullcontext, suppress
from importlib import import_module
from itertools import islice
from typing import Any, Generic, TypeVar

from interp.common.advice import as_flags, spelled, uses_flags
from interp.errors import InterpError
from interp.options.shared import ClusterOptions
from interp.runner.ray_session import connected

State = TypeVar("State", covariant=True)
Input = TypeVar("Input")
Output = TypeVar("Output")

_RESTARTS = 3


class Pool(Generic[State]):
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
                f"{cpus} CPUs and {gpus:g} GPUs: lower {spelled('ray_workers')} or "
                f"{spelled('ray_gpus')}"
            )
        # A worker's threads follow its CPUs, which must fit on the smallest machine.
        nodes = [n["Resources"].get("CPU", 0) for n in ray.nodes() if n["Alive"]]
        sizes = range(1, int(max(nodes)) + 1)
        threads = max(t for t in sizes if sum(n // t for n in nodes) >= count)
        actor = ray.remote(_Actor).options(
            num_cpus=threads, num_gpus=each, max_restarts=_RESTARTS, max_task_retries=_RESTARTS
        )
        # In a list, Ray passes the reference itself, and a worker fetches the model only once.
        self._setup = [ray.put(setup)]
        self.actors = [actor.remote(threads, uses_flags()) for _ in range(count)]
        for each_actor in self.actors:
            stack.callback(ray.kill, each_actor)
        self._warmed = False

    def map(
        self, task: Callable[[State, Input], Output], inputs: Iterable[Input]
    ) -> Iterator[tuple[Input, Output]]:
        """Each input with its output, as they finish. A task may be run twice."""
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
                    f"and phase-interp; with {spelled('out')}, a rerun does only what is missing"
                ) from None
            feed(actor)
            yield given, output


class _Actor:
    def __init__(self, threads: int, flags: bool) -> None:
        import torch

        torch.set_num_threads(threads)
        self._states: list[Any] = []
        self._spelling = as_flags if flags else nullcontext

    def warm(self, setup: list[Any]) -> None:
        """Set up while another worker has the first task. A failure shows again in ``run``."""
        with suppress(InterpError):
            self.run(setup, lambda *_: None, None)

    def run(self, setup: list[Any], task: Callable[[Any, Input], Output], given: Input) -> Output:
        with self._spelling():
            self._states = self._states or [import_module("ray").get(setup[0])()]
            return task(self._states[0], given)
