"""From a run's options to its evaluator. A wrong name is refused before torch is imported."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from interp.checkpoints.locate import is_replication, locate
from interp.options.values import LocalModel, Output, ServedModel, Setup
from interp.runner.evaluator import Evaluator
from interp.runner.job import MakeJob


@contextmanager
def opened(setup: Setup, output: Output, rehearsed: Sequence[MakeJob] = ()) -> Iterator[Evaluator]:
    """Before a large download, the jobs to be ``rehearsed`` are made without the weights."""
    model = setup.model
    if isinstance(model, ServedModel):
        from interp.runner.served import open_served

        with open_served(model, setup.task, setup.scoring, output) as served:
            yield served
        return
    is_dear = model.is_named and _is_large_download(model)
    from interp.runner.local import open_local

    if is_dear and not output.dry_run:
        with open_local(model, setup.task, setup.scoring, replace(output, dry_run=True)) as dry:
            for make in rehearsed:
                make(dry)
            dry.budget.with_weights_loaded().require_one_prompt(dry.task.length)
    with open_local(model, setup.task, setup.scoring, output) as local:
        yield local


def _is_large_download(model: LocalModel) -> bool:
    source = locate(model.source, model.placement.get("revision"))
    if not isinstance(source, str) or is_replication(source):
        return False
    from interp.checkpoints.contents import has_adapter
    from interp.checkpoints.download import is_large_download
    from interp.checkpoints.tuned import base_of

    return is_large_download(base_of(source) if has_adapter(source) else source)
