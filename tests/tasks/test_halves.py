"""Examples to choose on, and others to test on."""

import pytest

import interp

NAMES = "Alice Bob Carl Emma".split()


def asked(model, items, **options):
    result = interp.measure_phases(model, task=items, modulus=2, progress=False, **options)
    return list(result.manifest.item_names)


def test_the_halves_of_a_file_share_no_document(default):
    items = [
        {"id": f"{name} {key}", "document": f"cat {name} dog {name}", "question": key}
        | {"answer": name, "fact": key}
        for name in NAMES
        for key in ("cat", "dog")
    ]
    assert asked(default, items, half=1) == ["Alice cat", "Alice dog", "Carl cat", "Carl dog"]
    assert asked(default, items, half=2, examples=3) == ["Bob cat", "Bob dog", "Emma cat"]
    assert asked(default, items[:2], half=2) == ["Alice dog"]
    with pytest.raises(interp.InterpError, match="two items"):
        asked(default, items[:1], half=2)


@pytest.mark.slow
def test_the_halves_of_a_text_share_no_copy():
    from interp.options.tasks import TextSpec
    from interp.runner.described import subject_of

    subject = subject_of(interp.load("code-mini"))

    def places(half):
        task, _ = TextSpec(half=half).build(subject)
        return {*task._by_split["evaluation"]}

    first, second = places(1), places(2)
    assert first.isdisjoint(second)
    assert first | second == places(None)


def test_a_suite_has_no_halves(default):
    with pytest.raises(interp.InterpError, match="seed"):
        interp.measure_phases(default, half=1)
