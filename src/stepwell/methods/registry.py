"""Methods by name, and how `a+b` combines them."""

import re
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

from stepwell.core import InputError
from stepwell.core.settings import Settings, setting, suggestion
from stepwell.core.user_code import file_of, load_object
from stepwell.loop import Method
from stepwell.methods.algorithms.grpo import GRPO
from stepwell.methods.algorithms.hints import HINTS
from stepwell.methods.algorithms.learnt_start import LEARNT_START
from stepwell.methods.algorithms.mending import MENDING
from stepwell.methods.algorithms.nudge import NUDGE
from stepwell.methods.algorithms.rehearsal import REHEARSAL
from stepwell.methods.algorithms.sft import SFT
from stepwell.methods.curricula.dapo import DAPO
from stepwell.methods.curricula.goldilocks import GOLDILOCKS
from stepwell.methods.curricula.levels import LEVELS
from stepwell.methods.curricula.own import own_method
from stepwell.methods.curricula.staged import in_turn
from stepwell.methods.curricula.ttc import TTC
from stepwell.methods.curricula.uniform import IN_ORDER, UNIFORM
from stepwell.methods.fair_start import PROMPT_GAIN
from stepwell.methods.imitation import IMITATE
from stepwell.methods.synthesis import RZERO, TTCS
from stepwell.methods.tarot import TAROT
from stepwell.methods.validation import VALIDATION
from stepwell.methods.voting import TTRL
from stepwell.runs.config import PYTHON_OBJECT

METHODS = {
    "auto": Method(),  # It has no part of its own. `auto.py` chooses others, and their settings.
    "goldilocks": GOLDILOCKS,
    "uniform": UNIFORM,
    "dapo": DAPO,
    "levels": LEVELS,
    "hints": HINTS,
    "sft": SFT,
    "imitate": IMITATE,
    "nudge": NUDGE,
    "ttc": TTC,
    "ttrl": TTRL,
    "ttcs": TTCS,
    "rzero": RZERO,
    "tarot": TAROT,
}
COMMON = (MENDING, REHEARSAL, LEARNT_START, VALIDATION, PROMPT_GAIN)
"""Every method has these and GRPO. Their settings say whether they act."""


def part_names(name: str) -> list[str]:
    """A file's path may hold a + too."""
    return re.findall(rf"(?:^|\+)({'|'.join(METHODS)}|.*?\.py:\w+|[^+]*)(?=\+|$)", name)


class MethodSettings(Settings):
    topic = "Run"
    method: str = setting(
        "auto",
        f"{', '.join(METHODS)}, or your own picker as FILE.py:CLASS. + combines them, as in ttc+goldilocks.",
        path=lambda name: "".join(map(file_of, part_names(name))),
    )


def find_method(name: str, own: Any = None) -> Method:
    """`own` is what was passed from Python."""
    parts = [GRPO, *(find_part(part, own) for part in part_names(name)), *COMMON]
    # Labelled data comes first, whichever way the name is written: it is what makes later votes worth having.
    sources = sorted(((p.votes, p.source) for p in parts if p.source), key=lambda pair: pair[0])
    if [unlabelled for unlabelled, _ in sources] == [False, True]:
        parts = [*(replace(part, source=None) for part in parts), in_turn(sources[0][1], sources[1][1])]
    if not any(part.picker for part in parts):
        # A source's order is part of its curriculum, which a gate would break up in any case.
        parts.append(IN_ORDER if sources and not any(part.gates for part in parts) else UNIFORM)
    return Method(**{f.name: _joined(name, f.name, [getattr(part, f.name) for part in parts]) for f in fields(Method)})


def find_part(name: str, own: Any) -> Method:
    if name in METHODS:
        return METHODS[name]
    if name == PYTHON_OBJECT:
        return own_method(lambda: own)
    if ".py" in name:
        return own_method(partial(load_object, name, "--method", "CLASS"))
    raise InputError(f"Unknown method {name!r}.{suggestion(name, METHODS)} Known: {', '.join(METHODS)}.")


def _joined(name: str, kind: str, parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], tuple):
        return tuple(dict.fromkeys(item for part in parts for item in part))
    if isinstance(parts[0], bool):
        return any(parts)
    if len(chosen := [part for part in parts if part]) > 1:
        raise InputError(f"--method {name} chooses the {kind.replace('scorer', 'reward')} twice. Keep one of them.")
    return next(iter(chosen), None)
