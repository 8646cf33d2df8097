"""Train the paper's idealised model many times, and count the phases left uncovered."""

import argparse
import sys
from collections.abc import Sequence

import interp
from interp.cli.command import Command, Summary
from interp.cli.shared import add_cluster_options
from interp.options.theory import Setting


def main(argv: Sequence[str] | None = None) -> int:
    command = Command("theory", __doc__, ["", "--slots 8 --heads 4 --out runs/theory"])
    for name, field in Setting.model_fields.items():
        explanation = f"{field.description} (default: {field.default})"
        command.add_argument(f"--{name}", type=type(field.default), metavar="N", help=explanation)
    command.add_argument("--out", metavar="DIR", help="save rows and figure here; a rerun resumes")
    add_cluster_options(command, without=["ray-gpus"])
    return command.run(argv, _theory)


def _theory(arguments: argparse.Namespace) -> Summary:
    given = {
        k: v for k, v in vars(arguments).items() if k in Setting.model_fields and v is not None
    }
    Setting.parse(given, "")
    cluster = {"ray": arguments.ray, "ray_workers": arguments.ray_workers}
    return interp.train_idealised(out=arguments.out, **cluster, **given)


if __name__ == "__main__":
    sys.exit(main())
