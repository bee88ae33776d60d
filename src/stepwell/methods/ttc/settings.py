"""How a curriculum is retrieved for targets."""

from typing import Literal

from stepwell.core.settings import PathText, Settings, setting


class RetrievalSettings(Settings):
    selector: Literal["sift", "nearest", "random"] = setting("sift", "How tasks are chosen for the targets.")
    embedder: PathText | None = setting(
        None, "A sentence-embedding model, or 'policy' for the model's own last-token state. Default: by model."
    )
    regularization: float = setting(0.1, "SIFT's λ. Larger favours relevance, smaller variety.", gt=0)
    repeats: bool = setting(True, "Let SIFT pick a task more than once.")
    decontaminate: bool = setting(True, "Remove the targets and their near-copies from the corpus.")
    deduplicate: bool = setting(False, "Remove tasks that repeat an earlier one in the corpus.")


class TtcSettings(RetrievalSettings):
    curriculum_size: int | None = setting(None, "Tasks to retrieve. Default: what the run uses, up to 1000.", ge=1)
    reselect_every: int = setting(0, "Steps between new selections among tasks within reach. 0 is off.", ge=0)
    per_target: bool = setting(False, "Train one adapter for each target, on a curriculum of its own.")
