"""Print the tables of ``docs/benchmarks.md``: ``python -m benchmarks [TABLE ...]``."""

import argparse
import platform

import torch

from benchmarks import (
    estimates,
    eviction,
    flash,
    flash_gpu,
    gpu,
    haystack,
    kernels,
    long,
    overhead,
    periods,
    presses,
    ray_workers,
    sweep,
)
from benchmarks.timing import print_table
from interp.runner.environment import library_versions

TABLES = {
    "sweep": sweep.rows,
    "overhead": overhead.rows,
    "haystack": haystack.rows,
    "haystack-profiles": haystack.profile_rows,
    "long": long.rows,
    "ray": ray_workers.rows,
    "estimates": estimates.rows,
    "periods": periods.rows,
    "weights": flash.weights_rows,
    "streamed": flash.streamed_rows,
    "eviction": eviction.rows,
    "eviction-memory": eviction.memory_rows,
    "presses": presses.rows,
    "flash": flash.full_rows,
    "v41": flash.v41_rows,
}
if torch.cuda.is_available():
    TABLES |= {
        "gpu": gpu.rows,
        "kernels-gpu": kernels.rows,
        "flash-gpu": flash_gpu.rows,
        "accuracy-gpu": flash_gpu.accuracy_rows,
    }

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    names = parser.parse_args().tables or TABLES
    if unknown := set(names) - set(TABLES):
        parser.error(f"no table {min(unknown)}: choose among {', '.join(TABLES)}")
    print(f"{platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    if torch.cuda.is_available():
        print(f"{torch.cuda.get_device_name()}, Triton {library_versions('triton')['triton']}")
    for name in names:
        print(f"\n{name}\n")
        print_table(TABLES[name]())
