"""Tiers from a model. Every tier takes the same steps, and only its description differs."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from stepwell.core import TIERS, Model, NoReply, StepwellError, Task, log
from stepwell.core.endpoint import Endpoint, RequestFailed
from stepwell.core.terminal import progress_bar
from stepwell.methods.tarot.tiering.cases import Draft
from stepwell.methods.tarot.tiering.journal import Journal
from stepwell.methods.tarot.tiering.oracle import Oracle
from stepwell.methods.tarot.tiering.requests import REPLY_STARTS, proposals_in, reply_form, request_text
from stepwell.methods.tarot.tiering.settings import TiersConfig
from stepwell.rollouts.endpoint import EndpointModel
from stepwell.rollouts.settings import InferenceConfig
from stepwell.runs.folder import model_source

LOCAL_TEMPERATURE = 0.8
REFUSED = (400, 413, 422)
"""Statuses that are about one request, such as its length."""


class WrittenBuilder:
    def __init__(self, config: TiersConfig, out: Path) -> None:
        self.settings = config
        self.journal = Journal(out.with_name(f"{out.name}.replies.jsonl"))
        self.requests = {"made": 0, "reused": 0}
        self._failures: dict[str, str] = {}

    @cached_property
    def model(self) -> Model:
        """It loads only once a reply is missing, so that a rerun needs no model."""
        s = self.settings
        if s.url:
            endpoint = Endpoint(s.url, key_env=s.key_env, seconds=s.request_seconds, retries=s.retries)
            return EndpointModel(
                str(s.model), endpoint, s.temperature, s.max_new_tokens, s.concurrency, "--max-new-tokens"
            )
        from stepwell.rollouts.loading import load_local

        stated = {name: value for name, value in s.stated.items() if name in InferenceConfig.model_fields}
        config = InferenceConfig(**{"temperature": LOCAL_TEMPERATURE, "instruction": "", **stated})
        return load_local(config, model_source(config.model), config.tokenizer)[1]

    def fill(self, drafts: Sequence[Draft], oracle: Oracle) -> None:
        for attempt in range(self.settings.attempts):
            plans = [(draft, self._requests(draft, attempt)) for draft in drafts]
            self._ask({task: reply_form(draft.problem) for draft, requests in plans for task in requests.values()})
            oracle.map(lambda plan: self._admit(oracle, *plan), plans, "Validating")

    def _requests(self, draft: Draft, attempt: int) -> dict[str, Task]:
        """By tier. Each one's id is its key in the journal."""
        s, problem = self.settings, draft.problem
        askable = problem.function or problem.style == "stdio"
        texts = {tier: request_text(problem, tier, s.tests_per_tier) for tier in TIERS if askable and draft.room(tier)}
        writer = (s.model, s.temperature, s.max_new_tokens, s.seed, attempt)
        return {tier: Task(id=Journal.key(*writer, text), question=text) for tier, text in texts.items()}

    def _ask(self, forms: dict[Task, str]) -> None:
        """`forms` holds the requests, each with the form of its reply."""
        missing = [task for task in forms if task.id not in self.journal.replies]
        self.requests["made"] += len(missing)
        self.requests["reused"] += len(forms) - len(missing)
        if not missing:
            return
        log.info("Asking for %d tiers. Replies are kept in %s.", len(missing), self.journal.path)
        with progress_bar("Writing tests", len(missing)) as advance:

            def keep(task: Task, reply: str | NoReply) -> None:
                if isinstance(reply, str):
                    self.journal.add(task.id, reply)
                    advance(1)
                else:
                    self._failures[task.id] = self._reason(reply)

            for form, prefill in REPLY_STARTS.items():
                self.model.reply_to_each([task for task in missing if forms[task] == form], keep, prefill)
        if not self.journal.replies:
            raise StepwellError(
                f"No request got a reply: {self._failures[missing[0].id]}. Check --model and its limits."
            )

    def _reason(self, failure: NoReply) -> str:
        """Raises if the other requests would fail too."""
        if not isinstance(failure, RequestFailed):
            return str(failure)
        if failure.status in REFUSED:
            return f"the endpoint refused the request ({failure})"
        raise StepwellError(
            f"A request to {self.settings.url} failed ({failure}). Check --url, --model and the key in "
            f"${self.settings.key_env}, then run the same command again. The replies so far are kept."
        )

    def _admit(self, oracle: Oracle, draft: Draft, requests: dict[str, Task]) -> None:
        fresh = []
        for tier, request in requests.items():
            proposals = proposals_in(self.journal.replies.get(request.id, ""), draft.problem)
            if not proposals:
                draft.dropped[tier][self._failures.get(request.id, "the reply holds no test")] += 1
            for proposal in proposals:
                if proposal and draft.is_new(proposal.given):
                    fresh.append((tier, proposal))
                else:
                    draft.dropped[tier]["a duplicate" if proposal else "not a call with literal arguments"] += 1
        outcomes = oracle.outcomes(draft.problem, [proposal.given for _, proposal in fresh])
        ranked = [(*entry, outcome) for entry, outcome in zip(fresh, outcomes, strict=True)]
        draft.admit(oracle, ranked, check_claims=self.settings.expected == "model")
