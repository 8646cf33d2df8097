import pytest

from interp.stats import resampling


@pytest.fixture
def fewer_draws(monkeypatch):
    monkeypatch.setattr(resampling, "DRAWS", 299)
