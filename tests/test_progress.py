import time

import tqdm.std

from interp.common.progress import progress_bar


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
