"""Which heads matter only at their own phases."""

from functools import partial

from interp.common.options import takes
from interp.experiments.ablate.job import knockout_job
from interp.experiments.ablate.options import Knockouts
from interp.experiments.specialize.options import SpecializeOptions
from interp.experiments.specialize.result import Specialization
from interp.runner.loop import run


@takes(SpecializeOptions)
def find_specialists(options: SpecializeOptions) -> Specialization:
    """Test which heads matter at some phases and not at others, with held-out confirmation.

    Heads are knocked out at the final position.
    """
    job = partial(knockout_job, options.part(Knockouts), kind=Specialization)
    return run(options.parsed(), job)
