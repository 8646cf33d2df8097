"""HTTP with timeouts and retries. The key goes into one header and nowhere else."""

import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from threading import Event
from typing import Any, TypeVar, cast

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_random_exponential

from interp.common.advice import spelled
from interp.errors import InterpError
from interp.options.shared import ServerOptions
from interp.server.secrets import Secrets
from interp.server.wire import Aborted

T = TypeVar("T")

_OPENAI, _OPENAI_KEY = "https://api.openai.com/", "OPENAI_API_KEY"
_TRANSIENT = {408, 429, 500, 502, 503, 504, 529}
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_RETRY_AFTER = 0.4, 30, 120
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


@dataclass
class _Failure(Exception):
    """Of one try; the next may succeed. ``wait`` is the pause that the server asks for."""

    cause: str
    detail: str = ""
    wait: float | None = None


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

    @property
    def sends_key(self) -> bool:
        return bool(self._key)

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
        base = self.url.removesuffix("/v1").removesuffix("/beta") + "/beta" if beta else self.url
        failures: Counter[str] = Counter()

        def gives_up(state: RetryCallState) -> bool:
            failure, most = _failure_in(state), self.options.retries
            failures[failure.cause] += 1
            if probing and body and failures[_DROPPED] >= min(_DROPS_TO_REFUSE, most + 1):
                raise Rejected(f"{self.url}{route} {_DROPPED}: check the server's log", 0, "")
            return (
                failures.total() > most
                or failures[failure.cause] > _MOST_RETRIES.get(failure.cause, most)
                or (failure.wait or 0) > _LONGEST_RETRY_AFTER
            )

        retrying = Retrying(
            retry=retry_if_exception_type(_Failure),
            stop=gives_up,
            wait=_pause,
            sleep=self._sleep,
            reraise=True,
        )
        try:
            return retrying(self._try, base, route, body, read, probing)
        except _Failure as failure:
            detail = failure.detail and f" ({failure.detail})"
            raise InterpError(
                f"{self.url}{route} {failure.cause}{detail}, after {failures.total()} tries: check "
                f"the server; with {spelled('out')}, a rerun sends only what is missing"
            ) from None

    def _try(self, base: str, route: str, body: Any, read: Callable[[Any], T], probing: bool) -> T:
        try:
            response = self._client.request("POST" if body else "GET", base + route, json=body)
            if response.is_success:
                reply = response.json()
                if not (error := reply.get("error")) or reply.get("choices"):
                    self._has_answered |= bool(body)
                    return read(reply)
                # OpenRouter has sent its 200 by the time that its provider fails.
                code = str(error.get("code") if isinstance(error, dict) else "")
                response.status_code = int(code) if code.isdecimal() else 502
        except httpx.ConnectError as error:
            raise _Failure("is not reachable", self._shown(str(error))) from None
        except httpx.ConnectTimeout:
            raise _Failure("accepts no connection") from None
        except httpx.TimeoutException:
            detail = f"the timeout is {self.options.timeout:g} s"
            raise _Failure("gave no reply in time", detail) from None
        except httpx.HTTPError:
            raise _Failure(_DROPPED) from None
        except Aborted as abort:
            raise _Failure("aborted its reply", self._shown(str(abort))) from None
        except _MALFORMED:
            raise _Failure("sent a reply that is not an OpenAI-style completion") from None
        self._raise_if_lasting(route, response, probing)
        wait, detail = _retry_after(response), self._shown(_detail(response))
        detail += f"; it asks for a pause of {wait:.0f} s" if wait else ""
        raise _Failure(f"answered {response.status_code}", detail, wait)

    def _sleep(self, seconds: float) -> None:
        if self.stopped.wait(seconds):
            raise InterpError(f"the requests to {self.url} were stopped")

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
        error = error.get("error", error.get("detail", error))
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


def _failure_in(state: RetryCallState) -> _Failure:
    assert state.outcome is not None
    return cast(_Failure, state.outcome.exception())


def _pause(state: RetryCallState) -> float:
    wait = _failure_in(state).wait
    return wait_random_exponential(_FIRST_PAUSE, _LONGEST_PAUSE)(state) if wait is None else wait


def _retry_after(response: httpx.Response) -> float | None:
    """In seconds. The header holds those or a date."""
    header = response.headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(header))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    return None
