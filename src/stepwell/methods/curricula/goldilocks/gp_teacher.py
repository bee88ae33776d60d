"""The default teacher: a Gaussian process over the log-odds of success, on frozen embeddings.

Predicting p, not its spread, keeps too-hard and too-easy questions apart, so that the questions between them
are found, and a student that improves moves every forecast the same way.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stepwell.core import State
from stepwell.methods.curricula.goldilocks.teacher import Forecast, Outcome

Embed = Callable[[Sequence[str]], np.ndarray]

NEWTON_STEPS = 8
USUAL_ODDS, LEAST_SPREAD = -2.0, 0.2
_NODES, _NODE_WEIGHTS = (torch.from_numpy(part) for part in np.polynomial.hermite_e.hermegauss(15))


@dataclass(frozen=True)
class Prior:
    """Variances of the parts of a question's log-odds, and the number of steps over which results go stale."""

    level: float = 8.0
    meaning: float = 8.0
    surface: float = 8.0
    own: float = 2.0
    """What no feature explains. Only a result on the same question tells of it."""
    steps: float = 30.0
    mean: Callable[[str], float] = lambda _: 0.0
    """A question's log-odds before there is any result."""


def short_first(questions: Sequence[str]) -> Prior:
    """Expects a hard set whose short questions are the easier ones. A few results outweigh that where it is wrong.

    Without a guess, the teacher's picks are random until the first successes, which in a hard set come late.
    """
    lengths = np.log1p([len(question) for question in questions] or [0])
    centre, spread = lengths.mean(), max(lengths.std(), LEAST_SPREAD)
    return Prior(
        mean=lambda question: USUAL_ODDS - float(np.clip((math.log1p(len(question)) - centre) / spread, -2, 2))
    )


def surface_features(question: str) -> list[float]:
    """Sizes that embeddings blur, though they decide much of a problem's difficulty."""
    digits = sorted(len(number) for number in re.findall(r"\d+", question)) or [0]
    return [2 * math.log1p(digits[0]), 2 * math.log1p(digits[-1]), math.log(len(digits)), math.log1p(len(question)) / 2]


class GaussianProcessTeacher:
    def __init__(self, embed: Embed, prior: Prior | None = None) -> None:
        self.embed = embed
        self.prior = prior or Prior()
        self._replay: list[Outcome] = []
        self._vectors: dict[str, Tensor] = {}
        self._candidates: dict[str, Tensor] = {}

    def _embedded(self, questions: Sequence[str]) -> dict[str, Tensor]:
        if not questions:
            return {}
        vectors = torch.nn.functional.normalize(torch.tensor(np.asarray(self.embed(questions))).double(), dim=1)
        return dict(zip(questions, vectors, strict=True))

    def _expected(self, questions: Sequence[str]) -> Tensor:
        return torch.tensor(list(map(self.prior.mean, questions)), dtype=torch.float64)

    def forecast(self, questions: Sequence[str]) -> Forecast:
        self._candidates = self._embedded(questions)
        prior = self.prior
        mean = self._expected(questions)
        variance = torch.zeros_like(mean) + prior.level + prior.meaning + prior.surface + prior.own
        responses = self._replay[-1].responses if self._replay else 8
        if self._replay:
            cross = self._covariance(questions, self._candidates, [self._replay[-1].step + 1] * len(questions))
            mean += cross @ self._alpha
            variance -= torch.linalg.solve_triangular(self._factor, (cross * self._root).T, upper=False).square().sum(0)
        success = (mean[:, None] + variance.clamp(min=0).sqrt()[:, None] * _NODES).sigmoid()
        weights = _NODE_WEIGHTS / _NODE_WEIGHTS.sum()
        return Forecast((_expected_spread(success, responses) @ weights).numpy(), (success @ weights).numpy())

    def learn(self, replay: Sequence[Outcome], new: int) -> None:
        known = self._candidates | self._vectors
        known |= self._embedded([o.question for o in replay if o.question not in known])
        self._replay = list(replay)
        self._vectors = {outcome.question: known[outcome.question].clone() for outcome in replay}
        self._fit()

    def _fit(self) -> None:
        """Laplace's approximation for a binomial likelihood. It is refitted whole, so it keeps no history."""
        replay = self._replay
        self._matrix = torch.stack([self._vectors[outcome.question] for outcome in replay])
        # Embedding models differ in how far apart they put things, so distances are taken relative to the usual.
        self._typical_distance = max(float((1 - self._matrix @ self._matrix.T).mean()), 1e-3)
        covariance = self._covariance([o.question for o in replay], self._vectors, [o.step for o in replay])
        trials, success = torch.tensor([(o.responses, o.success) for o in replay], dtype=torch.float64).T
        # Starting from the smoothed data keeps Newton's method from overshooting.
        odds = ((trials * success + 0.5) / (trials + 1)).logit()
        expected = self._expected([outcome.question for outcome in replay])
        for _ in range(NEWTON_STEPS):
            p = odds.sigmoid()
            self._root = (trials * p * (1 - p)).sqrt()
            scaled = self._root[:, None] * covariance * self._root
            self._factor = torch.linalg.cholesky(scaled + torch.eye(len(replay)))
            target = self._root.square() * (odds - expected) + trials * (success - p)
            solved = torch.cholesky_solve((self._root * (covariance @ target))[:, None], self._factor)[:, 0]
            self._alpha = target - self._root * solved
            odds += (expected + covariance @ self._alpha - odds).clamp(-2, 2)

    def _covariance(self, questions: Sequence[str], vectors: dict[str, Tensor], steps: list[int]) -> Tensor:
        """Between these questions at these steps, and the replay buffer."""
        prior, known = self.prior, [outcome.question for outcome in self._replay]
        distance = 1 - torch.stack([vectors[question] for question in questions]) @ self._matrix.T
        meaning = (-distance / self._typical_distance).exp()
        ours, theirs = (torch.tensor(list(map(surface_features, side))).double() for side in (questions, known))
        surface = (-torch.cdist(ours, theirs).square() / 4).exp()
        number = {question: index for index, question in enumerate(known)}
        same = torch.tensor([number.get(q, -1) for q in questions])[:, None] == torch.tensor([number[q] for q in known])
        shared = prior.level + prior.meaning * meaning + prior.surface * surface * (1 + meaning) / 2 + prior.own * same

        # Matérn 3/2 in time has momentum: what has been getting easier is expected to go on doing so.
        then = torch.tensor([outcome.step for outcome in self._replay])
        age = (torch.tensor(steps)[:, None] - then).abs().double() * math.sqrt(3) / prior.steps
        return shared * (1 + age) * (-age).exp()

    def state_dict(self) -> State:
        """Vectors are saved, since a text embedded in another batch may differ in its last bits."""
        return {"vectors": self._vectors}

    def load_state_dict(self, state: State, replay: Sequence[Outcome]) -> None:
        self._replay, self._vectors = list(replay), state["vectors"]
        if self._replay:
            self._fit()


def _expected_spread(success: Tensor, responses: int) -> Tensor:
    """The mean standard deviation of a group of this size. Unlike √(p(1−p)), it counts unanimous groups as zero."""
    right = torch.arange(responses + 1, dtype=torch.float64)
    chances = torch.distributions.Binomial(responses, success[..., None]).log_prob(right).exp()
    return chances @ ((right * (responses - right)).sqrt() / responses)
