"""The models that write tests: a local one, or one behind an endpoint."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from threading import Event
from typing import TYPE_CHECKING, Protocol

from stepwell.core import StepwellError, Task, derive_seed
from stepwell.core.endpoint import ChatEndpoint, RequestFailed
from stepwell.core.facts import LARGE_MODEL
from stepwell.methods.tarot.tiering.requests import REPLY_STARTS
from stepwell.methods.tarot.tiering.settings import TierBuildingSettings, TiersConfig
from stepwell.rollouts.settings import InferenceConfig
from stepwell.runs.folder import model_source

if TYPE_CHECKING:
    from stepwell.rollouts.local import LocalModel

LOCAL_BATCH = 32
LOCAL_TEMPERATURE = 0.8
REFUSED = (400, 413, 422)
"""Statuses that are about one request, such as its length."""


@dataclass(frozen=True)
class Request:
    key: str
    text: str
    form: str


Keep = Callable[[str, str], None]
"""Takes a request's key and its reply."""


class Writer(Protocol):
    def write(self, requests: Sequence[Request], keep: Keep) -> dict[str, str]:
        """Hands over each reply as it arrives. Returns why any requests got none, by key."""


class EndpointWriter:
    def __init__(self, s: TierBuildingSettings) -> None:
        assert s.url and s.model
        self.settings = s
        self.endpoint = ChatEndpoint(s.url, s.model, key_env=s.key_env, seconds=s.request_seconds, retries=s.retries)

    def write(self, requests: Sequence[Request], keep: Keep) -> dict[str, str]:
        s, stop = self.settings, Event()
        options = {"temperature": s.temperature, "max_tokens": s.max_new_tokens}
        options = {name: value for name, value in options.items() if value is not None}
        failures: dict[str, RequestFailed] = {}

        def ask(request: Request) -> None:
            try:
                if not stop.is_set():
                    keep(request.key, self.endpoint.complete([{"role": "user", "content": request.text}], **options))
            except RequestFailed as failure:
                failures[request.key] = failure
                if failure.status not in REFUSED:
                    stop.set()

        with ThreadPoolExecutor(s.concurrency) as pool:
            try:
                list(pool.map(ask, requests))
            finally:
                stop.set()  # Replies that are on their way are still waited for, and kept.
        if fatal := next((failure for failure in failures.values() if failure.status not in REFUSED), None):
            raise StepwellError(
                f"A request to {self.endpoint.url} failed ({fatal}). Check --url, --model and the key in ${s.key_env}, "
                "then run the same command again. The replies so far are kept."
            )
        return {key: f"the endpoint refused the request ({failure})" for key, failure in failures.items()}


class LocalWriter:
    def __init__(self, config: TiersConfig) -> None:
        self.config = config

    @cached_property
    def _models(self) -> dict[str, "LocalModel"]:
        """One for each form of reply. They load only once a reply is missing, so that a rerun needs no model."""
        from stepwell.rollouts.loading import load_local
        from stepwell.rollouts.renderer import Renderer

        stated = {name: value for name, value in self.config.stated.items() if name in InferenceConfig.model_fields}
        config = InferenceConfig(**{"temperature": LOCAL_TEMPERATURE, "instruction": "", **stated})
        _, model = load_local(config, model_source(config.model), config.tokenizer)

        def starting_with(start: str) -> "LocalModel":
            if model.policy.size >= LARGE_MODEL:  # It may need to think first, and keeps to the format unaided.
                return model
            form = replace(model.renderer.form, reply_start=start)
            return replace(model, renderer=Renderer(model.renderer.tokenizer, model.policy.model, form))

        return {form: starting_with(start) for form, start in REPLY_STARTS.items()}

    def write(self, requests: Sequence[Request], keep: Keep) -> dict[str, str]:
        failures: dict[str, str] = {}
        for form, model in self._models.items():
            tasks = [Task(id=request.key, question=request.text) for request in requests if request.form == form]
            failures |= {task.id: "the prompt is too long" for task in tasks if not model.fits(task)}
            tasks = [task for task in tasks if task.id not in failures]
            for start in range(0, len(tasks), LOCAL_BATCH):
                batch = tasks[start : start + LOCAL_BATCH]
                for group in model.rollouts(batch, 1, derive_seed(batch[0].id)):
                    keep(group.task.id, group.rollouts[0].text)
        return failures
