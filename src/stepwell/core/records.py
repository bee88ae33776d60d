"""The records that pass between the stages of a run."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from stepwell.core.averages import mean_or_none
from stepwell.core.code_tests import CodeSuite
from stepwell.core.sample import Sample
from stepwell.core.seeds import derive_seed

Message = dict[str, Any]
"""A turn in transformers' chat format. Its `content` is a string, and the `arguments` of its `tool_calls` are dicts."""


@dataclass(frozen=True, slots=True)
class GymItem:
    """Enough to make a reasoning-gym item again, for its own scorer."""

    name: str
    config_json: str
    index: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Task:
    """One problem."""

    id: str
    question: str
    answer: str | None = None
    kind: str = "math"
    other_answers: tuple[str, ...] = ()
    """Answers that are accepted as well."""
    description: str = ""
    """The problem without instructions around it, when the data gives that apart. Retrieval prefers it."""
    solution: str | None = None
    """The worked solution, when the data gives one."""
    choices: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    """All the classes of the data set, for the kind `label`. The answer is one of them."""
    suite: CodeSuite | None = None
    gym_item: GymItem | None = None
    messages: tuple[Message, ...] | None = field(default=None, hash=False)
    """The whole conversation, when the data gives one. `question` is then its last user turn."""
    tools: tuple[dict[str, Any], ...] = field(default=(), hash=False)
    """The functions that may be called, each as {"type": "function", "function": {name, description, parameters}}."""
    templated: bool = False
    """Whether `question` is already a whole prompt, to be used as it is."""
    database: str | None = None
    """The name of the database that the question is about."""
    schema: str = ""
    """SQL that creates the question's tables, or the JSON schema of its answer."""
    shared_schema: str = ""
    """What the whole source adds to the prompt: its database's tables, its answers' keys, or some of many labels."""
    family: str = ""
    """Tasks with the same family, such as the calls of one conversation, fall on one side of every split."""
    columns: Mapping[str, Any] | None = field(default=None, hash=False)
    """The source row, for the user's reward function and environment."""
    level: int | None = None
    """How hard its generator or its file says that it is."""
    state: str = ""
    """A digest of what an environment starts from. Tasks with one prompt and different states are different tasks."""
    recording: tuple[Message, ...] = field(default=(), hash=False)
    """The turns of a recorded episode after the prompt, to imitate."""

    @property
    def key(self) -> int:
        """The same in every process, and for a copy without labels, so that any part can remember the task."""
        return derive_seed(self.id, self.question, self.messages, *self.setting)

    @property
    def setting(self) -> tuple[str, ...]:
        """What the question is asked about, for keys and digests. Most tasks have nothing here."""
        state = (self.state,) if self.state else ()
        if not (self.tools or self.database or self.schema):
            return state
        return (json.dumps(self.tools, sort_keys=True), self.database or "", self.schema, *state)

    @property
    def labelled(self) -> bool:
        return self.answer is not None or self.suite is not None or self.gym_item is not None

    def followed_by(self, opening: str) -> "Task":
        """As in TRL, what an environment says first is added to the last turn of the prompt."""
        if not opening:
            return self
        *earlier, last = self.messages or [{"content": ""}]
        messages = self.messages and (*earlier, last | {"content": last["content"] + opening})
        return replace(self, question=self.question + opening, messages=messages)

    def asking(self, question: str) -> "Task":
        """Another question, in the same conversation."""
        *earlier, last = self.messages or [{"content": ""}]
        messages = self.messages and (*earlier, last | {"content": last["content"].replace(self.question, question)})
        return replace(self, question=question, messages=messages)

    def without_labels(self) -> "Task":
        """A copy built from the question alone, so that no new field can leak an answer."""
        return Task(
            id=self.id,
            question=self.question,
            kind=self.kind,
            description=self.description,
            choices=self.choices,
            labels=self.labels,
            messages=self.messages,
            tools=self.tools,
            templated=self.templated,
            database=self.database,
            schema=self.schema,
            shared_schema=self.shared_schema,
            family=self.family,
            level=self.level,
            state=self.state,
            columns=self.columns if self.state else None,  # An environment can't start without them.
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Transcript:
    """What happened in one episode with tools or an environment."""

    messages: tuple[Message, ...] = field(hash=False)
    """The turns after the prompt."""
    opening: str = ""
    """What the environment added to the question."""
    reward: float | None = None
    """The environment's own."""
    unscorable: str = ""
    """The cause, such as a tool that was down."""
    tool_errors: int = 0
    tokens: tuple[int, ...] = ()
    """All of them, from the prompt to the last that was sampled."""
    mask: tuple[bool, ...] = ()
    """Whether each was sampled."""
    environment: Any = field(default=None, compare=False)
    """The user's own object, for their reward function."""

    @property
    def turns(self) -> int:
        return sum(message["role"] == "assistant" for message in self.messages)

    @property
    def calls(self) -> int:
        return sum(message["role"] == "tool" for message in self.messages)

    def saved(self) -> dict[str, Any]:
        """For a run's files. These are the keywords that make it again, without its tokens."""
        fields = {"opening": self.opening, "messages": list(self.messages), "reward": self.reward}
        return fields | ({"unscorable": self.unscorable} if self.unscorable else {})


@dataclass(frozen=True, slots=True, kw_only=True)
class Rollout:
    """One sampled response."""

    text: str
    """What graders see: the start of the reply, if one is set, then the sampled text. Of an episode, the last reply."""
    finish: Literal["stop", "length"] = "stop"
    """An episode that runs out of turns or of room also ends by "length"."""
    token_ids: tuple[int, ...] = ()
    """The sampled tokens, the stop token included."""
    logprobs: tuple[float, ...] = ()
    """The sampler's log-probabilities, after temperature and before top-k or top-p."""
    billed_tokens: int = 0
    """An endpoint gives no tokens, only their number."""
    transcript: Transcript | None = None

    @property
    def length(self) -> int:
        return len(self.token_ids) or self.billed_tokens

    @property
    def unscorable(self) -> str:
        return self.transcript.unscorable if self.transcript else ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    """A reward's opinion of one response. A score of None means unscorable, which is not wrong."""

    score: float | None
    correct: bool | None = None
    reason: str = ""
    well_formed: bool = False
    """Whether an answer or a program could be found in the response."""
    tests: tuple[bool, ...] = ()
    """For code, whether each test passed."""
    success: float | None = None
    """How far the task was solved, from 0 to 1, where the score is on another scale or rewards other things too."""
    label: str | None = None
    """The answer that a vote chose, where the task has none."""

    @property
    def solved(self) -> bool:
        """A reward that doesn't say counts as solved from a score of 1."""
        return (self.score or 0) >= 1 if self.correct is None else self.correct

    @classmethod
    def unscorable(cls, reason: str) -> "Verdict":
        return cls(score=None, reason=reason)

    @classmethod
    def binary(cls, correct: bool, reason: str, *, well_formed: bool) -> "Verdict":
        return cls(score=float(correct), correct=correct, reason=reason, well_formed=well_formed)


@dataclass(frozen=True, slots=True, kw_only=True)
class Group:
    """The responses to one task, with a verdict for each once it has been scored."""

    task: Task
    rollouts: tuple[Rollout, ...]
    prompt_ids: tuple[int, ...] = ()
    verdicts: tuple[Verdict, ...] = ()
    hinted: bool = False
    """Whether the responses were opened with a part of the solution, so that they don't show the task's difficulty."""

    @property
    def rewards(self) -> list[float]:
        """The scores of the responses that could be scored."""
        return [verdict.score for verdict in self.verdicts if verdict.score is not None]

    @property
    def successes(self) -> list[float]:
        """Empty unless every response that could be scored has one."""
        known = [verdict.success for verdict in self.verdicts if verdict.success is not None]
        return known if len(known) == len(self.rewards) else []

    @property
    def share_solved(self) -> float | None:
        """Of the responses that could be scored."""
        return mean_or_none([verdict.solved for verdict in self.verdicts if verdict.score is not None])

    @property
    def has_signal(self) -> bool:
        return len(set(self.rewards)) > 1

    @property
    def failed(self) -> bool:
        """Whether it was scored, and no response is right."""
        return bool(self.rewards) and not any(verdict.solved for verdict in self.verdicts)

    @property
    def transcripts(self) -> list[Transcript]:
        """Empty unless the responses are episodes."""
        return [rollout.transcript for rollout in self.rollouts if rollout.transcript]

    def sample_of(self, rollout: Rollout, advantage: float) -> Sample:
        """Only sampled tokens carry loss."""
        sample = Sample.of(self.prompt_ids, rollout.token_ids, advantage, rollout.logprobs)
        episode = rollout.transcript
        return replace(sample, tokens=episode.tokens, mask=episode.mask) if episode else sample

    @property
    def generated_tokens(self) -> int:
        return sum(len(rollout.token_ids) for rollout in self.rollouts)
