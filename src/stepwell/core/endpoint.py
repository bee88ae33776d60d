"""Requests to an OpenAI-compatible endpoint."""

import http.client
import json
import os
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Sequence
from typing import Any

from stepwell.core.errors import InputError
from stepwell.core.records import Message

CHAT_PATH = "/chat/completions"
CONCURRENT_REQUESTS = 8
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 30.0
MAX_REPLY_BYTES = 2**22


class RequestFailed(Exception):
    """Its message never quotes the server, which might echo the key."""

    def __init__(self, message: str, *, retry: bool, pause: float = 0.0, status: int | None = None) -> None:
        super().__init__(message)
        self.retry, self.pause, self.status = retry, pause, status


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
                time.sleep(min(max(failure.pause, FIRST_PAUSE_SECONDS * 2**attempt), LONGEST_PAUSE_SECONDS))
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
            error.close()
            wait = error.headers.get("Retry-After", "")
            retry = error.code in (408, 429) or error.code >= 500
            pause = int(wait) if wait.isdecimal() else 0
            raise RequestFailed(f"HTTP {error.code}", retry=retry, pause=pause, status=error.code) from None
        except (OSError, http.client.HTTPException) as error:
            raise RequestFailed(type(getattr(error, "reason", error)).__name__, retry=True) from None
        except (ValueError, LookupError, TypeError, RecursionError):
            raise RequestFailed("its reply was not a completion", retry=True) from None


class ChatEndpoint(Endpoint):
    def __init__(self, url: str, model: str, *, key_env: str, seconds: float, retries: int) -> None:
        super().__init__(url.rstrip("/").removesuffix(CHAT_PATH), key_env=key_env, seconds=seconds, retries=retries)
        self.model, self.url = model, self.root + CHAT_PATH
        self.identity = f"{model} at {self.url}"

    def complete(self, messages: Sequence[Message], **options: Any) -> str:
        body = {"model": self.model, "messages": list(messages), **options}
        content = self.post(CHAT_PATH, body, lambda reply: json.loads(reply)["choices"][0]["message"]["content"])
        # JSON can carry half of a character, which no tokenizer or file takes.
        return content.encode(errors="replace").decode() if isinstance(content, str) else ""
