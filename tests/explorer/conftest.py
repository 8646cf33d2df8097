import os
import shutil
from types import SimpleNamespace

import pytest

import interp
from tests.helpers import planted
from tests.helpers.pages import FEW

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@pytest.fixture(scope="session")
def lab(default, tmp_path_factory):
    """Results of the default model at two moduli, and of a planted circuit, saved in one tree."""
    runs, circuit = tmp_path_factory.mktemp("runs"), planted.lab_circuit()
    heads = ["L0H0", "L12H0", "L12H1", "L12H2", "L12H3"]
    return SimpleNamespace(
        runs=runs,
        measure=interp.measure_phases(default, examples=6, out=runs / "a/measure"),
        wide=interp.measure_phases(default, **FEW, modulus=16, out=runs / "a/wide"),
        ablate=interp.ablate_heads(default, heads, **FEW, mode="zero", out=runs / "a/ablate"),
        gates=interp.analyse_gates(default, **FEW, knockouts=False, out=runs / "a/gates"),
        cycle=interp.cycle_gates(default, [2, -1], **FEW, out=runs / "a/cycle"),
        circuit=interp.analyse_gates(circuit, **planted.SUITE, out=runs / "b"),
    )


@pytest.fixture(scope="session")
def whole(lab):
    return interp.build_report(lab.runs)


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if not os.environ.get("CI"):
        pytest.importorskip("playwright")
        if path is None:
            pytest.skip("no Chromium is installed")
    assert path, f"CI needs one of {BROWSERS}"
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield (browser := playwright.chromium.launch(executable_path=path, args=QUIET))
        browser.close()


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page offline. Any console message, error or further request fails the test."""
    context, trouble, file = browser.new_context(offline=True), [], tmp_path / "visited.html"

    def open_page(report, width=1200, address=""):
        file.write_text(getattr(report, "html", report), encoding="utf-8")
        page = context.new_page()
        page.set_default_timeout(10_000)
        page.set_viewport_size({"width": width, "height": 900})
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.on(
            "request", lambda r: r.url.startswith((file.as_uri(), "blob:")) or trouble.append(r.url)
        )
        page.goto(file.as_uri() + address)
        return page

    yield open_page
    context.close()
    assert not trouble
