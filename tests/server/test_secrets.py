"""A canary in each private place of a request, and a search of every file and stream."""

import json
import subprocess

import httpx
import pytest

import interp
from interp.options.shared import ServerOptions
from interp.server import transport
from tests.helpers.servers import Engine, serving

# Each holds "qzx", which is in no ordinary output. So a part of one, or a quoted one, is found too.
KEY, PASSWORD, QUERY = "sk-qzxKey01qzx", "qzxPassword", "qzxQuery"
FIELDS = {"api_key": "qzxField-0123456789-qzx", "meta": {"tags": ["é\"qzx'\\ Nested"]}}
EXTRA = ["--extra-body", json.dumps(FIELDS), "--key-env", "MY_KEY"]
ITEM = {"document": "cat Alice dog Bob", "question": "dog", "answer": "Bob"}
COMMANDS = ["measure", "audit", "filler", "compare"]


@pytest.fixture(scope="module")
def model():
    return interp.load("w4s4", device="cpu")


@pytest.fixture
def run(command, tmp_path, monkeypatch):
    """Runs a command on a server, and fails if a canary is in what it printed or wrote."""
    monkeypatch.setattr(transport, "_FIRST_PAUSE", 0.001)
    monkeypatch.setenv("MY_KEY", KEY)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "items.jsonl").write_text(json.dumps(ITEM))
    own = {
        "measure": ["--examples", 1],
        "audit": ["items.jsonl"],
        "compare": ["w4s4", "--examples", 1],
    }

    def run(name, url, *flags):
        served = ["--model", url, "--tokenizer", "w4s4", "--modulus", 2] if url else []
        ran = command(name, *own.get(name, []), *served, *flags)
        assert "qzx" not in (ran.out + ran.err).lower()
        files = [path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".png"]
        assert [path for path in files if b"qzx" in path.read_bytes().lower()] == []
        return ran

    return run


def echoing(engine):
    def handle(path, headers, body):
        status, more, data = engine(path, headers, body)
        if body and status == 200:
            request = json.loads(body)
            echo = f"{headers['authorization']} {json.dumps(request['meta'])} {request['meta']}"
            reply = json.loads(data) | {"provider": request["api_key"], "system_fingerprint": echo}
            reply["choices"][0]["text"] += f" {request['api_key']} {echo}"
            data = json.dumps(reply).encode()
        return status, more, data

    return handle


@pytest.mark.parametrize("name", COMMANDS)
def test_nothing_private_is_in_a_result(run, model, name):
    with serving(echoing(engine := Engine(model, key=KEY))) as url:
        if name != "compare":
            assert run(name, url, *EXTRA, "--dry-run").code == 0
        assert run(name, url, *EXTRA, "--out", "run").code == 0
        assert run(name, url, *EXTRA, "--out", "run", "--json").code == 0
    assert all(request.items() >= FIELDS.items() for request in engine.requests)
    if name in ("measure", "compare"):
        assert run("report", None, "run", "--out", "page.html").code == 0


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.parametrize("status", [200, 307, 400, 401, 422, 503])
def test_nor_in_an_error_that_quotes_the_request(run, name, status):
    def handle(path, headers, body):
        if not body:
            return 200, {}, b'{"data": [{"id": "m"}]}'
        value = json.loads(body)["api_key"]
        quoted = f"{value[:6]}...{value[-7:]} x{value.upper()}x {headers['authorization']}"
        error = {"message": f"bad input {quoted} {json.loads(body)['meta']} {body[-99:]}"}
        return status, {"location": f"/v2?key={QUERY}"}, json.dumps({"error": error}).encode()

    with serving(handle) as url:
        ran = run(name, url, *EXTRA, "--out", "run", "--retries", 1)
    assert ran.code == 2
    assert ("bad input" in ran.err) == (status not in (307, 401))


@pytest.mark.parametrize("name", [*COMMANDS, "ablate", "score"])
def test_nor_in_a_mistake(run, model, name):
    with serving(engine := Engine(model)) as url:
        host = url.removeprefix("http://")
        private = [f"me:{PASSWORD}@{host}", f"{host}?key={QUERY}"]
        for address in [scheme + x for x in private for scheme in ("http://", "htp://", "")]:
            assert run(name, address).code == 2
        assert run(name, url, "--tokenizer", f"http://{private[0]}").code == 2
        body = json.dumps(FIELDS)
        for flags in [
            *(["--extra-body", x] for x in (body[:-1], f"[{body}]", f'{{"model": "{KEY}"}}')),
            ["--extra-bdy", body],
            [f"--extra={body}"],
            ["--extra-body", *body.split()],
            ["--key-env", KEY],
        ]:
            assert run(name, url, *flags).code == 2
    assert engine.requests == []


def test_a_value_that_is_the_answer_is_judged_though_it_is_hidden(tmp_path):
    def answers(ids, reply):
        reply["choices"][0]["text"] = " positive"

    (items := tmp_path / "items.jsonl").write_text(json.dumps(ITEM | {"answer": "positive"}))
    how = {"tokenizer": "code-mini", "modulus": 2, "max_tokens": 1, "progress": False}
    how["extra_body"] = {"guided_choice": ["positive", "negative"]}
    with serving(engine := Engine(interp.load("code-mini", device="cpu"), edit=answers)) as url:
        first = interp.audit_documents(url, items, out=tmp_path / "a", **how)
        (tmp_path / "b").mkdir()
        (tmp_path / "b/replies.jsonl").write_text(log := (tmp_path / "a/replies.jsonl").read_text())
        engine.requests.clear()
        again = interp.audit_documents(url, items, out=tmp_path / "b", **how)
    assert (first.mean, again.mean, engine.requests) == (1, 1, [])
    assert "positive" not in log + str(again.rows.reply.tolist())


def test_a_saved_command_takes_the_fields_from_the_shell(model):
    with serving(Engine(model)) as url:
        result = interp.measure_phases(url, tokenizer="w4s4", examples=1, extra_body=FIELDS)
    script = result.manifest.command.replace("python", r"printf '%s\n'", 1)
    env = {"EXTRA_BODY": json.dumps(FIELDS)}
    words = subprocess.check_output(["/bin/sh", "-c", script], env=env, text=True).splitlines()
    assert json.loads(words[words.index("--extra-body") + 1]) == FIELDS


@pytest.mark.parametrize(
    ("url", "is_sent"),
    [
        ("https://api.openai.com/v1", True),
        ("HTTPS://API.OpenAI.com:443", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com:8443/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://my-api.openai.com/v1", False),
        ("https://host.example/https://api.openai.com/v1", False),
        ("http://localhost:8000/v1", False),
    ],
)
def test_openais_key_goes_to_openai_alone_and_follows_no_redirect(monkeypatch, url, is_sent):
    seen = []

    def handle(self, request):  # In place of the network.
        seen.append(request.headers.get("authorization"))
        return httpx.Response(307, headers={"location": "https://elsewhere.example/v1/models"})

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", handle)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(interp.InterpError, match="redirects"):
        transport.Transport(url, ServerOptions()).send("/models", None, dict)
    assert seen == [f"Bearer {KEY}" if is_sent else None]


def test_a_401_says_how_to_give_a_key(run, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with serving(Engine(model, key=KEY)) as url:
        refused = run("measure", url)
        assert (refused.code, "--key-env MY_KEY" in refused.err) == (2, True)
        for name in ("MY_KEY", "OPENAI_API_KEY"):
            assert run("measure", url, "--key-env", name).code == 0
