"""Requests to an OpenAI-compatible endpoint."""

import http.client
import json
import os
import re
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from stepwell.core import InputError, Message, log

CHAT_PATH = "/chat/completions"
CONCURRENT_REQUESTS = 8
FIRST_PAUSE_SECONDS = 0.5
RATE_LIMIT_FACTOR = 20
"""Limits are counted by the minute, which three retries should outlast."""
LONGEST_PAUSE_SECONDS = 120.0
MAX_REPLY_BYTES = 2**22
NO_CREDIT = "insufficient_quota"
SUCCESSORS = {"temperature": None, "max_tokens": "max_completion_tokens"}
"""What reasoning models take in place of the parameters that they refuse."""

_NAME = re.compile("[a-z_.]{1,40}")


class RequestFailed(Exception):
    """Its message quotes only the names of the error and its parameter, since the rest might echo the key."""

    def __init__(
        self, message: str, *, retry: bool, pause: float = 0.0, status: int | None = None, refused: str | None = None
    ) -> None:
        super().__init__(message)
        self.retry, self.pause, self.status = retry, pause, status
        self.refused = refused
        """The parameter that the model doesn't support."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any) -> None:
        """Following one would hand the key to another server."""


class Endpoint:
    def __init__(
        self, root: str, *, key_env: str, seconds: float, retries: int, max_bytes: int = MAX_REPLY_BYTES
    ) -> None:
        self.root, self.seconds, self.retries, self.max_bytes = root, seconds, retries, max_bytes
        self._opener = urllib.request.build_opener(_NoRedirects)
        self._headers = {"Content-Type": "application/json", "User-Agent": "stepwell"}
        if key := os.environ.get(key_env, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise InputError(f"The key in ${key_env} holds characters that a header can't. Set it again.")
            self._headers["Authorization"] = f"Bearer {key}"

    def post(self, path: str, body: dict[str, Any], read: Callable[[bytes], Any]) -> Any:
        """What `read` makes of the reply. Raises RequestFailed once the retries are spent."""
        attempt = 0
        while True:
            try:
                return self._request(path, body, read)
            except RequestFailed as failure:
                if not failure.retry or attempt == self.retries:
                    raise
                factor = RATE_LIMIT_FACTOR if failure.status == 429 and not failure.pause else 1
                time.sleep(min(max(failure.pause, factor * FIRST_PAUSE_SECONDS * 2**attempt), LONGEST_PAUSE_SECONDS))
                attempt += 1

    def _request(self, path: str, body: dict[str, Any], read: Callable[[bytes], Any]) -> Any:
        request = urllib.request.Request(self.root + path, json.dumps(body).encode(), self._headers)
        deadline = time.monotonic() + self.seconds
        try:
            with self._opener.open(request, timeout=self.seconds) as response:
                data = b""
                while chunk := response.read1(65536):
                    data += chunk
                    if time.monotonic() > deadline or len(data) > self.max_bytes:
                        raise TimeoutError
            return read(data)
        except urllib.error.HTTPError as error:
            with error:
                raise self._failure(error) from None
        except (OSError, http.client.HTTPException) as error:
            raise RequestFailed(type(getattr(error, "reason", error)).__name__, retry=True) from None
        except (ValueError, LookupError, TypeError, RecursionError):
            raise RequestFailed("its reply was not a completion", retry=True) from None

    def _failure(self, error: urllib.error.HTTPError) -> RequestFailed:
        code = parameter = ""
        with suppress(OSError, http.client.HTTPException, ValueError, LookupError, TypeError, RecursionError):
            cause = dict(json.loads(error.read(65536))["error"])
            code, parameter = (self._quotable(cause.get(field)) for field in ("code", "param"))
        return RequestFailed(
            ", ".join(filter(None, (f"HTTP {error.code}", code, parameter))),
            retry=(error.code in (408, 429) or error.code >= 500) and code != NO_CREDIT,
            pause=_pause(error.headers),
            status=error.code,
            refused=parameter if code in ("unsupported_parameter", "unsupported_value") else None,
        )

    def _quotable(self, name: Any) -> str:
        key = self._headers.get("Authorization", "").removeprefix("Bearer ")
        plain = isinstance(name, str) and _NAME.fullmatch(name)
        return name if plain and not (key and (key in name or name in key)) else ""


def _pause(headers: Any) -> float:
    """The seconds that a server asks for, or 0."""
    for name, unit in (("retry-after-ms", 0.001), ("Retry-After", 1)):
        with suppress(ValueError):
            if (seconds := unit * float(headers.get(name, ""))) > 0:
                return seconds
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers.get("Retry-After", "")).timestamp() - time.time())
    return 0.0


class ChatEndpoint(Endpoint):
    def __init__(self, url: str, model: str, *, key_env: str, seconds: float, retries: int) -> None:
        super().__init__(url.rstrip("/").removesuffix(CHAT_PATH), key_env=key_env, seconds=seconds, retries=retries)
        self.model, self.url = model, self.root + CHAT_PATH
        self.identity = f"{model} at {self.url}"
        self._refused: set[str] = set()

    def complete(self, messages: Sequence[Message], **options: Any) -> str:
        named = ((SUCCESSORS[name] if name in self._refused else name, value) for name, value in options.items())
        body = {"model": self.model, "messages": list(messages), **{name: value for name, value in named if name}}
        try:
            content = self.post(CHAT_PATH, body, lambda reply: json.loads(reply)["choices"][0]["message"]["content"])
        except RequestFailed as failure:
            if failure.refused not in SUCCESSORS or failure.refused not in body:
                raise
            if failure.refused not in self._refused:
                self._refused.add(failure.refused)
                successor = SUCCESSORS[failure.refused] or "its own default"
                log.info("%s refuses %s, and gets %s.", self.model, failure.refused, successor)
            return self.complete(messages, **options)
        # JSON can carry half of a character, which no tokenizer or file takes.
        return content.encode(errors="replace").decode() if isinstance(content, str) else ""
