"""What the study runs: its subjects, its arms, and the tables that share them."""

from dataclasses import dataclass, field
from typing import Any

Settings = dict[str, Any]


@dataclass(frozen=True)
class Subject:
    """Every arm starts from the prompt that does best on the development questions, so no gain is a prompt's.

    The learning rate and temperature are those with which the baseline does best on them, in half the steps.
    """

    form: Settings
    prompts: dict[str, Settings]
    baseline: str
    development: int
    halfway: bool = True
    """Whether its arms with answers are also evaluated after half their steps."""


@dataclass(frozen=True)
class Arm:
    subject: str
    steps: int
    """0 is a majority vote of the untrained model."""
    settings: Settings
    aimed: bool = False
    """Whether it is given the held-out questions, without their answers, as targets."""
    labelled: bool = True
    trial: bool = False
    """Whether it is asked the development questions, since a setting may be chosen by it."""


@dataclass(frozen=True)
class Table:
    arms: list[str]
    contrasts: list[tuple[str, str]]


FENCE = {"reply_start": "```python\n", "stop": "```"}
WORD_PROMPTS: dict[str, Settings] = {
    "bare": {},
    "sentence": {"instruction": "Answer in one short sentence."},
    "equation": {"instruction": "Reply with the equation only."},
    "answer-is": {"reply_start": "The answer is"},
    "calculation-is": {"reply_start": "The calculation is"},
}
SUBJECTS = {
    "singleop": Subject({"max_new_tokens": 32}, WORD_PROMPTS, baseline="uniform-easy", development=100),
    "words": Subject({"max_new_tokens": 32}, WORD_PROMPTS, baseline="uniform", development=100),
    "code": Subject(
        form={"max_new_tokens": 80, "code_seconds": 0.5},
        prompts={
            "bare": {},
            "fence": FENCE,
            "def": FENCE | {"reply_start": "```python\ndef"},
            "terse": FENCE | {"instruction": "Write the shortest solution, without comments or a docstring."},
        },
        baseline="average",
        development=60,
        halfway=False,
    ),
}

TUNINGS = {f"rate-{rate:g}": {"lr": rate} for rate in (1e-4, 3e-4, 1e-3)} | {
    f"rate-{rate:g}-cooler": {"lr": rate, "temperature": 0.7} for rate in (3e-4, 1e-3)
}

# Arms that discard groups or hold votes take the steps that give about their table's rollouts.
ARMS = {
    "uniform-easy": Arm("singleop", 40, {"method": "uniform"}),
    "goldilocks-easy": Arm("singleop", 40, {"method": "goldilocks"}),
    "rested-easy": Arm("singleop", 40, {"method": "goldilocks", "rest_steps": 8}),
    "dapo-easy": Arm("singleop", 16, {"method": "dapo"}),
    "uniform-trial": Arm("singleop", 40, {"method": "uniform"}, trial=True),
    "goldilocks-trial": Arm("singleop", 40, {"method": "goldilocks"}, trial=True),
    "milder-trial": Arm("singleop", 40, {"method": "goldilocks", "candidates": 3}, trial=True),
    "rested-trial": Arm("singleop", 40, {"method": "goldilocks", "rest_steps": 8}, trial=True),
    "uniform": Arm("words", 40, {"method": "uniform"}),
    "goldilocks": Arm("words", 40, {"method": "goldilocks"}),
    "dapo": Arm("words", 20, {"method": "dapo"}),
    "ttc": Arm("words", 40, {"method": "ttc"}, aimed=True),
    "nearest": Arm("words", 40, {"method": "ttc", "selector": "nearest"}, aimed=True),
    "ttc+goldilocks": Arm("words", 40, {"method": "ttc+goldilocks"}, aimed=True),
    "ttrl": Arm("singleop", 70, {"method": "ttrl", "final_votes": 0}, aimed=True, labelled=False),
    "ttcs": Arm("singleop", 20, {"method": "ttcs", "final_votes": 0}, aimed=True, labelled=False),
    "self-consistency": Arm("singleop", 0, {"samples": 22, "temperature": 0.7}, aimed=True, labelled=False),
    "average": Arm("code", 30, {"method": "tarot", "tier_policy": "average"}),
    "forward": Arm("code", 30, {"method": "tarot", "tier_policy": "forward-uniform"}),
    "adaptive": Arm("code", 30, {"method": "tarot", "tier_policy": "adaptive"}),
}

TABLES = {
    "pickers": Table(
        ["uniform-easy", "goldilocks-easy", "rested-easy", "dapo-easy"],
        [
            ("goldilocks-easy", "uniform-easy"),
            ("goldilocks-easy", "dapo-easy"),
            ("rested-easy", "uniform-easy"),
            ("rested-easy", "goldilocks-easy"),
        ],
    ),
    "picker-trials": Table(
        ["uniform-trial", "goldilocks-trial", "milder-trial", "rested-trial"],
        [
            ("goldilocks-trial", "uniform-trial"),
            ("milder-trial", "uniform-trial"),
            ("milder-trial", "goldilocks-trial"),
            ("rested-trial", "uniform-trial"),
            ("rested-trial", "goldilocks-trial"),
        ],
    ),
    "pickers-mixed": Table(["uniform", "goldilocks", "dapo"], [("goldilocks", "uniform"), ("goldilocks", "dapo")]),
    # Within its first epoch, `uniform` is a random curriculum of the same size.
    "retrieval": Table(
        ["uniform", "goldilocks", "ttc", "nearest", "ttc+goldilocks"],
        [("ttc", "uniform"), ("ttc", "nearest"), ("ttc+goldilocks", "ttc"), ("ttc+goldilocks", "goldilocks")],
    ),
    "label-free": Table(["self-consistency", "ttrl", "ttcs"], [("ttcs", "ttrl"), ("ttcs", "self-consistency")]),
    "tiers": Table(["average", "forward", "adaptive"], [("adaptive", "average"), ("adaptive", "forward")]),
}


@dataclass(frozen=True)
class Design:
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    dtype: str = "float32"
    seeds: tuple[int, ...] = (0, 1, 2)
    held_out: int = 300
    tunings: dict[str, Settings] = field(default_factory=TUNINGS.copy)
    subjects: dict[str, Subject] = field(default_factory=SUBJECTS.copy)
    arms: dict[str, Arm] = field(default_factory=ARMS.copy)
