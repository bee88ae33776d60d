"""The aids that `auto` turns on where they apply. Each has its own switch, so that a study can leave it out."""

from typing import Any

from stepwell.core.settings import Settings, setting


def _aid(description: str) -> Any:
    return setting(False, f"{description} Default: auto decides.", derived=True, expert=True)


class AidSettings(Settings):
    topic = "Aids"
    drop_copyable: bool = _aid("Leave out math problems whose answer is a number in the question.")
    discount_luck: bool = _aid("Lessen the advantage of successes that guessing would explain.")
    discount_constants: bool = _aid("Give a wrong program nothing for tests that all want one result.")
    short_first: bool = _aid("Have the teacher expect short questions to be the easier ones.")
    coverage: bool = _aid("Have the teacher tire of its picks, and pick at random while signal is plentiful.")
    mending: bool = _aid("Imitate nearly right sums with the right result.")
    rehearsal: bool = _aid("Imitate right replies again in later steps.")
    imitate_first: bool = _aid("Have hints imitate the solutions before anything is sampled.")
    try_hints: bool = setting(True, "Let auto add hints after a trial.", expert=True)
    try_nudge: bool = setting(True, "Let auto add nudge after a trial.", expert=True)
    right_label: bool = setting(True, "Add the right label to a group in which every label is wrong.", expert=True)
