"""Requests to an OpenAI-compatible server. The openai client is imported late, since that takes a second."""

import json
import logging
import os
import re
import time
from collections.abc import Callable
from contextlib import closing, suppress
from contextvars import ContextVar, copy_context
from email.utils import parsedate_to_datetime
from threading import Lock
from typing import Any

from stepwell.core import InputError, NoReply, log
from stepwell.core.throttle import Throttle

CHAT_PATH = "/chat/completions"
FIRST_PAUSE_SECONDS = 0.5
RATE_LIMIT_FACTOR = 20
"""Limits are counted by the minute, which three retries should outlast."""
LONGEST_PAUSE_SECONDS = 120.0
LOADING_SECONDS, LOADING_PAUSE_SECONDS = 600.0, 2.0
LOADING = "its model is still loading"
NO_CREDIT = "insufficient_quota"
HEADERS = {"Content-Type": "application/json", "User-Agent": "stepwell", "Connection": "close"}
LOGGERS = ("openai._base_client", "httpx2", "httpcore2.connection", "httpcore2.http11", "httpcore2.proxy")

_NAME = re.compile("[a-z_.]{1,40}")
_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)
"""Set for the length of one of our requests."""


class RequestFailed(NoReply):
    """Its message quotes only the names of the error and its parameter, since the rest might echo the key."""

    def __init__(self, message: str, status: int | None = None, pause: float = 0.0, refused: str = "") -> None:
        super().__init__(message)
        self.status, self.pause = status, pause
        self.refused = refused
        """The parameter that the model doesn't support."""
        self.denied = status in (401, 402, 403, 404) or NO_CREDIT in message
        self.transient = not self.denied and (status is None or status in (408, 429) or status >= 500)


class Endpoint:
    def __init__(self, url: str, *, key_env: str, seconds: float, retries: int, max_bytes: int = 2**22) -> None:
        import openai

        self.root = url.rstrip("/").removesuffix(CHAT_PATH)
        self.seconds, self.retries, self.max_bytes = seconds, retries, max_bytes
        self._throttle = Throttle(seconds)
        self._loading = Lock()
        self._loading_until: float | None = None
        self._key = os.environ.get(key_env, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"The key in ${key_env} holds characters that a header can't. Set it again.")
        for name in LOGGERS:
            logging.getLogger(name).addFilter(_is_not_ours)
        hooks: dict[str, Any] = {"request": [self._set_headers], "response": [self._read_within_limits]}
        try:
            # Following a redirect would hand the key to another server.
            http = openai.DefaultHttpxClient(follow_redirects=False, event_hooks=hooks)
        except (ImportError, ValueError):
            raise InputError("The proxy in $ALL_PROXY or $HTTPS_PROXY can't be used. Name an HTTP proxy.") from None
        # The client's own retries are over before a rate limit is, so `post` does the retrying.
        self._client = openai.OpenAI(
            base_url=self.root, api_key="unused", timeout=seconds, max_retries=0, http_client=http
        )

    def post(self, path: str, body: dict[str, Any], read: Callable[[bytes], Any] = bytes) -> Any:
        """What `read` makes of the reply. Raises RequestFailed once the retries are spent."""
        attempt = 0
        while True:
            try:
                with self._throttle.turn():
                    result = copy_context().run(self._request, path, body, read)
                self._loading_until = None
                return result
            except RequestFailed as failure:
                if LOADING in str(failure) and self._waited_for_loading():
                    continue
                if not failure.transient or attempt == self.retries:
                    raise
                factor = RATE_LIMIT_FACTOR if failure.status == 429 and not failure.pause else 1
                time.sleep(min(max(failure.pause, factor * FIRST_PAUSE_SECONDS * 2**attempt), LONGEST_PAUSE_SECONDS))
                attempt += 1

    def _waited_for_loading(self) -> bool:
        """All requests share one allowance, so a server that never gets ready doesn't cost it for each."""
        with self._loading:
            if (until := self._loading_until) is None:
                until = self._loading_until = time.monotonic() + LOADING_SECONDS
                log.info("Waiting for %s to load its model.", self.root)
        if time.monotonic() > until:
            return False
        time.sleep(LOADING_PAUSE_SECONDS)
        return True

    def _request(self, path: str, body: dict[str, Any], read: Callable[[bytes], Any]) -> Any:
        import openai

        _deadline.set(time.monotonic() + self.seconds)
        try:
            return read(self._client.post(path, cast_to=bytes, content=json.dumps(body).encode()))
        except openai.APIStatusError as error:
            code, parameter = self._quotable(error.code), self._quotable(error.param)
            loading = LOADING if error.status_code == 503 and "loading" in error.message.lower() else ""
            message = ", ".join(filter(None, (f"HTTP {error.status_code}", code, parameter, loading)))
            refused = parameter if code in ("unsupported_parameter", "unsupported_value") else ""
            raise RequestFailed(message, error.status_code, _pause(error.response.headers), refused) from None
        except (openai.APIConnectionError, OSError) as error:
            raise RequestFailed(type(_cause(error)).__name__) from None
        except (ValueError, LookupError, TypeError, RecursionError):
            raise RequestFailed("its reply was not a completion") from None

    def _set_headers(self, request: Any) -> None:
        """The client takes keys and headers from OPENAI_* variables, which are meant for another server."""
        request.headers.clear()
        request.headers.update({"Host": request.url.netloc.decode(), "Content-Length": str(len(request.content))})
        request.headers.update(HEADERS)
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"

    def _read_within_limits(self, response: Any) -> None:
        """The client's timeout is for each read, so a server could go on for ever."""
        import httpx2

        data = bytearray()
        with closing(response.stream) as chunks:
            for chunk in chunks:
                data += chunk
                if time.monotonic() > (_deadline.get() or 0) or len(data) > self.max_bytes:
                    raise TimeoutError
        response.stream = httpx2.ByteStream(bytes(data))
        response.headers.pop("Content-Encoding", None)  # None was asked for, and unpacked it could have any size.

    def _quotable(self, name: Any) -> str:
        plain = isinstance(name, str) and _NAME.fullmatch(name)
        return name if plain and not (self._key and (self._key in name or name in self._key)) else ""


def _is_not_ours(record: logging.LogRecord) -> bool:
    """The libraries log a reply's status line and headers, which might echo the key."""
    return _deadline.get() is None


def _cause(error: BaseException) -> BaseException:
    """The system's own error, such as a refused connection."""
    return error if isinstance(error, OSError) or not error.__context__ else _cause(error.__context__)


def _pause(headers: Any) -> float:
    """The seconds that a server asks for, or 0."""
    for name, unit in (("retry-after-ms", 0.001), ("Retry-After", 1)):
        with suppress(ValueError):
            if (seconds := unit * float(headers.get(name, ""))) > 0:
                return seconds
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers.get("Retry-After", "")).timestamp() - time.time())
    return 0.0
