"""Sets some training questions aside, and returns weights that do no worse on them than the start."""

from dataclasses import replace

from stepwell.core import log
from stepwell.core.given import Given
from stepwell.core.settings import MANY, Settings, setting
from stepwell.data.overlap import hold_out, question_key, without_questions
from stepwell.loop import Method, Problems
from stepwell.methods.validation.keeper import Keeper
from stepwell.methods.validation.report import SECTION

FEWEST_QUESTIONS = 16
ONE_IN = 5


class ValidationSettings(Settings):
    topic = "Run"
    validation: int = setting(
        lambda _: 0,
        "Training questions set aside to choose the result by, at most a fifth. 0 is off. Default: 64 with auto.",
        ge=0,
        le=MANY,
    )


def _set_aside(given: Given, problems: Problems) -> Problems:
    if not (wanted := given["validation"]):
        return problems
    count = min(wanted, len(set(map(question_key, problems.train))) // ONE_IN)
    if count < min(wanted, FEWEST_QUESTIONS):
        log.info("There are too few questions to spare any for validation, so the result is the last step's.")
        return problems
    rest, validation = hold_out(problems.train, count)
    counts = problems.counts | {"validation": count}
    return replace(problems, train=without_questions(rest, validation), validation=validation, counts=counts)


VALIDATION = Method(settings=(ValidationSettings,), preparations=(_set_aside,), hooks=(Keeper,), sections=(SECTION,))
