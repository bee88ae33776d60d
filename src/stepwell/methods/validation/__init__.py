"""Sets some training questions aside, and returns weights that do no worse on them than the start."""

from dataclasses import replace

from stepwell.core.given import Given
from stepwell.core.settings import MANY, Settings, setting
from stepwell.data.overlap import count_distinct, without_questions
from stepwell.loop import Method, Problems
from stepwell.loop.problems import set_aside
from stepwell.methods.validation.keeper import ENOUGH_QUESTIONS, Keeper
from stepwell.methods.validation.report import SECTION
from stepwell.runs.history import History
from stepwell.runs.migrations import Rules

ONE_IN = 5


class ValidationSettings(Settings):
    topic = "Run"
    validation: int = setting(
        lambda _: 0,
        "Questions set aside to choose the result by, at most a fifth. 0 checks nothing. Default: 64 with auto.",
        ge=0,
        le=MANY,
    )


def _set_aside(given: Given, problems: Problems) -> Problems:
    if not (wanted := given["validation"]):
        return problems
    exact = problems.rules < Rules.CURRENT
    count = count_distinct(problems.train, ONE_IN * wanted, exact=exact) // ONE_IN
    if not count or (exact and count < min(wanted, ENOUGH_QUESTIONS)):
        return problems
    rest, validation = set_aside(problems.train, count, History() if exact else problems.history, exact=exact)
    train = without_questions(rest, validation, exact=exact)
    return replace(
        problems, train=train, validation=validation, counts=problems.counts | {"validation": len(validation)}
    )


VALIDATION = Method(settings=(ValidationSettings,), preparations=(_set_aside,), hooks=(Keeper,), sections=(SECTION,))
