"""Tells a tool that is down from a call that is wrong."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from stepwell.core import StepwellError, describe, log

MISTAKES = (
    *(ValueError, TypeError, LookupError, ArithmeticError),
    *(SyntaxError, NameError, AttributeError, AssertionError, FileNotFoundError),
)
"""What a bad call commonly leads to."""
BAD_PATHS = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError)
REFUSING_STATUSES = (401, 408, 429)
SAME_ERRORS = 4
"""So many different calls that all fail in the same words show a tool that is down."""
TRIES = 3


@dataclass(frozen=True)
class Outcome:
    """Of one call to the user's code."""

    name: str
    arguments: str
    error: Exception | None


def is_outage(error: BaseException) -> bool:
    """Whether the network, a server or the clock failed, also underneath a client library's own exception."""
    if isinstance(error, MISTAKES) and not isinstance(error, OSError):
        return False
    for each in _causes(error):
        status = getattr(getattr(each, "response", each), "status_code", None) or getattr(each, "status", None)
        if isinstance(status, int):
            return status >= 500 or status in REFUSING_STATUSES
        if isinstance(each, OSError) and not isinstance(each, BAD_PATHS):
            return True
    return False


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


@dataclass
class Outages:
    _down_for: Counter[str] = field(default_factory=Counter)
    """By tool, the turns in a row in which it answered no call."""

    def causes(self, episodes: Sequence[Sequence[Outcome]]) -> list[str]:
        """For the calls of each episode in one turn, the outage that it met, if any."""
        by_name = defaultdict(list)
        for outcome in (outcome for outcomes in episodes for outcome in outcomes):
            by_name[outcome.name].append(outcome)
        down = {name for name, outcomes in by_name.items() if _all_fail_alike(outcomes)}

        def cause(outcome: Outcome) -> str:
            if outcome.error and (outcome.name in down or is_outage(outcome.error)):
                return f"{outcome.name} is down ({describe(outcome.error)})"
            return ""

        for name, outcomes in by_name.items():
            self._down_for[name] = self._down_for[name] + 1 if all(map(cause, outcomes)) else 0
            if self._down_for[name] >= TRIES:
                raise StepwellError(f"{cause(outcomes[0])}. It has answered no call in {TRIES} tries.")
        found = [next(filter(None, map(cause, outcomes)), "") for outcomes in episodes]
        if lost := list(filter(None, found)):
            log.warning("%d of %d episodes can't be scored: %s.", len(lost), len(found), lost[0])
        return found


def _all_fail_alike(outcomes: Sequence[Outcome]) -> bool:
    if any(outcome.error is None or isinstance(outcome.error, MISTAKES) for outcome in outcomes):
        return False
    is_varied = len({outcome.arguments for outcome in outcomes}) >= SAME_ERRORS
    return is_varied and len({repr(outcome.error) for outcome in outcomes}) == 1
