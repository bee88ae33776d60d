"""A judge behind an OpenAI-compatible endpoint."""

import http.client
import json
import os
import re
import time
import urllib.error
import urllib.request
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from stepwell.errors import InputError
from stepwell.rewards.extraction import outside_thinking
from stepwell.settings.grading import RewardSettings

CONCURRENT_REQUESTS = 8
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 30.0
MAX_REPLY_BYTES = 2**22
GIVE_UP_AFTER = 16

_FIRST_WORD = re.compile(r"\W*(yes|no)\b(?!\s*(?:or|and|/)\s*(?:yes|no)\b)", re.IGNORECASE)
_LAST_WORD = re.compile(r"(?:^|[\n:.])\W{0,5}(yes|no)\W{0,5}$", re.IGNORECASE)


class RequestFailed(Exception):
    """Its message never quotes the server, which might echo the key."""

    def __init__(self, message: str, *, retry: bool, pause: float = 0.0) -> None:
        super().__init__(message)
        self.retry, self.pause = retry, pause


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any) -> None:
        """Following one would hand the key to another server."""


class EndpointJudge:
    def __init__(self, settings: RewardSettings) -> None:
        self.settings = settings
        self.url = f"{settings.judge_url}".rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        self.identity = f"{settings.judge} at {self.url}"
        self._opener = urllib.request.build_opener(_NoRedirects)
        self._headers = {"Content-Type": "application/json", "User-Agent": "stepwell"}
        self._failures_in_a_row = 0
        if key := os.environ.get(settings.judge_key_env, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise InputError(
                    f"The key in ${settings.judge_key_env} holds characters that a header can't. Set it again."
                )
            self._headers["Authorization"] = f"Bearer {key}"

    def decide(self, prompts: Sequence[str]) -> list[bool | str]:
        self._failures_in_a_row = 0
        with ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:
            return list(pool.map(self._decide, prompts))

    def _decide(self, prompt: str) -> bool | str:
        if self._failures_in_a_row >= GIVE_UP_AFTER:  # A dead server must not cost a timeout for every response.
            return "too many requests failed in a row"
        attempt = 0
        while True:
            try:
                reply = outside_thinking(self._complete(prompt)).strip()
                break
            except RequestFailed as failure:
                if not failure.retry or attempt == self.settings.judge_retries:
                    self._failures_in_a_row += 1
                    return str(failure)
                time.sleep(min(max(failure.pause, FIRST_PAUSE_SECONDS * 2**attempt), LONGEST_PAUSE_SECONDS))
                attempt += 1
        self._failures_in_a_row = 0
        word = _LAST_WORD.search(reply[-100:]) or _FIRST_WORD.match(reply[:100])
        return word[1].lower() == "yes" if word else "its reply was neither yes nor no"

    def _complete(self, prompt: str) -> str:
        body = {"model": self.settings.judge, "messages": [{"role": "user", "content": prompt}], "temperature": 0}
        request = urllib.request.Request(self.url, json.dumps(body).encode(), self._headers)
        deadline = time.monotonic() + self.settings.judge_seconds
        try:
            with self._opener.open(request, timeout=self.settings.judge_seconds) as response:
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
            raise RequestFailed(f"HTTP {error.code}", retry=retry, pause=int(wait) if wait.isdecimal() else 0) from None
        except (OSError, http.client.HTTPException) as error:
            raise RequestFailed(type(getattr(error, "reason", error)).__name__, retry=True) from None
        except (ValueError, LookupError, TypeError, RecursionError):
            raise RequestFailed("its reply was not a chat completion", retry=True) from None
        return content if isinstance(content, str) else ""
