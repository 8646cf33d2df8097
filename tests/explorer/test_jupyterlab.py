"""A trace's live view in a real JupyterLab, which this test starts on the loopback interface."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest

CELL = """import interp
prompt = "cat Alice dog Bob fox Carl owl Emma . . . . . . . . dog"
interp.trace_prompt("default", prompt, answer="Bob", progress=False)"""
OFFLINE = [
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]


@pytest.fixture
def server(tmp_path):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)], metadata=kernel)
    nbformat.write(notebook, tmp_path / "trace.ipynb")
    homes = {f"JUPYTER_{x}_DIR": str(tmp_path / x) for x in ("CONFIG", "DATA", "RUNTIME")}
    environment = os.environ | homes | {"PYTHONPATH": str(Path(__file__).parents[2])}
    flags = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--expose-app-in-browser",
    ]
    launch = [sys.executable, "-m", "jupyterlab", *flags, *OFFLINE]
    with subprocess.Popen(launch, cwd=tmp_path, env=environment) as process:
        try:
            # It writes this second file once the first is whole.
            while not [*tmp_path.glob("RUNTIME/jpserver-*-open.html")]:
                assert process.poll() is None
                time.sleep(0.2)
            yield json.loads(next(tmp_path.glob("RUNTIME/jpserver-*.json")).read_text())
        finally:
            process.terminate()


@pytest.mark.slow
def test_the_slider_and_the_head_menu_work_without_a_kernel(browser, server):
    page = browser.new_page(viewport={"width": 1400, "height": 1100})
    page.set_default_timeout(180_000)
    page.goto(f"{server['url']}lab/tree/trace.ipynb?token={server['token']}")
    context = "window.jupyterapp?.shell.currentWidget?.sessionContext"
    page.wait_for_function(f"{context}?.kernelDisplayStatus === 'idle'")
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
    view = page.frame_locator("iframe[title='Phase explorer']")
    view.locator("#trace-head").select_option("L12H3")
    page.evaluate(f"{context}.shutdown()")

    def shown():
        key = int(view.locator(".cell.key").get_attribute("data-position"))
        return (
            key,
            view.locator("#trace-answer").inner_text(),
            view.locator("#trace-readout").inner_text(),
        )

    first = shown()[0]
    view.locator("#dots").fill(str(-first % 8))
    key, answer, readout = shown()
    assert (key % 8, "✓ right" in answer) == (0, True)
    assert "L12H3 takes most from  Bob" in readout  # The token has a space of its own.
    view.locator("#trace-head").select_option("L0H0")
    assert shown()[:2] == (key, answer)
    assert shown()[2].startswith("L0H0")
    view.locator("#dots").fill(str((7 - first) % 8))
    assert (shown()[0] % 8, "✗ wrong" in shown()[1]) == (7, True)
    page.close()
