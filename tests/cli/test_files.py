"""No command replaces a file that it did not write, or one that was edited since."""

import shutil
from xml.etree import ElementTree

import matplotlib.image
import pytest

import interp
from tests.fixtures.make import FEW

DOCUMENT = "cat Alice dog Bob fox Carl" + " ." * 20


@pytest.fixture(scope="module")
def result():
    return interp.measure_phases(**FEW)


@pytest.mark.parametrize("name", ["a.png", "a.svg", "a.PDF", "a.html"])
def test_only_an_untouched_file_of_ours_is_replaced(result, tmp_path, name):
    write = interp.build_report(result).save if name.endswith("html") else result.save_figure
    write(ours := tmp_path / name)
    write(shutil.copy(ours, tmp_path / f"copied-{name}"))
    data = ours.read_bytes()
    for theirs in (b"", b"%PDF-1.4 mine", data + b" ", data[:99] + b"note" + data[99:]):
        ours.write_bytes(theirs)
        with pytest.raises(interp.InterpError, match=name):
            write(ours)
        assert ours.read_bytes() == theirs


def test_a_sealed_figure_still_opens(result, tmp_path):
    for name in ("a.png", "a.svg"):
        result.save_figure(tmp_path / name)
    assert matplotlib.image.imread(tmp_path / "a.png").ndim == 3
    assert ElementTree.parse(tmp_path / "a.svg").getroot().tag.endswith("svg")


def test_a_command_refuses_its_own_input_as_a_figure_before_it_runs(command, tmp_path):
    (source := tmp_path / "document.svg").write_text(DOCUMENT)
    asked = ["--question", "dog", "--answer", "Bob", "--out", tmp_path / "run"]
    done = command("audit", source, *asked, "--figure", source)
    assert (done.code, source.read_text(), (tmp_path / "run").exists()) == (2, DOCUMENT, False)


def test_a_rerun_leaves_what_the_user_put_in_its_folder(tmp_path):
    (source := tmp_path / "report.txt").write_text(DOCUMENT)
    asked = {"question": "dog", "answer": "Bob", "out": tmp_path / "run", "progress": False}
    interp.audit_documents("reference", source, **asked)
    for name in (names := ("task.jsonl", "figure.png", "notes.txt")):
        (tmp_path / "run" / name).write_text("mine")
    for _ in range(2):
        interp.audit_documents("reference", source, **asked)
    assert {(tmp_path / "run" / name).read_text() for name in names} == {"mine"}
    assert sorted(x.name for x in tmp_path.glob("run/*.png")) == ["figure-2.png", "figure.png"]
