"""Locking host memory, against a fake CUDA runtime that holds an error as the real one does."""

import pytest
import torch

import interp
from interp.models.deepseek.host import page_locked
from interp.models.deepseek.matrices import Packed


class FullRuntime:
    last_error = 0

    def cudaHostRegister(self, *_):
        self.last_error = 2
        return self.last_error

    def launch(self, *_, device):
        """After each launch torch reads the last error, which clears it."""
        assert device == "cuda"
        error, self.last_error = self.last_error, 0
        if error:
            raise torch.AcceleratorError("CUDA error: out of memory")


def test_a_failed_lock_leaves_no_error_for_the_next_kernel(monkeypatch):
    matrix, runtime = Packed(torch.zeros(4, 4), None, 1), FullRuntime()
    monkeypatch.setattr(torch.cuda, "cudart", lambda: runtime)
    monkeypatch.setattr(torch, "ones", runtime.launch)
    with pytest.raises(interp.InterpError, match="could not lock"):
        page_locked({"w": matrix})
    assert runtime.last_error == 0
