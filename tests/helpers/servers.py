"""Servers on loopback: one in front of a hooked model, and a proxy that injects faults."""

import json
import random
import re
import threading
from collections import Counter, deque
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

import interp

_ONE_PASS = threading.Lock()
HOSTED_FIELDS = {"model", "messages", "temperature", "max_completion_tokens"}


class Refusal(Exception):
    """A status and a message."""


@contextmanager
def serving(handle):
    """``handle(path, headers, body)`` gives status, headers and bytes, or ``None`` to hang up."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            if (reply := handle(self.path, self.headers, body)) is not None:
                status, headers, data = reply
                self.send_response(status)
                for name, value in {"content-length": len(data), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def _in_common(ours, theirs):
    pairs = [*zip(ours, theirs, strict=False)]
    return next((n for n, (a, b) in enumerate(pairs) if a != b), len(pairs))


class Cache:
    """A prefix cache of whole ``block``s, by salt. A prompt is stored once it has been answered.

    It holds the last ``slots`` prompts. With ``after=2``, as at DeepSeek, a prefix hits only once
    two prompts have had it. ``field`` is where hits are reported. ``log`` has each prompt's length
    and hits.
    """

    def __init__(self, block=1, slots=9999, after=1, field="details"):
        self.block, self.after, self.field = block, after, field
        self.held, self.log = deque(maxlen=slots), []

    def hits(self, request, ids):
        same = [held for salt, held in [*self.held] if salt == request.get("cache_salt")]
        shared = sorted(_in_common(held, ids[:-1]) for held in same)
        if request.get("cache_prompt") is False or len(shared) < self.after:
            return 0
        return shared[-self.after] // self.block * self.block

    def store(self, request, ids, hits, reply):
        self.held.append((request.get("cache_salt"), ids))
        self.log.append((len(ids), hits))
        if self.field == "details":
            reply["usage"]["prompt_tokens_details"] = {"cached_tokens": hits}
        elif self.field == "timings":
            reply["timings"] = {"cache_n": hits}
        elif self.field:
            reply["usage"][self.field] = hits


class Engine:
    """Speaks like ``vllm``, ``sglang`` or ``llamacpp``; ``text`` takes no ids, and ``hosted`` only
    chat, with a hidden template of three tokens. ``edit`` may change a reply, given its prompt."""

    def __init__(
        self, model, dialect="vllm", key=None, context=4096, edit=None, top=20, cache=None
    ):
        self.model, self.dialect, self.key = model, dialect, key
        self.context, self.edit, self.top, self.cache = context, edit, top, cache
        self.requests, self.in_flight, self.most_in_flight = [], 0, 0

    def __call__(self, path, headers, body):
        try:
            if self.key and (given := headers.get("authorization")) != f"Bearer {self.key}":
                raise Refusal(401, f"Incorrect API key provided: {given}")
            listed = {"data": [{"id": "lab", "owned_by": self.dialect}]}
            reply = listed if path == "/v1/models" else self.complete(path, json.loads(body))
        except Refusal as refusal:
            status, message = refusal.args
            return status, {}, json.dumps({"error": {"message": message, "code": status}}).encode()
        return 200, {}, json.dumps(reply).encode()

    def complete(self, path, request):
        self.requests.append(request)
        chat, ids = path == "/v1/chat/completions", self.read(path, request)
        if len(ids) > self.context:
            raise Refusal(400, f"This model's maximum context length is {self.context} tokens")
        hits = self.cache and self.cache.hits(request, ids)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        with _ONE_PASS:
            count = request.get("max_tokens") or request["max_completion_tokens"]
            logprobs = self.model(ids, last=1)[0, 0].log_softmax(0)
            said = (
                self.model.generate(ids, count)[0, len(ids) :] if count > 1 else logprobs.argmax()
            )
            self.in_flight -= 1
        text = self.model.to_string(said)
        choice = {"message": {"content": text}} if chat else {"text": text}
        if listed := request.get("top_logprobs" if chat else "logprobs"):
            choice["logprobs"] = self.listing(logprobs.topk(min(listed, self.top)), chat, request)
        reply = {"choices": [choice | {"finish_reason": "length"}], "model": "lab"}
        reply["usage"] = {"prompt_tokens": len(ids)}
        if self.cache is not None:
            self.cache.store(request, ids, hits, reply)
        if self.edit is not None:
            self.edit(ids, reply)
        return reply

    def read(self, path, request):
        if request["model"] != "lab" and self.dialect != "llamacpp":
            raise Refusal(404, f"The model `{request['model']}` does not exist")
        if self.dialect == "hosted":
            if path != "/v1/chat/completions":
                raise Refusal(404, "Not found")
            if "max_tokens" in request:
                raise Refusal(400, "Use 'max_completion_tokens' instead of 'max_tokens'")
            if unknown := set(request) - HOSTED_FIELDS:
                raise Refusal(400, f"Unrecognized request argument: {min(unknown)}")
        if "messages" in request:
            text = " ".join(message["content"] for message in request["messages"])
            return [0, 0, 0, *self.model.tokenizer.encode(text)]
        if isinstance(request["prompt"], str):
            return self.model.tokenizer.encode(request["prompt"])
        if self.dialect == "text":
            raise Refusal(422, "prompt should be a valid string")
        return request["prompt"]

    def listing(self, top, chat, request):
        pairs = [(int(i), float(x)) for x, i in zip(*top, strict=True)]
        if chat or self.dialect == "llamacpp":
            listed = [{"token": self.model.to_string([i]), "logprob": x} for i, x in pairs]
            if self.dialect == "llamacpp":
                listed = [each | {"id": i} for each, (i, _) in zip(listed, pairs, strict=True)]
            return {"content": [listed[0] | {"top_logprobs": listed}]}
        by_id = request.get("return_tokens_as_token_ids")
        step = {f"token_id:{i}" if by_id else self.model.to_string([i]): x for i, x in pairs}
        return {"top_logprobs": [step]}


class Proxy:
    """Each request fails in up to two ways before it gets through."""

    FAULTS = {
        "429": (429, {"retry-after": "0"}, b'{"error": {"message": "slow down"}}'),
        "429 by date": (429, {"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, b"{}"),
        "503": (503, {}, b"<html>busy</html>"),
        "dropped": None,
        "malformed": (200, {}, b'{"choices": [{"te'),
        "half a body": (200, {"content-length": 999}, b'{"choices"'),
        "no choice": (200, {}, b'{"choices": []}'),
        "aborted": (200, {}, b'{"choices": [{"text": " x", "finish_reason": "abort"}]}'),
    }

    def __init__(self, target):
        self.target, self.tries, self.injected = target.removesuffix("/v1"), Counter(), Counter()
        self.client = httpx.Client()

    def __call__(self, path, headers, body):
        key = re.sub(rb'"cache_salt": ?"\w+"', b"", body)
        self.tries[key] += 1
        rng = random.Random(key)
        planned = rng.sample(list(self.FAULTS), rng.randint(0, 2))
        if self.tries[key] <= len(planned):
            self.injected[fault := planned[self.tries[key] - 1]] += 1
            return self.FAULTS[fault]
        reply = self.client.request("POST" if body else "GET", self.target + path, content=body)
        return reply.status_code, {}, reply.content


def at_phase(model, phase, **task):
    """Tells whether a prompt, as ids or as text, is one of the task's at this phase."""
    prompts = interp.make_prompts(model, **task)
    ids = [row[row >= 0].tolist() for row in prompts[prompts.phase == phase].tokens]
    return [*ids, *map(model.to_string, ids)].__contains__


def rewriting(target, before=lambda request: None, after=lambda request, reply: None):
    """A proxy, in which ``before`` may change a completion's request, and ``after`` its reply."""

    def handle(path, headers, body):
        url = target.removesuffix("/v1") + path
        key = {name: x for name, x in headers.items() if name.lower() == "authorization"}
        if not body:
            return 200, {}, client.get(url, headers=key).content
        before(request := json.loads(body))
        response = client.post(url, json=request, headers=key)
        reply = response.json()
        if response.is_success:
            after(request, reply)
        return response.status_code, {}, json.dumps(reply).encode()

    client = httpx.Client(timeout=300)
    return handle
