"""Chat completions from an OpenAI-compatible endpoint."""

import http.client
import json
import os
import time
import urllib.error
import urllib.request
from collections.abc import Sequence
from typing import Any

from stepwell.errors import InputError
from stepwell.tasks.records import Message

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


class ChatEndpoint:
    def __init__(self, url: str, model: str, *, key_env: str, seconds: float, retries: int) -> None:
        self.url = url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        self.model, self.seconds, self.retries = model, seconds, retries
        self.identity = f"{model} at {self.url}"
        self._opener = urllib.request.build_opener(_NoRedirects)
        self._headers = {"Content-Type": "application/json", "User-Agent": "stepwell"}
        if key := os.environ.get(key_env, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise InputError(f"The key in ${key_env} holds characters that a header can't. Set it again.")
            self._headers["Authorization"] = f"Bearer {key}"

    def complete(self, messages: Sequence[Message], **options: Any) -> str:
        """The reply's text. Raises RequestFailed once the retries are spent."""
        attempt = 0
        while True:
            try:
                return self._request({"model": self.model, "messages": list(messages), **options})
            except RequestFailed as failure:
                if not failure.retry or attempt == self.retries:
                    raise
                time.sleep(min(max(failure.pause, FIRST_PAUSE_SECONDS * 2**attempt), LONGEST_PAUSE_SECONDS))
                attempt += 1

    def _request(self, body: dict[str, Any]) -> str:
        request = urllib.request.Request(self.url, json.dumps(body).encode(), self._headers)
        deadline = time.monotonic() + self.seconds
        try:
            with self._opener.open(request, timeout=self.seconds) as response:
                data = b""
                while chunk := response.read1(65536):
                    data += chunk
                    if time.monotonic() > deadline or len(data) > MAX_REPLY_BYTES:
                        raise TimeoutError
            content = json.loads(data)["choices"][0]["message"]["content"]
        except urllib.error.HTTPError as error:
            error.close()
            wait = error.headers.get("Retry-After", "")
            retry = error.code in (408, 429) or error.code >= 500
            pause = int(wait) if wait.isdecimal() else 0
            raise RequestFailed(f"HTTP {error.code}", retry=retry, pause=pause, status=error.code) from None
        except (OSError, http.client.HTTPException) as error:
            raise RequestFailed(type(getattr(error, "reason", error)).__name__, retry=True) from None
        except (ValueError, LookupError, TypeError, RecursionError):
            raise RequestFailed("its reply was not a chat completion", retry=True) from None
        # JSON can carry half of a character, which no tokenizer or file takes.
        return content.encode(errors="replace").decode() if isinstance(content, str) else ""
