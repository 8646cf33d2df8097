"""A V4 with real weak phases in transformers' own server, against the same weights here."""

import json
from pathlib import Path

import pytest

import interp
from tests.helpers.programs import transformers_server
from tests.helpers.servers import at_phase, rewriting, serving

FOLDER = str(Path(__file__).parents[2] / "artifacts" / "v4-code")
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with transformers_server(FOLDER, tmp_path_factory.mktemp("transformers")) as url:
        yield url


def test_its_weak_phases_are_the_models_own(url, command):
    summary = json.loads(command("compare", url, FOLDER, "--examples", 12, "--json").out)
    served, local = (summary["models"][name] for name in (f"{FOLDER} (served)", FOLDER))
    assert served["accuracy"] == local["accuracy"]
    assert served["gap"] > 0
    found = served["agreement"]
    assert (found["verdict"], found["sent_as"], found["verdict_only"]) == ("same", "text", 0)
    assert (found["compared"], found["changed"], found["tipped"]) == ([12] * 4, [0] * 4, [0] * 4)


def test_a_fault_in_front_of_it_is_named(url):
    model = interp.load(FOLDER, device="cpu")
    is_hit = at_phase(model, 2, examples=12)

    def fault(request, reply):
        if is_hit(request["prompt"]):
            reply["choices"][0]["text"] = " while"

    with serving(rewriting(url, after=fault)) as proxy:
        result = interp.compare_models([model, proxy], examples=12, progress=False)
    (found,) = result.agreement.values()
    assert (found.verdict, found.phases) == ("differs", [2])


def test_a_wrong_name_is_told_the_right_one(url):
    with pytest.raises(interp.InterpError, match="artifacts/v4-code"):
        interp.measure_phases(url, served_model="v4-code", examples=1, progress=False)
