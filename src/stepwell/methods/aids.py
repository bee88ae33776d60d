"""The aids that `auto` turns on where they apply. Each has its own switch, so that a study can leave it out."""

from typing import Any

from stepwell.core.settings import Settings, setting


def _aid(description: str) -> Any:
    return setting(False, f"{description} Default: auto decides.", derived=True, expert=True)


class AidSettings(Settings):
    topic = "Aids"
    discount_constants: bool = _aid("Give a wrong program nothing for tests that all want one result.")
    short_first: bool = _aid("Have the teacher expect short questions to be the easier ones.")
    coverage: bool = _aid("Have the teacher tire of its picks, and pick at random while signal is plentiful.")
    mending: bool = _aid("Imitate nearly right sums with the right result.")
    rehearsal: bool = _aid("Imitate right replies again in later steps.")
    learn_start: bool = _aid("Teach the model to write --reply-start by itself.")
