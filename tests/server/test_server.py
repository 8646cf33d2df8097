"""A model behind a server, against the same model in this process."""

import json
import socket
import threading

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import interp
from interp.server import transport
from tests.helpers.servers import Engine, Proxy, Refusal, serving

ASK = {"tokenizer": "reference", "examples": 4, "progress": False}
KEY = "sk-do-not-show-0123456789"


@pytest.fixture(scope="module")
def model():
    return interp.load("reference", device="cpu")


@pytest.fixture(scope="module")
def local(model):
    return interp.measure_phases(model, examples=4, progress=False)


@pytest.fixture(autouse=True)
def _quick_and_keyless(monkeypatch):
    monkeypatch.setattr(transport, "_FIRST_PAUSE", 0.001)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


@pytest.mark.slow
def test_the_period_is_found_from_outside(default, command):
    with serving(Engine(default)) as url:
        asked = ["--model", url, "--tokenizer", "default", "--examples", 20, "--json"]
        summary = json.loads(command("measure", *asked).out)
    assert (summary["period"], summary["worst_phase"], summary["phases"]) == (8, 7, "absolute")


@pytest.mark.parametrize("dialect", ["vllm", "sglang", "llamacpp", "text"])
def test_outcomes_are_those_of_the_local_model(model, local, dialect):
    engine = Engine(model, dialect)
    with serving(engine) as url:
        served = interp.measure_phases(url, **ASK, concurrency=3)
    same = ["example", "phase", "position", "gold", "predicted", "correct"]
    assert_frame_equal(served.rows[same], local.rows[same], check_dtype=False)
    listed = served.rows.logprob.notna()
    assert 0 < listed.sum() < len(listed)
    assert np.allclose(served.rows.logprob[listed], local.rows.logprob[listed], atol=1e-4)
    assert isinstance(engine.requests[-1]["prompt"], str if dialect == "text" else list)
    assert engine.most_in_flight <= 3
    assert None in served.to_dict()["gold_probability"]
    assert "relative" not in str(served)


@pytest.mark.slow
def test_a_hidden_template_makes_phases_relative():
    with serving(Engine(interp.load("w4s4", device="cpu"), "hosted")) as url:
        result = interp.measure_phases(url, **ASK | {"tokenizer": "w4s4", "examples": 8})
    assert result.to_dict()["phases"] == "relative"
    assert "differ from ours by +3 tokens" in str(result)
    assert result.accuracy[:4].round().tolist() == [0, 1, 1, 0]  # Locally 1, 1, 0, 0.


def test_a_server_that_reports_no_lengths_gives_relative_phases(model):
    with serving(Engine(model, edit=lambda _, reply: reply.pop("usage"))) as url:
        assert "does not report" in str(interp.measure_phases(url, **ASK))


def test_faults_on_the_way_change_nothing(model):
    with serving(Engine(model)) as url, serving(proxy := Proxy(url)) as faulty:
        direct, through = (interp.measure_phases(at, **ASK) for at in (url, faulty))
    assert set(proxy.injected) == set(Proxy.FAULTS)
    assert_frame_equal(through.rows, direct.rows)


def test_retry_after_is_waited_for_unless_it_is_too_long(model, monkeypatch):
    waits, engine, pauses = [], Engine(model), ["7", "9000"]

    class Stopped(threading.Event):
        def wait(self, timeout=None):
            waits.append(timeout)

    def throttled(*request):
        return (429, {"retry-after": pauses.pop(0)}, b"{}") if request[2] else engine(*request)

    monkeypatch.setattr(transport, "Event", Stopped)
    with serving(throttled) as url, pytest.raises(interp.InterpError, match="pause of 9000 s"):
        interp.measure_phases(url, **ASK)
    assert waits == [7]


def filtered(reply):
    reply["choices"][0] |= {"text": "", "finish_reason": "content_filter"}


def blocked(reply):
    raise Refusal(400, "The prompt triggered our content management policy")


def cut_short(reply):
    reply["usage"]["prompt_tokens"] -= 5


def spent_thinking(reply):
    reply["choices"][0] |= {"text": "", "logprobs": None}


@pytest.mark.parametrize(
    ("spoil", "ending"),
    [(filtered, "refused"), (blocked, "refused"), (cut_short, "moved"), (spent_thinking, "length")],
)
def test_a_refused_or_truncated_request_is_not_a_wrong_answer(
    model, local, spoil, ending, tmp_path
):
    (first,) = {*local.manifest.sample.prompts[0].ending[-1:]}

    def edit(ids, reply):
        if len(ids) > 100 and ids[-1] == first:
            spoil(reply)

    with serving(Engine(model, edit=edit)) as url:
        result = interp.measure_phases(url, **ASK, out=tmp_path)
    summary = interp.load_result(tmp_path).to_dict()
    assert summary == result.to_dict()
    assert summary["unjudged"] == {ending: 8}
    assert summary["n"] == [3] * 8
    others = local.rows[local.rows.example > 0]
    assert summary["accuracy"] == pytest.approx(others.groupby("phase").correct.mean().tolist())


def test_a_server_that_cuts_every_prompt_is_stopped(model):
    def edit(ids, reply):
        reply["usage"]["prompt_tokens"] = min(len(ids), 64)

    cut = pytest.raises(interp.InterpError, match="cuts long prompts short")
    with serving(Engine(model, edit=edit)) as url, cut:
        interp.measure_phases(url, **ASK)


def test_the_wrong_tokenizer_is_noticed(model):
    def theirs(path, headers, body):
        text = b'"prompt":"' in body.replace(b" ", b"")
        return Engine(model, edit=lambda _, r: text and cut_short(r))(path, headers, body)

    with serving(theirs) as url, pytest.raises(interp.InterpError, match="give the tokenizer of"):
        interp.measure_phases(url, **ASK)


def test_a_rerun_sends_only_what_is_missing_and_a_dry_run_counts_it(model, tmp_path):
    def dies(ids, reply):
        if len(engine.requests) > 12:
            raise Refusal(500, "engine died")

    engine, options = Engine(model, edit=dies), ASK | {"out": tmp_path, "concurrency": 1}
    with serving(engine) as url:
        whole = interp.dry_run(interp.measure_phases, url, **options)
        assert (whole.requests, whole.prompt_tokens, whole.reply_tokens) == (32, 32 * 111, 32)
        assert engine.requests == []
        assert list(tmp_path.iterdir()) == []
        with pytest.raises(interp.InterpError, match=r"answered 500 \(engine died"):
            interp.measure_phases(url, **options)
    with (tmp_path / "replies.jsonl").open("a") as log:
        log.write('{"format_version": 1, "requ')
    with serving(engine := Engine(model)) as url:
        assert interp.dry_run(interp.measure_phases, url, **options).requests == 22
        resumed = interp.measure_phases(url, **options)
        assert len(engine.requests) == 22
        interp.measure_phases(url, **options | {"examples": 5})
        assert len(engine.requests) == 30
        assert_frame_equal(resumed.rows, interp.measure_phases(url, **ASK).rows)


def test_averaging_shifts_through_a_server_never_contradicts_the_local_model(default):
    few = {"examples": 2, "average": 4, "progress": False}
    with serving(Engine(default)) as url:
        served = interp.measure_phases(url, tokenizer="default", **few).rows
    assert served.correct.notna().all()
    assert served.correct.tolist() == interp.measure_phases(default, **few).rows.correct.tolist()


def test_logprob_is_refused_where_the_server_left_it_out(model):
    with serving(Engine(model)) as url, pytest.raises(interp.InterpError, match="is unknown"):
        str(interp.measure_phases(url, **ASK, metric="logprob"))


@pytest.mark.parametrize(
    ("engine", "flags", "cause"),
    [
        ({"key": "another"}, ["--key-env", "OPENAI_API_KEY"], "refused the key in OPENAI_API_KEY"),
        ({}, ["--served-model", "lba"], "no model 'lba'; nearest: lab"),
        ({"dialect": "llamacpp"}, ["--served-model", "lba"], "no model 'lba'"),
        ({"context": 100}, [], "111 tokens is too long for the server"),
        ({}, ["--key-env", KEY], "name of an environment variable"),
        ({}, ["--device", "cpu"], "for a local model"),
        ({}, ["--ray"], "for a local model"),
        ({}, ["--task", "ids", "--api", "chat"], "raw ids cannot"),
    ],
)
def test_lasting_faults_stop_at_once(model, command, monkeypatch, engine, flags, cause):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with serving(engine := Engine(model, **engine)) as url:
        run = command("measure", "--model", url, "--tokenizer", "reference", *flags)
    assert (run.code, run.err.count("\n")) == (2, 1)
    assert cause in run.err
    assert KEY[3:] not in run.err
    assert len(engine.requests) < 16


def test_a_dead_server_and_a_silent_one_are_named(command):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/v1"
        assert "no reply in time" in command("measure", "--model", url, "--timeout", 0.05).err
    assert "is not reachable" in command("measure", "--model", url).err


def test_the_key_is_sent_and_never_saved_or_shown(model, command, monkeypatch, tmp_path):
    def parrot(ids, reply):
        reply["choices"][0]["text"] += f" {KEY}"

    monkeypatch.setenv("MY_KEY", KEY + "\n")
    with serving(Engine(model, key=KEY, edit=parrot)) as url:
        flags = ["--tokenizer", "reference", "--key-env", "MY_KEY", "--examples", 1]
        run = command("measure", "--model", url, *flags, "--out", tmp_path)
        in_address = command("measure", "--model", url.replace("//", f"//me:{KEY}@"))
    assert (run.code, in_address.code) == (0, 2)
    assert KEY not in run.out + run.err + in_address.err
    assert not any(KEY.encode() in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())


@pytest.mark.parametrize(
    "name", ["ablate", "specialize", "gates", "cycle", "attribute", "rebalance"]
)
def test_commands_that_need_hooks_say_so(model, command, name):
    with serving(engine := Engine(model)) as url:
        flags = ["--model", url, "--served-model", "lab", *["--all"] * (name == "ablate")]
        assert "no weights or activations" in command(name, *flags).err
    assert engine.requests == []
