"""A judge behind an OpenAI-compatible endpoint."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from stepwell.core import StepwellError
from stepwell.core.endpoint import CONCURRENT_REQUESTS, NO_CREDIT, ChatEndpoint, RequestFailed
from stepwell.core.thinking import outside_thinking
from stepwell.grading.settings import RewardSettings

GIVE_UP_AFTER = 16
REFUSALS = ("HTTP 401", "HTTP 402", "HTTP 403", "HTTP 404", f"HTTP 429, {NO_CREDIT}")

_FIRST_WORD = re.compile(r"\W*(yes|no)\b(?!\s*(?:or|and|/)\s*(?:yes|no)\b)", re.IGNORECASE)
_LAST_WORD = re.compile(r"(?:^|[\n:.])\W{0,5}(yes|no)\W{0,5}$", re.IGNORECASE)


class EndpointJudge:
    def __init__(self, s: RewardSettings) -> None:
        assert s.judge_url and s.judge
        self._endpoint = ChatEndpoint(
            s.judge_url, s.judge, key_env=s.judge_key_env, seconds=s.judge_seconds, retries=s.judge_retries
        )
        self.identity = self._endpoint.identity
        self.settings = s
        self._failures_in_a_row = self._replies = 0

    def decide(self, prompts: Sequence[str]) -> list[bool | str]:
        self._failures_in_a_row, before = 0, self._replies
        with ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:
            decisions = list(pool.map(self._decide, prompts))
        # A judge that has worked may come back from an outage, but not from a refusal.
        hopeless = decisions and self._replies == before and (not before or str(decisions[0]).startswith(REFUSALS))
        if hopeless and not self.settings.outlasts_judge:
            raise StepwellError(
                f"Every request to the judge at {self._endpoint.url} failed ({decisions[0]}). "
                f"Check --judge-url, --judge and the key in ${self.settings.judge_key_env}."
            )
        return decisions

    def _decide(self, prompt: str) -> bool | str:
        if self._failures_in_a_row >= GIVE_UP_AFTER:  # A dead server must not cost a timeout for every response.
            return "too many requests failed in a row"
        try:
            reply = self._endpoint.complete([{"role": "user", "content": prompt}], temperature=0)
        except RequestFailed as failure:
            self._failures_in_a_row += 1
            return str(failure)
        self._failures_in_a_row, self._replies = 0, self._replies + 1
        reply = outside_thinking(reply).strip()
        word = _LAST_WORD.search(reply[-100:]) or _FIRST_WORD.match(reply[:100])
        return word[1].lower() == "yes" if word else "its reply was neither yes nor no"
