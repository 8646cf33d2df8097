"""The released models' sizes, as the fused kernels see them."""

import torch

from interp.kernels.trials import Sizes

FLASH = Sizes(torch.bfloat16, 64, 1, 512, 64, 128, 4, 4096, entries=True, rotary_pairs=32)
QWEN = Sizes(torch.bfloat16, 24, 2, 256, 4, 128, 4, 2560, entries=False)
GLM = Sizes(torch.bfloat16, 64, 1, 512, 32, 128, 4, 4096, entries=False)
MINIMAX = Sizes(torch.bfloat16, 64, 4, 128, 4, 128, 1, 6144, entries=False, choices=4)
