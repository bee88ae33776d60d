"""The episode loop. All episodes advance in lockstep, with one call to the sampler for each turn."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from typing import Literal, TypeVar

from stepwell.core import Group, Guidance, Progress, Rollout, Task, Tokens, Transcript, derive_seed
from stepwell.engine.sampling import Completion, Request
from stepwell.envs.environment import Environment, Feedback
from stepwell.envs.environments import Environments
from stepwell.rollouts.renderer import Renderer

Result = TypeVar("Result")


@dataclass(frozen=True)
class Start:
    """How the episodes of one group begin."""

    renderer: Renderer
    task: Task
    seed: int
    guidance: Guidance = field(default_factory=Guidance)

    def prompt(self, opening: str = "") -> Tokens:
        return self.renderer.encode(self.task.followed_by(opening)) + self.guidance.prefill


class Episode:
    """Its tokens are only ever added to, and never encoded again."""

    def __init__(self, start: Start, prompt: Tokens, environment: Environment | None = None, opening: str = "") -> None:
        self.start, self.prompt, self.environment = start, prompt, environment
        self.transcript = Transcript(messages=(), opening=opening, tokens=prompt, mask=(False,) * len(prompt))
        self.next_prompt: Tokens | None = prompt
        """None once it is over."""
        self.completions: list[Completion] = []
        self.text = ""
        self.finish: Literal["stop", "length"] = "length"

    def add(self, completion: Completion) -> None:
        assert self.next_prompt
        prompt, sampled = self.next_prompt, completion.token_ids
        prefill = () if self.completions else self.start.guidance.prefill
        self.text = self.start.renderer.completion_text(prompt[: len(prompt) - len(prefill)], prefill + sampled)
        self.finish, self.next_prompt = completion.finish, None
        self.completions.append(completion)
        mask = self.transcript.mask + (False,) * (len(prompt) - len(self.transcript.mask)) + (True,) * len(sampled)
        self.transcript = replace(self.transcript, tokens=prompt + sampled, mask=mask)

    def answer(self, feedback: Feedback, *, is_last_turn: bool, most_tokens: int) -> None:
        so_far, renderer = self.transcript, self.start.renderer
        messages = (*so_far.messages, feedback.reply, *feedback.messages)
        self.transcript = replace(so_far, messages=messages, tool_errors=so_far.tool_errors + feedback.errors)
        if feedback.is_over:
            return
        if feedback.messages and not is_last_turn:
            prompt = so_far.tokens + renderer.between_turns(so_far.tokens[-1], feedback.messages)
            self.next_prompt = prompt if len(prompt) <= most_tokens else None
        # A call is no answer, whatever numbers it holds.
        self.text, self.finish = "" if renderer.form.tools else self.text, "length"

    def give_up(self, cause: str) -> None:
        self.transcript, self.next_prompt = replace(self.transcript, unscorable=cause), None

    def rollout(self) -> Rollout:
        played = self.environment
        return Rollout(
            text=self.text,
            finish=self.finish,
            token_ids=tuple(token for turn in self.completions for token in turn.token_ids),
            logprobs=tuple(logprob for turn in self.completions for logprob in turn.logprobs),
            transcript=replace(self.transcript, reward=played.reward, environment=played.own) if played else None,
        )


def group_of(episodes: Sequence[Episode]) -> Group:
    first, rollouts = episodes[0], tuple(episode.rollout() for episode in episodes)
    return Group(task=first.start.task, prompt_ids=first.prompt, rollouts=rollouts, hinted=first.start.guidance.is_hint)


@dataclass(frozen=True)
class EpisodeLoop:
    sample: Callable[[Sequence[Request], Progress], list[list[Completion]]]
    environments: Environments | None
    """Without any, an episode is over after its first turn."""
    max_prompt_tokens: int

    def groups(self, starts: Sequence[Start], count: int, progress: Progress) -> list[Group]:
        places = [place for place in range(len(starts)) for _ in range(count)]
        size = self.environments.settings.episodes_at_once if self.environments else len(places)
        played: list[Episode] = []
        for first in range(0, len(places), size):
            batch = places[first : first + size]
            environments = [self.environments.open(starts[place].task) for place in batch] if self.environments else []
            try:
                episodes = self._begun(starts, batch, environments)
                self._play(episodes, batch, first, progress)
            finally:
                _side_by_side([environment.close for environment in environments])
            played += episodes
        return [group_of(played[first : first + count]) for first in range(0, len(played), count)]

    def _begun(self, starts: Sequence[Start], places: list[int], environments: list[Environment]) -> list[Episode]:
        # One at a time, since each seeds the global generators.
        openings = [environment.reset() for environment in environments] or [""] * len(places)
        prompts = {pair: starts[pair[0]].prompt(pair[1]) for pair in set(zip(places, openings, strict=True))}
        each = zip_longest(places, environments, openings)
        episodes = [Episode(starts[place], prompts[place, opening], own, opening) for place, own, opening in each]
        self._drop_outages(episodes)
        for episode in episodes:
            if episode.transcript.opening and len(episode.prompt) > self.max_prompt_tokens:
                episode.give_up("the environment's first prompt is longer than --max-prompt-tokens")
        return episodes

    def _play(self, episodes: list[Episode], places: list[int], first: int, progress: Progress) -> None:
        turns = self.environments.settings.max_turns if self.environments else 1
        for turn in range(turns):
            # Episodes that have gone alike so far make one request, and share their work.
            alike: dict[tuple[int, Tokens], list[Episode]] = {}
            for place, episode in zip(places, episodes, strict=True):
                if episode.next_prompt:
                    alike.setdefault((place, episode.next_prompt), []).append(episode)
            requests = []
            for (place, prompt), (episode, *others) in alike.items():
                seed = episode.start.seed
                seed = derive_seed(seed, turn, first + episodes.index(episode)) if self.environments else seed
                follows = len(episode.transcript.tokens) if turn else 0
                requests.append(Request(prompt, 1 + len(others), seed, turn + 1 < turns, follows, place))
            # An empty call lets the sampler drop what it kept.
            sampled = self.sample(requests, (lambda _: progress(0)) if self.environments else progress)
            if not requests:
                break
            asked = [episode for own in alike.values() for episode in own]
            for episode, completion in zip(asked, (each for own in sampled for each in own), strict=True):
                episode.add(completion)
            if self.environments:
                self._answer(asked, is_last_turn=turn + 1 == turns)
                progress(sum(episode.next_prompt is None for episode in asked))

    def _answer(self, episodes: list[Episode], *, is_last_turn: bool) -> None:
        pairs = [(episode, episode.environment) for episode in episodes if episode.environment]
        steps = [partial(own.step, episode.text, is_cut_off=episode.finish == "length") for episode, own in pairs]
        for episode, feedback in zip(episodes, _side_by_side(steps), strict=True):
            episode.answer(feedback, is_last_turn=is_last_turn, most_tokens=self.max_prompt_tokens)
        self._drop_outages(episodes)
        _side_by_side([own.finish for e, own in pairs if e.next_prompt is None and not e.transcript.unscorable])
        self._drop_outages(episodes)

    def _drop_outages(self, episodes: list[Episode]) -> None:
        if self.environments:
            outcomes = [episode.environment.take_outcomes() for episode in episodes if episode.environment]
            for episode, cause in zip(episodes, self.environments.outages.causes(outcomes), strict=True):
                if cause:
                    episode.give_up(cause)


def _side_by_side(jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    threads = ThreadPoolExecutor(max(1, len(jobs)))
    try:
        return [outcome.result() for outcome in [threads.submit(job) for job in jobs]]
    finally:
        threads.shutdown(wait=False)  # An interrupt must not wait for a slow tool.
