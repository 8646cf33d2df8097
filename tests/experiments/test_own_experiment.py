"""Prompts, tasks and metrics of one's own."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import entropy

import interp

QUIET = {"progress": False}
DOTS = " ." * 12
ITEMS = [
    {"document": f"cat Alice dog Bob{DOTS}", "question": "dog", "answer": "Bob"},
    {"document": f"owl Emma fox Carl cat Bob{DOTS}", "question": "fox", "answer": "Carl"},
]


def final(model, prompts):
    return model(prompts.tokens, last=1)[:, 0]


@pytest.mark.parametrize(
    "options", [{"examples": 3}, {"task": ITEMS}, {"examples": 3, "vary_query": True}]
)
def test_make_prompts_gives_what_an_experiment_asks(default, options):
    prompts = interp.make_prompts(default, **options)
    rows = interp.measure_phases(default, **options, **QUIET).rows
    for name in ("example", "phase", "position", "gold"):
        assert getattr(prompts, name).tolist() == rows[name].tolist()
    logprob = final(default, prompts).log_softmax(dim=1)[range(len(prompts)), prompts.gold]
    assert logprob.numpy() == pytest.approx(rows.logprob, abs=1e-4)


def test_swapped_twins_have_the_other_answer(default):
    prompts = interp.make_prompts(default, examples=4)
    clean = prompts[prompts.phase == 0]
    corrupt = clean.swapped()
    assert (clean.tokens != corrupt.tokens).any(dim=1).all()
    assert (
        final(default, corrupt).argmax(dim=1).tolist()
        == corrupt.gold.tolist()
        == clean.rival.tolist()
    )
    assert torch.equal(corrupt.swapped().tokens, clean.tokens)


def test_a_list_a_dataframe_and_a_file_are_one_task(default, tmp_path):
    frame = pd.DataFrame(ITEMS).rename(columns={"document": "Context"})
    frame.to_csv(tmp_path / "items.csv", index=False)
    rows = [
        interp.measure_phases(default, task=x, **QUIET).rows
        for x in (ITEMS, frame, tmp_path / "items.csv")
    ]
    assert rows[0].equals(rows[1])
    assert rows[0].equals(rows[2])


def test_a_corrupt_prompt_is_what_is_patched_from(default):
    item = ITEMS[0] | {"corrupt": f"cat Alice dog Emma{DOTS}", "corrupt_answer": "Emma"}
    prompts = interp.make_prompts(default, task=[item])
    texts = [default.to_string(x.tokens, by_row=True) for x in (prompts, prompts.swapped())]
    assert [text.replace("Bob", "Emma") for text in texts[0]] == texts[1]
    site = "blocks.12.hook_resid_post"
    rows = interp.attribute_phases(default, "patch", sites=site, task=[item], **QUIET).rows
    assert rows.predicted[8:].tolist() == final(default, prompts.swapped()).argmax(dim=1).tolist()


def test_kl_and_an_mlp_knockout_equal_scipy_and_a_plain_hook(default):
    prompts, options = (
        interp.make_prompts(default, examples=2),
        {"examples": 2, "mode": "zero", **QUIET},
    )
    with default.hooks(
        [
            (
                "blocks.12.hook_mlp_out",
                lambda x, hook: x.index_fill(1, torch.tensor([x.shape[1] - 1]), 0),
            )
        ]
    ):
        edited = final(default, prompts)
    expected = entropy(
        final(default, prompts).double().softmax(1), edited.double().softmax(1), axis=1
    )
    result = interp.ablate_heads(default, "L12MLP", metric="kl", **options)
    assert result.change["L12MLP"] == pytest.approx(expected.reshape(2, 8).mean(axis=0), abs=1e-4)


def test_a_metric_of_ones_own_is_saved_and_never_resumed(default, tmp_path):
    def gold_logprob(logits, prompts):
        return logits.log_softmax(dim=-1)[range(len(prompts)), prompts.gold]

    options = {"examples": 2, "out": tmp_path, **QUIET}
    interp.ablate_heads(default, "L12H3", metric=gold_logprob, **options)
    result = interp.load_result(tmp_path)
    assert np.allclose(result.rows["metric"], result.rows.logprob, atol=1e-4)
    assert result.change["L12H3"][0] < -1
    with pytest.raises(interp.InterpError, match="another run"):
        interp.ablate_heads(default, "L12H3", metric=lambda logits: logits[:, 0], **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": lambda logits: logits.mean()}, "one finite number for each prompt"),
        ({"metric": lambda logits: logits[:, -1, 5]}, r"\[prompt, vocab\]"),
        ({"metric": lambda logits: logits[:, 0] / 0}, "NaN or infinity"),
        ({"metric": "kl"}, "compares an edit"),
        ({"metric": "custom"}, "the function itself"),
        ({"task": []}, "no rows"),
        ({"task": ["cat Alice"]}, "row 1: expected a mapping"),
        ({"task": [ITEMS[0] | {"corrupt": "cat Alice"}]}, "14 token.s. fewer"),
    ],
)
def test_mistakes(default, options, message):
    with pytest.raises(interp.InterpError, match=message):
        interp.measure_phases(default, examples=1, **options, **QUIET)


def test_examples_takes_a_files_first_items(default):
    result = interp.measure_phases(default, task=ITEMS, examples=1, **QUIET)
    assert (result.manifest.item_names, len(result.rows)) == (("item 1",), 8)


@pytest.mark.parametrize("task", ["codes", ITEMS])
def test_a_task_that_cannot_be_averaged_says_so(task):
    with pytest.raises(interp.InterpError, match="average is for needle suites"):
        interp.measure_phases("code-mini", task=task, average=2, examples=1, **QUIET)
