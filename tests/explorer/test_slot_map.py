"""Groups of channels on the explorer's knockout map."""

import pytest

import interp
from tests.helpers import planted
from tests.helpers.pages import attributes, knockout, plotted


@pytest.mark.slow
def test_a_group_shows_its_test_and_its_gates(visit):
    circuit = planted.channel_circuit()
    result = interp.ablate_heads(circuit, "slots", **planted.SUITE)
    gates = interp.analyse_gates(circuit, knockouts=False, **planted.SUITE)
    page = visit(interp.build_report([result, gates]))
    assert page.locator("#map [role=option]").count() == 4
    knockout(page, "L0S2").click()
    page.fill("#phase", "2")
    random, readout = result.slot_groups["L0S2"].random_change, page.inner_text("#map-readout")
    assert "serves phase 2" in readout
    assert f"{-100 * random[2]:.1f}" in readout.partition("Random groups")[2]
    assert page.locator("#gates .channels").count() == 2
    assert attributes(page, "#gates [data-slot]", "data-slot")[:1] == ["2"]
    for kind, change in [("edited", result.change["L0S2"]), ("moved", random)]:
        assert plotted(page, "#group", kind)[0] == pytest.approx(100 * change, abs=1e-3)
