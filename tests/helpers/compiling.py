"""Compile the twins for a GPU that is not here: ``python -m tests.helpers.compiling 90 232448``.

It prints a line of JSON for each kernel. Triton must not be in its interpreter, so tests run this
in a process of its own.
"""

import json
import sys
from types import SimpleNamespace
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget

from interp.kernels.attention import attend
from interp.kernels.indexer import index_scores
from interp.kernels.trials import trials
from interp.kernels.twins import twin_of
from tests.helpers.sizes import FLASH, GLM, MINIMAX, QWEN


def compiled(capability, shared, launches):
    """The kernels that these launches would build, with Triton's own specialisations."""
    target, kernels, run = GPUTarget("cuda", capability, 32), {}, triton.JITFunction.run
    driver = SimpleNamespace(
        get_current_target=lambda: target,
        get_current_device=lambda: capability,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(driver)

    def only_compile(function, *arguments, warmup, **named):
        kernel = run(function, *arguments, warmup=True, **named)
        kernels[kernel.hash] = kernel

    with (
        patch.object(triton.JITFunction, "run", only_compile),
        patch("interp.kernels.tiles.shared_memory", lambda device: shared),
    ):
        for kernel, arguments in launches:
            twin_of(kernel)(*arguments)
    return list(kernels.values())


if __name__ == "__main__":
    cpu = torch.device("cpu")
    others = (trial for sizes in (QWEN, GLM, MINIMAX) for trial in trials(sizes, cpu))
    selectors = [trial for trial in others if trial[0] in (attend, index_scores)]
    for kernel in compiled(*map(int, sys.argv[1:]), [*trials(FLASH, cpu), *selectors]):
        found = {"name": kernel.name, "shared": kernel.metadata.shared}
        print(json.dumps(found | {"tensor_cores": "mma" in kernel.asm["ptx"]}))
