"""HTTP with timeouts and retries. The key goes into one header and nowhere else."""

import os
import random
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from threading import Event
from typing import Any, TypeVar

import httpx

from interp.common.advice import spelled
from interp.errors import InterpError
from interp.options.shared import ServerOptions
from interp.server.secrets import Secrets
from interp.server.wire import Aborted

T = TypeVar("T")

_OPENAI, _OPENAI_KEY = "https://api.openai.com/", "OPENAI_API_KEY"
_TRANSIENT = {408, 429, 500, 502, 503, 504, 529}
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_RETRY_AFTER = 0.25, 20, 120
_CONNECT_SECONDS = 4
# Waiting out more of these would only hide that the server is down.
_MOST_RETRIES = {"is not reachable": 3, "accepts no connection": 1, "gave no reply in time": 2}
_DROPPED, _DROPS_TO_REFUSE = "dropped the connection", 3
_MALFORMED = (ValueError, KeyError, IndexError, TypeError, AttributeError, RecursionError)


class Rejected(InterpError):
    """The server will not do this request, however often it is sent.

    ``detail`` may quote the request, so it is never shown.
    """

    def __init__(self, message: str, status: int, detail: str) -> None:
        super().__init__(message)
        self.status, self.detail = status, detail.lower()


class Transport:
    """Set ``stopped`` to make the requests that wait for a retry give up."""

    def __init__(self, url: str, options: ServerOptions) -> None:
        self.url, self.options, self.stopped = _base_url(url), options, Event()
        self._key_env = options.key_env or _OPENAI_KEY * self.url.startswith(_OPENAI)
        self._key, self._has_answered = _read_key(self._key_env, options), False
        self.secrets = Secrets(self._key, options.extra_body or {})
        self._client = httpx.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx.Timeout(options.timeout, connect=_CONNECT_SECONDS),
            limits=httpx.Limits(max_connections=options.concurrency),
            follow_redirects=False,  # The key and the prompts are for this address alone.
        )

    def close(self) -> None:
        self._client.close()

    def send(
        self,
        route: str,
        body: Any,
        read: Callable[[Any], T],
        probing: bool = False,
        beta: bool = False,
    ) -> T:
        """What ``read`` makes of the reply to a POST, or with no ``body`` a GET.

        While ``probing``, a server error or a hang-up means that it does not know this kind of
        request.
        DeepSeek has some features only under ``beta``, in place of ``/v1``.
        """
        failures: Counter[str] = Counter()
        base = self.url.removesuffix("/v1").removesuffix("/beta") + "/beta" if beta else self.url
        while True:
            wait, detail = None, ""
            try:
                response = self._client.request("POST" if body else "GET", base + route, json=body)
                if response.is_success:
                    if not (error := (reply := response.json()).get("error")) or reply.get(
                        "choices"
                    ):
                        self._has_answered |= bool(body)
                        return read(reply)
                    # OpenRouter has sent its 200 by the time that its provider fails.
                    code = str(error.get("code") if isinstance(error, dict) else "")
                    response.status_code = int(code) if code.isdecimal() else 502
                self._raise_if_lasting(route, response, probing)
                cause, detail = f"answered {response.status_code}", self._shown(_detail(response))
                wait = _retry_after(response)
            except InterpError:
                raise
            except httpx.ConnectError as error:
                cause, detail = "is not reachable", self._shown(str(error))
            except httpx.ConnectTimeout:
                cause = "accepts no connection"
            except httpx.TimeoutException:
                cause, detail = (
                    "gave no reply in time",
                    f"the timeout is {self.options.timeout:g} s",
                )
            except httpx.HTTPError:
                cause = _DROPPED
            except Aborted as abort:
                cause, detail = "aborted its reply", self._shown(str(abort))
            except _MALFORMED:
                cause = "sent a reply that is not an OpenAI-style completion"
            failures[cause] += 1
            if (
                probing
                and body
                and failures[_DROPPED] >= min(_DROPS_TO_REFUSE, self.options.retries + 1)
            ):
                raise Rejected(f"{self.url}{route} {_DROPPED}: check the server's log", 0, "")
            if (
                failures.total() > self.options.retries
                or failures[cause] > _MOST_RETRIES.get(cause, self.options.retries)
                or (wait or 0) > _LONGEST_RETRY_AFTER
                or self.stopped.wait(_pause(failures.total()) if wait is None else wait)
            ):
                detail += f"; it asks for a pause of {wait:.0f} s" if wait else ""
                raise InterpError(
                    f"{self.url}{route} {cause}{detail and f' ({detail})'}, after "
                    f"{failures.total()} tries: check the server; with {spelled('out')}, a rerun "
                    "sends only what is missing"
                )

    def _shown(self, detail: str) -> str:
        return " ".join(self.secrets.scrub(detail).split())[:300]

    def _rejected(self, route: str, status: int, detail: str) -> Rejected:
        return Rejected(
            f"{self.url}{route} answered {status}: {self._shown(detail)}", status, detail
        )

    def _raise_if_lasting(self, route: str, response: httpx.Response, probing: bool) -> None:
        status = response.status_code
        # OpenRouter answers 403 to a prompt that it has flagged. So a key that has worked is good.
        flagged = any(word in response.text.lower() for word in ("moderation", "flagged"))
        about_key = any(word in response.text.lower() for word in ("key", "auth", "credential"))
        if status == 403 and (flagged or (self._has_answered and not about_key)):
            raise self._rejected(route, status, "the prompt was stopped by moderation")
        if status in (401, 403):
            # Such a reply often quotes part of the key, so none of it is shown.
            raise InterpError(f"{self.url} answered {status}: {self._about_the_key()}")
        if response.is_redirect:
            raise self._rejected(
                route, status, "it redirects, so give the address that it leads to"
            )
        spent = status == 429 and "insufficient_quota" in response.text
        transient = status in _TRANSIENT or (status == 402 and "retry-after" in response.headers)
        if not transient or spent or (probing and status == 500):
            raise self._rejected(route, status, _detail(response))

    def _about_the_key(self) -> str:
        name, option = self._key_env, spelled("key_env")
        if self._key:
            return f"it refused the key in {name}: set it again, or name another with {option}"
        if name:
            return f"it wants a key, and {name} is not set: set it, or name another with {option}"
        return (
            f"it wants a key. Put one in an environment variable, and name that, as in "
            f"{spelled('key_env', 'MY_KEY')}. Unless it is named, {_OPENAI_KEY} goes only to OpenAI"
        )


def _detail(response: httpx.Response) -> str:
    text = response.text
    with suppress(*_MALFORMED):
        error = response.json()
        error = error.get("error", error)
        text = str(error)
        codes = (f"[{error[k]}]" for k in ("param", "code") if isinstance(error.get(k), str))
        text = " ".join([error["message"], *codes])
    return text.strip() or response.reason_phrase


def _base_url(url: str) -> str:
    try:
        parts = httpx.URL(url)
    except httpx.InvalidURL:
        parts = httpx.URL()
    if not parts.host or (parts.port or 0) > 65535:
        raise InterpError("the server's address should look like http://localhost:8000/v1")
    if "@" in url or parts.query or parts.fragment:
        raise InterpError(
            "the server's address may hold no password or query, since it is shown and saved: "
            f"put a key in an environment variable, and name that with {spelled('key_env')}"
        )
    path = parts.path.rstrip("/").removesuffix("/completions").removesuffix("/chat")
    return str(parts.copy_with(path=path or "/v1"))


def _read_key(name: str, options: ServerOptions) -> str:
    key = os.environ.get(name, "").strip()
    if not key and options.key_env is not None:
        # The name is not shown: it may be the key itself, given by mistake.
        raise InterpError(
            f"{spelled('key_env')} takes the name of an environment variable that is set"
        )
    if not (key.isascii() and key.isprintable()):
        raise InterpError(f"{name} has characters that no key has: set it again")
    return key


def _pause(failures: int) -> float:
    return float(min(_LONGEST_PAUSE, _FIRST_PAUSE * 2 ** (failures - 1)) * random.uniform(0.5, 1))


def _retry_after(response: httpx.Response) -> float | None:
    """In seconds. The header holds those or a date."""
    header = response.headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(header))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    return None
