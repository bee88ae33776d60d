"""Sets some training questions aside, and returns weights that do no worse on them than the start."""

from dataclasses import replace

from stepwell.data.overlap import count_distinct, without_questions
from stepwell.loop import Method, Problems, RunConfig
from stepwell.loop.problems import set_aside
from stepwell.methods.validation.checks import ENOUGH_QUESTIONS, Validation, ValidationSettings
from stepwell.methods.validation.report import SECTION
from stepwell.runs.history import History
from stepwell.runs.migrations import Rules

ONE_IN = 5


def _set_aside(config: RunConfig, method: Method, problems: Problems) -> Problems:
    if not (wanted := config.part(ValidationSettings).validation):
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


VALIDATION = Method(
    settings=(ValidationSettings,), preparations=(_set_aside,), hooks=(Validation,), sections=(SECTION,)
)
