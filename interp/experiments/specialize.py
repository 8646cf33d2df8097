"""Which heads matter only at their own phases."""

from functools import partial

from interp.experiments.ablate import knockout_job
from interp.options.specialize import SpecializeOptions
from interp.results.specialize import Specialization
from interp.runner.launch import Experiment, experiment


@experiment(SpecializeOptions)
def find_specialists(options: SpecializeOptions) -> Experiment[Specialization]:
    """Test which heads matter at some phases and not at others, with held-out confirmation.

    Heads are knocked out at the final position.
    """
    return Experiment(options, partial(knockout_job, kind=Specialization))
