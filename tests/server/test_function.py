"""A function in a server's place, against the local model that it calls."""

import json
import threading
from functools import partial

import numpy as np
import pytest
import torch

import interp
from interp import InterpError
from interp.options.shared import ServerOptions
from interp.options.values import ReplyFunction
from interp.server.function import Caller
from interp.tasks.tokenizer import HubTokenizer
from tests.helpers.models import VOCAB, hf_network

QUIET = {"progress": False}
FEW = {"examples": 2, **QUIET}
FACTS = "cat Alice dog Bob fox Carl owl Emma" + " ." * 20


class Lookup:
    """Says the word after the last one's first mention, unless that is at the ``weak`` phase."""

    def __init__(self, weak=3, fails_after=None):
        self.weak, self.fails_after, self.asked = weak, fails_after, []

    def __call__(self, ids, limit):
        if len(self.asked) == self.fails_after:
            raise MemoryError("the engine is full")
        self.asked.append(tuple(ids))
        at = ids.index(ids[-1])
        return [ids[at + (at % 4 != self.weak)], *[ids[-1]] * (limit - 1)]


@pytest.fixture(scope="module")
def model():
    return interp.load("w4s4", device="cpu")


@pytest.fixture
def items(tmp_path):
    (path := tmp_path / "items.csv").write_text(
        f"document,question,answer\n{FACTS},dog,Bob\n{FACTS},fox,Carl\n"
    )
    return path


def generating(model):
    return lambda ids, limit: model.generate(torch.tensor([ids]), limit)


def test_it_is_judged_as_the_model_that_it_calls(model, items):
    served = interp.wrap(generating(model), model.tokenizer, name="mine")
    ours, theirs = (interp.measure_phases(x, modulus=4, **FEW) for x in (model, served))
    assert theirs.rows.correct.tolist() == ours.rows.correct.tolist()
    assert 0 < theirs.mean < 1
    assert theirs.to_dict()["phases"] == "absolute"
    assert "server" not in repr(theirs)
    asked = {"modulus": 4, "max_tokens": 2, **QUIET}
    ours, theirs = (interp.audit_documents(x, items, **asked).rows for x in (model, served))
    assert theirs[["reply", "correct"]].equals(ours[["reply", "correct"]])


def test_compare_takes_it_beside_a_local_model(model):
    served = interp.wrap(generating(model), "w4s4", name="mine")
    found = interp.compare_models([model, served], max_tokens=1, memory=1, **FEW).to_dict()
    assert found["models"]["mine"]["change_by_phase"] == [0] * 4


@pytest.mark.parametrize("tokenizer", ["w4s4", None])
def test_a_filler_sweep_shows_which_candidate_it_says(model, tokenizer):
    served = interp.wrap(Lookup(), tokenizer or model.tokenizer)
    sweep = interp.sweep_filler(served, f"{FACTS} cat", [" Alice", " cat"], **QUIET)
    assert sorted(sweep.difference["plain"]) == [-1] * 4 + [1] * 12
    assert sweep.period == 4


def test_questions_of_one_haystack_come_in_a_row_and_once(model):
    reply = Lookup()
    asked = {"examples": 4, "questions": 4, "modulus": 4, "records": 24, "length": 300, **QUIET}
    served = interp.wrap(reply, model.tokenizer)
    cost = interp.dry_run(interp.measure_phases, served, **asked)
    assert not reply.asked
    assert interp.measure_phases(served, **asked).accuracy.tolist() == [1, 1, 1, 0]
    assert (cost.requests, cost.prompt_tokens) == (16, sum(map(len, reply.asked)))
    starts = [ids[:-1] for ids in reply.asked]
    assert [len({*starts[at : at + 4]}) for at in range(0, 16, 4)] == [1] * 4


def test_an_exception_stops_the_run_and_a_rerun_asks_what_is_missing(model, tmp_path):
    def measure(reply, **more):
        served = interp.wrap(reply, model.tokenizer)
        return interp.measure_phases(served, examples=3, modulus=4, **QUIET, **more)

    broken, mended, whole = Lookup(fails_after=10), Lookup(), Lookup()
    with pytest.raises(InterpError, match=r"MemoryError.*the engine is full") as raised:
        measure(broken, out=tmp_path)
    assert isinstance(raised.value.__cause__, MemoryError)
    assert measure(mended, out=tmp_path).rows.equals(measure(whole).rows)
    assert mended.asked == whole.asked[:4] + whole.asked[10:]  # One example shows it unchanged.
    assert interp.load_result(tmp_path).accuracy.tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize("left", ["everything", "rows", "replies"])
def test_a_changed_function_is_not_resumed(model, tmp_path, left):
    def measure(reply):
        served = interp.wrap(reply, model.tokenizer)
        return interp.measure_phases(served, modulus=4, out=tmp_path, **FEW)

    first = measure(Lookup())
    assert measure(Lookup()).accuracy.tolist() == first.accuracy.tolist()
    for path in tmp_path.glob({"rows": "replies.jsonl", "replies": "rows/*"}.get(left, "none")):
        path.unlink()
    with pytest.raises(InterpError, match="holds another run"):
        measure(Lookup(weak=2))


def test_it_is_called_from_the_callers_thread_and_may_change_its_argument(model):
    threads = set()

    def reply(ids, limit):
        threads.add(threading.current_thread())
        ids += Lookup()(ids, limit)
        return ids

    with pytest.warns(UserWarning, match="concurrency has no effect"):
        found = interp.measure_phases(
            interp.wrap(reply, model.tokenizer), modulus=4, concurrency=8, **FEW
        )
    assert found.accuracy.tolist() == [1, 1, 1, 0]
    assert threads == {threading.current_thread()}


def answer_to(said, tokenizer, prompt, limit):
    function = ReplyFunction(lambda ids, limit: said, tokenizer, "reply")
    caller = Caller(function, tokenizer, ServerOptions())
    answer = caller.send("", caller.form.body(prompt, limit, False))
    return answer.text, answer.ending


def test_a_reply_may_have_any_usual_form(v4_tokenizer):
    words = HubTokenizer(v4_tokenizer)
    prompt = [v4_tokenizer.bos_token_id, *words.encode("The capital of France is", False)]
    for text, tail, ending in ((" Paris, of", "", "length"), (" Paris", " and", "stop")):
        ids = words.encode(text + (tail and v4_tokenizer.eos_token + tail), False)
        forms = [ids, tuple(ids), np.array(ids), [ids], [*torch.tensor(ids)], iter(ids)]
        forms += [torch.tensor([prompt + ids]), [torch.tensor(ids)], words.decode(ids)]
        forms += [[words.decode(prompt + ids)], words.decode(prompt[1:] + ids)]
        assert {answer_to(said, words, prompt, 3) for said in forms} == {(text, ending)}
    assert answer_to([torch.tensor(ids[0])], words, prompt, 3) == (" Paris", "stop")
    assert answer_to(" Paris", words, prompt, 3) == (" Paris", "stop")


@pytest.mark.parametrize(
    "said",
    [None, [0.5], [[1], [2]], [-100], {1: 2}, b"a", [1, 2, 3], [9, *range(8), 1], " cat" * 5],
    ids=repr,
)
def test_what_is_not_one_reply_is_refused(model, said):
    with pytest.raises(InterpError, match="reply returned"):
        answer_to(said, model.tokenizer, list(range(8)), 2)


def test_a_model_that_ends_at_once_is_wrong_and_a_lost_text_is_unjudged(v4_tokenizer, items):
    def audit(said):
        served = interp.wrap(lambda ids, limit: said, v4_tokenizer)
        return interp.audit_documents(served, items, modulus=4, **QUIET)

    assert audit([v4_tokenizer.eos_token_id]).rows.correct.tolist() == [0] * 8
    with pytest.raises(InterpError, match="empty"):
        audit("")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda f: interp.wrap(Lookup()), "needs its tokenizer"),
        (lambda f: interp.wrap(len, ["a"]), "max_new_tokens"),
        (lambda f: interp.wrap(Lookup(), ["a"], stride=4), "nn.Module"),
        (lambda f: interp.ablate_heads(f), "no weights"),
        (lambda f: interp.compare_models(f, each="CycleGates(1)"), "function"),
        (partial(interp.measure_phases, metric="logprob"), "no probabilities"),
        (partial(interp.measure_phases, average=2), "no probabilities"),
        (partial(interp.measure_phases, interventions="CycleGates(1)"), "local model"),
        (partial(interp.measure_phases, ray=True), "local model"),
    ],
)
def test_what_a_function_cannot_do_is_refused_before_any_call(model, call, cause):
    with pytest.raises(InterpError, match=cause):
        call(interp.wrap(Lookup(fails_after=0), model.tokenizer))


def test_a_quantised_cache_that_is_refused_as_a_model_runs_as_a_function(tmp_path):
    network, words = hf_network("llama"), [f"w{n}" for n in range(VOCAB)]
    network.generation_config.update(
        cache_implementation="quantized", cache_config={"backend": "fp8"}
    )
    with pytest.raises(InterpError, match=r"interp\.wrap a function"):
        interp.wrap(network, words)
    said = {}

    def reply(ids, limit):
        said[tuple(ids)] = network.generate(torch.tensor([ids]), max_new_tokens=limit)
        return said[tuple(ids)]

    item = {"document": " ".join(words[1:9]), "question": "w3", "answer": "w4"}
    (path := tmp_path / "items.json").write_text(json.dumps([item]))
    served = interp.wrap(reply, [".", *words[1:]])
    rows = interp.audit_documents(served, path, modulus=2, max_tokens=3, **QUIET).rows
    texts = {served.tokenizer.decode(ids[0, -3:].tolist()) for ids in said.values()}
    assert {*rows.reply} == texts


@pytest.mark.parametrize("reply", [Lookup(weak=None), lambda ids, limit: [0]], ids=["all", "none"])
def test_no_metric_is_advised_that_needs_probabilities(model, reply):
    (warning,) = (
        x
        for x in interp.measure_phases(interp.wrap(reply, model.tokenizer), **FEW).warnings()
        if "too near" in x
    )
    assert ["records=" in warning, "logprob" in warning] == [True, False]
