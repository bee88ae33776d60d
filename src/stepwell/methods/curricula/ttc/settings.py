"""How a curriculum is retrieved for targets."""

from typing import Literal

from stepwell.core.settings import PathText, Settings, setting
from stepwell.engine.settings import EMBEDDING_MODEL

POLICY_REGULARIZATION, SENTENCE_REGULARIZATION = 0.1, 10.0
"""The paper's value suits a model's states, which are all alike. Among sentence embeddings it soon turns to unrelated
problems, whose differences a linear model can use and a gradient step can't.
"""


class RetrievalSettings(Settings):
    topic = "Retrieval"
    selector: Literal["sift", "nearest", "random"] = setting("sift", "How tasks are chosen for the targets.")
    embedder: PathText = setting(
        EMBEDDING_MODEL,
        "A sentence-embedding model, or 'policy' for the model's own last-token state. Default: all-MiniLM-L6-v2.",
        derived=True,
        path=lambda name: "" if name == "policy" else name,
    )
    regularization: float = setting(
        SENTENCE_REGULARIZATION,
        "SIFT's λ. Larger favours relevance, smaller variety. Default: 10, or 0.1 with the policy as the embedder.",
        derived=True,
        ge=1e-9,
        expert=True,
    )
    repeats: bool = setting(True, "Let SIFT pick a task more than once.", expert=True)

    @property
    def usual_regularization(self) -> float:
        return POLICY_REGULARIZATION if self.embedder == "policy" else SENTENCE_REGULARIZATION


class CleaningSettings(Settings):
    topic = "Retrieval"
    decontaminate: bool = setting(True, "Remove the targets and their near-copies from the corpus.")
    deduplicate: bool = setting(False, "Remove tasks that repeat an earlier one in the corpus.")


class TtcSettings(Settings):
    topic = "Retrieval"
    curriculum_size: int = setting(
        1000, "Tasks to retrieve. Default: what the run uses, up to 1000.", derived=True, ge=1, le=10**7
    )
    reselect_every: int = setting(0, "Steps between new selections among tasks within reach. 0 is off.", ge=0)
    per_target: bool = setting(False, "Train one adapter for each target, on a curriculum of its own.")
