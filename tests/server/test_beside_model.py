"""Whether a server, or a function, answers as its model does."""

import json

import pytest
import torch

import interp
from interp.tasks.tokenizer import WordTokenizer
from tests.helpers.servers import Engine, at_phase, serving

ASK = {"examples": 6, "progress": False}


@pytest.fixture(scope="module")
def model():
    return interp.load("w4s4", device="cpu")


@pytest.fixture(scope="module")
def local(model):
    return interp.measure_phases(model, **ASK)


class Altered:
    """A model whose logits are changed, given the prompt's ids."""

    def __init__(self, model, change):
        self.model, self.change = model, change

    def __call__(self, ids, last):
        return self.change(ids, self.model(ids, last=last))

    def __getattr__(self, name):
        return getattr(self.model, name)


def unlisted(_, reply):
    reply["choices"][0].pop("logprobs", None)


def beside(model, engine, **options):
    with serving(engine) as url:
        return interp.compare_models([model, url], **ASK | options).agreement["lab"]


def test_a_rows_margin_is_the_least_lead_up_to_its_first_wrong_token(model, local):
    best = model(interp.make_prompts(model, examples=6).tokens)[:, -1].topk(2).values
    assert local.rows.margin.tolist() == pytest.approx((best[:, 0] - best[:, 1]).tolist(), abs=1e-4)

    item = {"document": "cat Alice dog Bob owl", "question": "cat", "answer": "Alice dog Bob"}
    rows = interp.measure_phases(model, task=[item], progress=False).rows
    answer = model.tokenizer.encode(item["answer"])
    for prompt, margin in zip(
        interp.make_prompts(model, task=[item]).tokens, rows.margin, strict=True
    ):
        tokens, leads = prompt.tolist(), []
        for token in answer:
            values, ids = model(tokens)[0, -1].topk(2)
            leads.append(float(values[0] - values[1]))
            if ids[0] != token:
                break
            tokens.append(token)
        assert margin == pytest.approx(min(leads), abs=1e-4)


@pytest.mark.parametrize(("dialect", "edit"), [("vllm", None), ("text", unlisted)])
def test_a_faithful_server_is_the_same(model, dialect, edit):
    found = beside(model, Engine(model, dialect, edit=edit))
    assert (found.verdict, found.phases) == ("same", [])
    assert not found.changed.any()
    assert not found.tipped.any()
    assert found.bound == pytest.approx(1 - 0.05 ** (1 / 6))


def test_rounding_tips_near_ties_and_is_not_blamed(model):
    """At phases 2 and 3 this model only guesses, so nothing can be said if many of those tip."""
    draws, guess = torch.Generator().manual_seed(0), at_phase(model, 2, examples=1)

    def noisy(_, logits):
        return logits + 0.49 * torch.rand(logits.shape, generator=draws)

    def tip_one(ids, logits):
        return logits.scatter(2, logits.argmax(2, keepdim=True), -9.0) if guess(ids) else logits

    found = beside(model, Engine(Altered(model, tip_one)))
    assert (found.verdict, found.changed.sum(), found.tipped.sum()) == ("same", 0, 1)
    found = beside(model, Engine(Altered(model, noisy)), concurrency=1)
    assert (found.verdict, found.changed.sum()) == ("unknown", 0)
    assert "phases 2, 3" in " ".join(found.findings())


@pytest.mark.parametrize("order", [1, -1])
def test_a_fault_is_named_in_either_order_and_saved(model, command, tmp_path, order):
    is_hit = at_phase(model, 1, examples=6)
    engine = Engine(Altered(model, lambda ids, x: x.roll(-is_hit(ids), dims=2)), edit=unlisted)
    with serving(engine) as url:
        flags = [*["w4s4", url][::order], "--examples", 6, "--out", tmp_path]
        found = json.loads(command("compare", *flags, "--json").out)["models"]["lab"]["agreement"]
    assert (found["verdict"], found["phases"], found["model"]) == ("differs", [1], "w4s4")
    assert (found["compared"], found["changed"]) == ([6] * 4, [0, 6, 0, 0])
    assert found["unevenness_p"] < 0.05
    apart = interp.compare_models([tmp_path / "models" / name for name in "01"])
    for saved in (interp.load_result(tmp_path), apart):
        assert saved.to_dict()["models"]["lab"]["agreement"] == found
        assert "from w4s4 at phase 1:" in str(saved)


def test_other_wrong_answers_show_where_the_accuracy_does_not(model):
    """Every answer of the model is clear and wrong."""
    items = [
        {
            "document": f"cat {name} dog Bob . . . . . . . .",
            "question": "cat",
            "answer": "Bob",
            "fact": "cat",
        }
        for name in ("Alice", "Carl", "Emma", "Tim")
    ]
    engine = Engine(model, edit=lambda _, reply: reply["choices"][0].update(text=" Fred"))
    with serving(engine) as url:
        result = interp.compare_models([model, url], task=items, progress=False)
    assert result.to_dict()["models"]["lab"]["change_by_phase"][0] == 0
    assert 0 in result.agreement["lab"].phases


def test_a_reply_that_is_judged_more_freely_is_no_change():
    """The answer's second word is in capitals. That makes the model wrong, and its server right."""
    model = interp.load("default", device="cpu")
    item = {"document": "cat Alice dog Bob" + " ." * 12, "question": "dog", "answer": "Bob"}
    prompt = interp.make_prompts(model, task=[item]).tokens[:1]
    first, second = model.to_string(model.generate(prompt, 2)[0, -2:]).split()
    words = model.tokenizer.words
    model.tokenizer = WordTokenizer([second.upper() if x == "Fred" else x for x in words])
    item |= {"answer": f"{first} {second.upper()}", "fact": "dog"}
    with serving(Engine(model)) as url:
        result = interp.compare_models([model, url], task=[item], progress=False)
    assert max(result.to_dict()["models"]["lab"]["change_by_phase"]) == 1
    assert result.agreement["lab"].changed.sum() == 0


def test_other_tokens_give_no_verdict(model):
    def with_start_token(_, reply):
        reply["usage"]["prompt_tokens"] += 1

    def uncounted(_, reply):
        del reply["usage"]

    for engine in (
        Engine(model, "hosted"),
        Engine(model, edit=with_start_token),
        Engine(model, "text", edit=uncounted),
    ):
        found = beside(model, engine, examples=2)
        assert (found.verdict, found.to_dict()["other_tokens"]) == ("unknown", 8)
        assert "tokens" in found.findings()[0]


def test_lost_replies_do_not_pass_for_the_same(model):
    is_hit, count = at_phase(model, 2, examples=6), iter(range(99))

    def lose(ids, reply):
        if is_hit(ids) and next(count) % 2:
            reply["choices"][0] = {"text": "", "finish_reason": "stop"}

    found = beside(model, Engine(model, edit=lose))
    assert (found.verdict, found.to_dict()["compared"]) == ("unknown", [6, 6, 3, 6])
    assert "phase 2" in " ".join(found.findings())


def test_a_function_is_compared_as_a_server_is(model):
    is_hit = at_phase(model, 0, examples=6)

    def reply(ids, count):
        return model.generate(ids[is_hit(ids) * 2 :], count)[0, -count:]

    function = interp.wrap(reply, model.tokenizer)
    (found,) = interp.compare_models([function, model], **ASK).agreement.values()
    assert (found.verdict, found.phases) == ("differs", [0])


def test_a_saved_result_names_the_tokenizer_and_an_old_one_gets_no_verdict(model, local):
    assert beside(local, Engine(model)).verdict == "same"
    old = type(local)(local.manifest, local.rows.drop(columns="margin"))
    found = beside(old, Engine(model))
    assert (found.verdict, len(found.findings())) == ("unknown", 1)


@pytest.mark.slow
def test_the_server_is_asked_the_task_that_the_model_is():
    """A haystack's questions depend on the local window, which a server does not say."""
    model = interp.load("v4-mini", device="cpu")
    assert beside(model, Engine(model), examples=2, questions=2).verdict == "same"


def test_other_prompts_are_refused_before_they_are_sent(model, local):
    with (
        serving(engine := Engine(model)) as url,
        pytest.raises(interp.InterpError, match="same prompts"),
    ):
        interp.compare_models([local, url], seed=1, progress=False)
    assert len(engine.requests) < len(local.rows) / 2
