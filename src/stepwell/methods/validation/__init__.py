"""Sets some training questions aside, and returns weights that do no worse on them than the start."""

from dataclasses import replace

from stepwell.core import InputError, log
from stepwell.core.given import Given
from stepwell.core.settings import MANY, Settings, setting
from stepwell.data.overlap import hold_out, question_key, without_questions
from stepwell.loop import Method, Problems
from stepwell.methods.validation.keeper import Keeper
from stepwell.methods.validation.report import SECTION

FEWEST_QUESTIONS = 16
USUAL_SHARE, LARGEST_SHARE = 1 / 8, 1 / 5


class ValidationSettings(Settings):
    topic = "Run"
    validation: int = setting(
        lambda _: 0,
        "Training questions set aside to choose the result by. 0 is off. Default: up to 64 with auto, or else 0.",
        ge=0,
        le=MANY,
    )


def _set_aside(given: Given, problems: Problems) -> Problems:
    if not (count := given["validation"]):
        return problems
    distinct = len(set(map(question_key, problems.train)))
    if "validation" not in given.values:
        count = min(count, max(FEWEST_QUESTIONS, int(USUAL_SHARE * distinct)))
        if count > LARGEST_SHARE * distinct:
            log.info("There are too few questions to spare any for validation, so the result is the last step's.")
            return problems
    if count >= distinct:
        raise InputError(f"--validation {count} leaves nothing to train on: there are {distinct} distinct questions.")
    rest, validation = hold_out(problems.train, count)
    counts = problems.counts | {"validation": count}
    return replace(problems, train=without_questions(rest, validation), validation=validation, counts=counts)


VALIDATION = Method(settings=(ValidationSettings,), preparations=(_set_aside,), hooks=(Keeper,), sections=(SECTION,))
