"""How a curriculum is retrieved for targets."""

from typing import Literal

from stepwell.core.given import Given, by_size
from stepwell.core.settings import PathText, Settings, setting
from stepwell.engine.settings import EMBEDDING_MODEL


class RetrievalSettings(Settings):
    topic = "Retrieval"
    selector: Literal["sift", "nearest", "random"] = setting("sift", "How tasks are chosen for the targets.")
    embedder: PathText = setting(
        by_size(EMBEDDING_MODEL, "policy"),
        "A sentence-embedding model, or 'policy' for the model's own last-token state. Default: by model.",
        path=lambda name: "" if name == "policy" else name,
    )
    regularization: float = setting(0.1, "SIFT's λ. Larger favours relevance, smaller variety.", ge=1e-9)
    repeats: bool = setting(True, "Let SIFT pick a task more than once.")


class CleaningSettings(Settings):
    topic = "Retrieval"
    decontaminate: bool = setting(True, "Remove the targets and their near-copies from the corpus.")
    deduplicate: bool = setting(False, "Remove tasks that repeat an earlier one in the corpus.")


def _curriculum_size(s: Given) -> int:
    """A method that chooses among the tasks, or discards some, needs more of them than the steps use."""
    spare = 4 if "selective" in s.traits else 1
    return min(1000, spare * s["prompts_per_step"] * (s["reselect_every"] or s["switch_step"] or s["steps"]))


class TtcSettings(Settings):
    topic = "Retrieval"
    curriculum_size: int = setting(
        _curriculum_size, "Tasks to retrieve. Default: what the run uses, up to 1000.", ge=1, le=10**7
    )
    reselect_every: int = setting(0, "Steps between new selections among tasks within reach. 0 is off.", ge=0)
    per_target: bool = setting(False, "Train one adapter for each target, on a curriculum of its own.")
