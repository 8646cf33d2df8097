import re
import time

import pytest
import tqdm.std

import interp
from interp.common import progress
from interp.common.progress import progress_bar
from tests.experiments.test_audit import lab_items


def test_the_time_left_counts_the_whole_of_a_long_step(monkeypatch):
    now = 0.0
    monkeypatch.setattr(time, "time", lambda: now)
    monkeypatch.setattr(tqdm.std, "time", lambda: now)
    with progress_bar("measure", 100, "examples", shown=True, done=20) as bar:
        for _ in range(2):
            now += 9
            bar.show_time()
            now += 1
            bar.update(20)
        assert "60/100 [00:20<00:20,  2.00 examples/s]" in str(bar)


SMALL = {"model": "reference", "examples": 2, "memory": 0.01}
RUNS = {
    "measure": lambda: interp.measure_phases(**SMALL),
    "ablate": lambda: interp.ablate_heads(heads="L1H0", mode="zero", **SMALL),
    "gates": lambda: interp.analyse_gates(knockouts=False, **SMALL),
    "each": lambda: interp.compare_models(
        "reference", each="ZeroHead(1, 0)", examples=2, memory=0.01
    ),
    "audit": lambda: interp.audit_documents("reference", [*lab_items(2)], memory=0.01),
    "theory": lambda: interp.train_idealised(runs=2, steps=8),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_of_one_shard_shows_its_way_to_the_end(name, monkeypatch):
    seen = []

    def watch(bar, field, value):
        vars(bar)[field] = value
        if field == "into_step" and value:
            seen.append((bar.n, int(re.search(r"(\d+)%", str(bar))[1])))

    monkeypatch.setattr(progress._Bar, "__setattr__", watch)
    RUNS[name]()
    finished, shown = zip(*seen, strict=True)
    assert set(finished) == {0}
    assert list(shown) == sorted(shown)
    assert 0 < shown[0] <= 50
    assert 85 < shown[-1] <= 100
