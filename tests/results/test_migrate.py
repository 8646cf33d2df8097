"""An old folder says where it follows an old rule, also once it is saved in today's format."""

import json
import shutil
from pathlib import Path

import pytest

import interp

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize(("version", "words"), [("v1", "no repairs"), ("v2", "old rule")])
def test_old_stages_keep_their_note_and_their_blame_when_saved_again(version, words, tmp_path):
    old = interp.load_result(FIXTURES / version / "results" / "attribute-stages")
    again = interp.load_result(old.save(tmp_path))
    assert words in str(again)
    assert words in interp.build_report(again).html
    assert again.to_dict()["blame"] == old.to_dict()["blame"]


def test_new_stages_have_one_account():
    how = {"examples": 1, "records": 4, "progress": False}
    summary = interp.attribute_phases("reference", "stages", **how).to_dict()
    assert ("blame" in summary, summary["notes"]) == (False, [])
    assert len(summary["repairs"]["blamed"]) == summary["modulus"]


def test_an_old_sample_counts_its_first_examples():
    folder = FIXTURES / "v1" / "results" / "measure"
    saved = json.loads((folder / "manifest.json").read_text())["sample"]
    assert "first" not in saved
    held = {prompt["example"] for prompt in saved["prompts"]}
    assert set(range(interp.load_result(folder).manifest.sample.first)) == held


def test_version_1_refuses_an_emptied_cell_without_a_checksum(tmp_path):
    folder = shutil.copytree(FIXTURES / "v1" / "results" / "measure", tmp_path / "old")
    (shard,) = (folder / "rows").glob("*.csv")
    shard.write_text(shard.read_text().rpartition(",")[0] + ",\n")
    with pytest.raises(interp.InterpError, match="damaged"):
        interp.load_result(folder)
