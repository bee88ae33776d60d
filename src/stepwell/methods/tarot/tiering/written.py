"""Tiers from a model. Every tier takes the same steps, and only its description differs."""

from collections.abc import Sequence
from pathlib import Path

from stepwell.core import TIERS, StepwellError, log
from stepwell.core.terminal import progress_bar
from stepwell.methods.tarot.tiering.cases import Draft
from stepwell.methods.tarot.tiering.journal import Journal
from stepwell.methods.tarot.tiering.oracle import Oracle
from stepwell.methods.tarot.tiering.requests import proposals_in, reply_form, request_text
from stepwell.methods.tarot.tiering.settings import TiersConfig
from stepwell.methods.tarot.tiering.writers import EndpointWriter, LocalWriter, Request, Writer


class WrittenBuilder:
    def __init__(self, config: TiersConfig, out: Path) -> None:
        settings = self.settings = config
        self.seed = config.seed
        self.writer: Writer = EndpointWriter(settings) if settings.url else LocalWriter(config)
        self.journal = Journal(out.with_name(f"{out.name}.replies.jsonl"))
        self.requests = {"made": 0, "reused": 0}
        self._failures: dict[str, str] = {}

    def fill(self, drafts: Sequence[Draft], oracle: Oracle) -> None:
        for attempt in range(self.settings.attempts):
            plans = [(draft, self._requests(draft, attempt)) for draft in drafts]
            self._ask({request.key: request for _, requests in plans for request in requests.values()})
            oracle.map(lambda plan: self._admit(oracle, *plan), plans, "Validating")

    def _requests(self, draft: Draft, attempt: int) -> dict[str, Request]:
        s, problem = self.settings, draft.problem
        askable = problem.function or problem.style == "stdio"
        texts = {tier: request_text(problem, tier, s.tests_per_tier) for tier in TIERS if askable and draft.room(tier)}
        writer = (s.model, s.temperature, s.max_new_tokens, self.seed, attempt)
        return {tier: Request(Journal.key(*writer, text), text, reply_form(problem)) for tier, text in texts.items()}

    def _ask(self, requests: dict[str, Request]) -> None:
        missing = [request for key, request in requests.items() if key not in self.journal.replies]
        self.requests["made"] += len(missing)
        self.requests["reused"] += len(requests) - len(missing)
        if not missing:
            return
        log.info("Asking for %d tiers. Replies are kept in %s.", len(missing), self.journal.path)
        with progress_bar("Writing tests", len(missing)) as advance:

            def keep(key: str, reply: str) -> None:
                self.journal.add(key, reply)
                advance(1)

            self._failures |= self.writer.write(missing, keep)
        if not self.journal.replies:
            raise StepwellError(
                f"No request got a reply: {self._failures[missing[0].key]}. Check --model and its limits."
            )

    def _admit(self, oracle: Oracle, draft: Draft, requests: dict[str, Request]) -> None:
        fresh = []
        for tier, request in requests.items():
            proposals = proposals_in(self.journal.replies.get(request.key, ""), draft.problem)
            if not proposals:
                draft.dropped[tier][self._failures.get(request.key, "the reply holds no test")] += 1
            for proposal in proposals:
                if proposal and draft.is_new(proposal.given):
                    fresh.append((tier, proposal))
                else:
                    draft.dropped[tier]["a duplicate" if proposal else "not a call with literal arguments"] += 1
        outcomes = oracle.outcomes(draft.problem, [proposal.given for _, proposal in fresh])
        ranked = [(*entry, outcome) for entry, outcome in zip(fresh, outcomes, strict=True)]
        draft.admit(oracle, ranked, check_claims=self.settings.expected == "model")
