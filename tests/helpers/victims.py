"""Runs for other processes to do, so that a test can kill them."""

import multiprocessing
import resource
import signal
import sys

import interp.ablate
import interp.train

SUITE = ["--examples", "230", "--records", "4", "--length", "40"]
SWEEP = ["--all", "--model", "reference", "--device", "cpu", *SUITE]

# A child forks from a server that has done the slow imports, so it starts at once.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "interp.experiments.ablate.job",
        "interp.training.job",
        "interp.plots.maps",
        "tests.helpers.victims",
    ]
)


def start(name, *arguments, largest_file=None):
    process = _context.Process(target=_run, args=(name, [*map(str, arguments)], largest_file))
    process.start()
    return process


def _run(name, arguments, largest_file):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if largest_file is not None:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
        # The limit would also hit the file that captures the output.
        sys.stderr = sys.stdout = open("/dev/null", "w")  # noqa: SIM115
    sys.exit(getattr(interp, name).main(arguments))
