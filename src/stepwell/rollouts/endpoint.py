"""A model behind an OpenAI-compatible endpoint."""

import json
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from threading import Event

from stepwell.core import Group, Keep, Message, NoReply, Rollout, StepwellError, Task, log
from stepwell.core.endpoint import CHAT_PATH, Endpoint, RequestFailed
from stepwell.core.thinking import outside_thinking
from stepwell.grading.call_syntax import calls_in, written

GIVE_UP_AFTER = 16
SUCCESSORS = {"temperature": None, "max_tokens": "max_completion_tokens"}
"""What reasoning models take in place of the parameters that they refuse."""


@dataclass
class EndpointModel:
    name: str
    endpoint: Endpoint
    temperature: float | None = None
    max_tokens: int | None = None
    """None leaves either to the endpoint."""
    concurrency: int = 8
    limit_flag: str | None = "the server's limit on tokens"
    """What to raise if reasoning uses up a whole reply. With None, such a reply counts as cut off."""
    _refused: set[str] = field(default_factory=set)

    @property
    def identity(self) -> str:
        return f"{self.name} at {self.endpoint.root}{CHAT_PATH}"

    def fits(self, task: Task) -> bool:
        return True

    def rollouts(self, tasks: Sequence[Task], count: int, seed: int) -> list[Group]:
        def group(task: Task) -> Group:
            return Group(task=task, rollouts=tuple(self._rollout(task) for _ in range(count)))

        try:
            with ThreadPoolExecutor(self.concurrency) as pool:
                return list(pool.map(group, tasks))
        except RequestFailed as failure:
            raise StepwellError(
                f"The model {self.identity} failed ({failure}). Once it answers, go on with --resume."
            ) from None

    def reply_to_each(self, tasks: Sequence[Task], keep: Keep, prefill: str = "") -> None:
        stopped = Event()

        def ask(task: Task) -> None:
            try:
                if not stopped.is_set():
                    keep(task, self._attempt(task))
            except Exception:
                stopped.set()
                raise

        # Leaving the pool waits for the replies that are on their way, so those are kept too.
        with ThreadPoolExecutor(self.concurrency) as pool:
            try:
                list(pool.map(ask, tasks))
            finally:
                stopped.set()

    def choose(self, tasks: Sequence[Task], words: Sequence[str]) -> list[str | NoReply | None]:
        failures_in_a_row = 0

        def ask(task: Task) -> str | NoReply | None:
            nonlocal failures_in_a_row
            if failures_in_a_row >= GIVE_UP_AFTER:  # A dead server must not cost a timeout for every task.
                return NoReply("too many requests failed in a row")
            reply = self._attempt(task)
            if isinstance(reply, NoReply):
                failures_in_a_row += 1
                return reply
            failures_in_a_row = 0
            return _chosen(outside_thinking(reply).strip(), words)

        with ThreadPoolExecutor(self.concurrency) as pool:
            return list(pool.map(ask, tasks))

    def _attempt(self, task: Task) -> str | NoReply:
        try:
            return self.reply(task)
        except RequestFailed as failure:
            return failure

    def reply(self, task: Task) -> str:
        return self._rollout(task).text

    def _rollout(self, task: Task) -> Rollout:
        body: dict[str, object] = {"model": self.name, **({"tools": task.tools} if task.tools else {})}
        body["messages"] = list(map(_on_the_wire, task.messages or [{"role": "user", "content": task.question}]))
        for parameter, value in (("temperature", self.temperature), ("max_tokens", self.max_tokens)):
            name = SUCCESSORS[parameter] if parameter in self._refused else parameter
            if name and value is not None:
                body[name] = value
        try:
            rollout: Rollout = self.endpoint.post(CHAT_PATH, body, _completion)
        except RequestFailed as failure:
            if failure.refused not in SUCCESSORS or failure.refused not in body:
                raise
            if failure.refused not in self._refused:
                self._refused.add(failure.refused)
                successor = SUCCESSORS[failure.refused] or "its own default"
                log.info("%s refuses %s, and gets %s.", self.name, failure.refused, successor)
            return self._rollout(task)
        if self.limit_flag and rollout.finish == "length" and not outside_thinking(rollout.text).strip():
            raise RequestFailed(f"its reasoning used up the whole reply, so raise {self.limit_flag}")
        return rollout


def _on_the_wire(turn: Message) -> Message:
    """Endpoints take a call's arguments as JSON text."""
    calls = [
        call | {"function": call["function"] | {"arguments": json.dumps(call["function"]["arguments"])}}
        for call in turn.get("tool_calls", ())
    ]
    return turn | {"tool_calls": calls} if calls else turn


def _completion(reply: bytes) -> Rollout:
    whole = json.loads(reply)
    choice = whole["choices"][0]
    content, calls = choice["message"]["content"], calls_in(choice["message"].get("tool_calls"))
    if isinstance(content, list):  # Reasoning comes in parts of another type.
        content = "".join(part["text"] for part in content if part["type"] == "text")
    text = "\n".join(filter(None, [content if isinstance(content, str) else "", written(calls)]))
    tokens = (whole.get("usage") or {}).get("completion_tokens")
    return Rollout(
        # JSON can carry half of a character, which no tokenizer or file takes.
        text=text.encode(errors="replace").decode(),
        finish="length" if choice.get("finish_reason") == "length" else "stop",
        billed_tokens=tokens if isinstance(tokens, int) else 0,
    )


def _chosen(reply: str, words: Sequence[str]) -> str | None:
    """The word that stands alone at the end of the reply, or else the one that begins it and no list of them."""
    word = f"({'|'.join(map(re.escape, words))})"
    last = re.search(rf"(?:^|[\n:.])\W{{0,5}}{word}\W{{0,5}}$", reply[-100:], re.IGNORECASE)
    found = last or re.match(rf"\W*{word}\b(?!\s*(?:or|and|/)\s*{word}\b)", reply[:100], re.IGNORECASE)
    return next((word for word in words if found and word.lower() == found[1].lower()), None)
