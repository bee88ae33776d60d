"""All that the learner sees."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Literal, Self

Tokens = tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Sample:
    tokens: Tokens
    mask: tuple[bool, ...]
    """Whether each token carries loss. The first can't."""
    advantages: tuple[float, ...]
    """One for each token that carries loss. Under cross-entropy it is the token's weight."""
    loss: Literal["policy", "cross_entropy"] = "policy"
    old_logprobs: tuple[float, ...] = ()
    """The sampler's, for each token that carries a policy loss."""
    group: int | None = None
    """The samples of one group stay in one mini-batch, where they share their prompt."""
    task_key: int = 0
    """For the run's record of what it trained on."""

    @classmethod
    def of(cls, prompt: Tokens, completion: Tokens, advantage: float = 0.0, logprobs: tuple[float, ...] = ()) -> Self:
        """Loss falls on the completion. Without `logprobs` it wasn't sampled, and is imitated."""
        return cls(
            tokens=prompt + completion,
            mask=(False,) * len(prompt) + (True,) * len(completion),
            advantages=(advantage,) * len(completion),
            loss="policy" if logprobs else "cross_entropy",
            old_logprobs=logprobs,
        )

    @cached_property
    def inputs(self) -> Tokens:
        """The last token is predicted but never run."""
        return self.tokens[:-1]

    @cached_property
    def prompt(self) -> Tokens:
        return self.tokens[: self.mask.index(True)]

    @cached_property
    def targets(self) -> Tokens:
        """The tokens that carry loss."""
        return tuple(compress(self.tokens, self.mask))
