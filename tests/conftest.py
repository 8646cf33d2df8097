import functools
import importlib
import os
from types import SimpleNamespace

import pytest
from hypothesis import settings

import interp

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def default():
    return interp.load(device="cpu")


@pytest.fixture(scope="session")
def from_hub():
    """Loads a model by id. Without a network the test is skipped, except in CI."""

    @functools.cache
    def load(name):
        try:
            return interp.load(name, device="cpu")
        except interp.InterpError as error:
            if "hub did not supply" in str(error) and not os.environ.get("CI"):
                pytest.skip(str(error))
            raise

    return load


@pytest.fixture
def command(capsys):
    """Runs a command in this process."""

    def run(name, *arguments):
        capsys.readouterr()
        code = importlib.import_module(f"interp.{name}").main([str(a) for a in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(code=code, out=out, err=err)

    return run
