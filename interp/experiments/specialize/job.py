"""Which heads matter only at their own phases."""

from functools import partial

from interp.experiments.ablate.job import knockout_job
from interp.experiments.specialize.options import SpecializeOptions
from interp.experiments.specialize.result import Specialization
from interp.runner.launch import Experiment, experiment


@experiment(SpecializeOptions)
def find_specialists(options: SpecializeOptions) -> Experiment[Specialization]:
    """Test which heads matter at some phases and not at others, with held-out confirmation.

    Heads are knocked out at the final position.
    """
    return Experiment(options, partial(knockout_job, kind=Specialization))
