"""The settings of majority votes and their guard."""

from typing import Literal

from stepwell.core.settings import MANY, Settings, setting


class VoteSettings(Settings):
    topic = "Voting and its guard"
    votes: int | None = setting(None, "Responses that vote on each question. Default: the group alone.", ge=2, le=MANY)
    min_votes: int = setting(
        2, "A majority smaller than this rewards nothing. Default: 2.", derived=True, ge=1, expert=True
    )
    min_share: float = setting(
        0.5,
        "Nor does one with no more than this share of the votes cast. Default: 0.5.",
        derived=True,
        ge=0,
        lt=1,
        expert=True,
    )
    copied_votes: bool = setting(
        False,
        "Let a number from the question vote even if it is neither boxed nor worked out. Default: off.",
        derived=True,
        expert=True,
    )
    check_working: bool = setting(
        True,
        "Right arithmetic has two votes, and a slip has one for its true result. Default: on.",
        derived=True,
        expert=True,
    )
    frontier: float = setting(
        0.5,
        "Train on groups whose agreement is within this of 0.5. 0.5 is off. Default: by method.",
        derived=True,
        ge=0,
        le=0.5,
    )
    final_votes: int = setting(
        8, "Responses that vote on each target's final answer. 0 is off.", ge=0, le=MANY, varies="freely"
    )


class GuardSettings(Settings):
    topic = "Voting and its guard"
    guard: Literal["stop", "warn", "off"] = setting("stop", "What to do about signs of collapse.", varies="on resume")
    guard_every: int = setting(3, "Steps between the guard's checks.", ge=1, expert=True)
    guard_questions: int = setting(64, "Targets that the guard watches.", ge=1, expert=True)
