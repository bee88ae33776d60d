"""How responses are scored."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from stepwell.core.settings import (
    LARGEST,
    LONGEST_SECONDS,
    EndpointUrl,
    KeyVariable,
    Listed,
    PathText,
    Settings,
    TextList,
    setting,
)
from stepwell.core.user_code import file_of

REFERENCE, ENVIRONMENT = "reference", "environment"
"""The terms of a reward that name no file."""

Weights = Annotated[tuple[Annotated[float, Field(ge=-LARGEST, le=LARGEST)], ...], Listed]
AnswerFormat = Literal["any", "marked", "boxed"]


class SandboxSettings(Settings):
    topic = "Code tests"
    code_seconds: float = setting(
        10.0, "CPU time for one code test, unless the problem allows more.", gt=0, le=LONGEST_SECONDS
    )
    code_memory_mb: int = setting(1024, "Memory limit for model-written code, in MiB.", ge=64, le=2**24)
    unconfined_code: bool = setting(False, "Run model-written code even if it can't be fully confined.")


class DatabaseSettings(Settings):
    """The reader puts the tables into the prompt, and the grader runs queries on them."""

    topic = "Data files"
    database: PathText | None = setting(
        None, "SQLite file that queries run on, or a folder with NAME/NAME.sqlite for each row's db_id.", path=str
    )


class RewardSettings(SandboxSettings, DatabaseSettings):
    topic = "Rewards"
    outlasts_judge: ClassVar[bool] = False
    """Whether to go on without a judge that fails every request."""
    reward: TextList = setting(
        [],
        f"FILE.py:FUNCTION with TRL's or verl's signature, or '{REFERENCE}' for our graders. Several are summed.",
        path=file_of,
    )
    reward_weights: Weights | None = setting(None, "A weight for each --reward, as 0.5,2.")
    measure: str | None = setting(
        None, "FILE.py:FUNCTION that gives over 0 for a right response. Default: the reference answer.", path=file_of
    )
    answer_format: AnswerFormat = setting(
        "any",
        "Where an answer counts: in a box, also after a marker such as 'the answer is', or also as the last number.",
    )
    math_seconds: float = setting(5.0, "Deadline for one symbolic comparison.", gt=0, le=LONGEST_SECONDS, expert=True)
    sql_seconds: float = setting(10.0, "CPU time for one SQL query.", gt=0, le=LONGEST_SECONDS, expert=True)
    code_reward: Literal["fraction", "all"] = setting(
        "fraction", "Score the share of tests passed, or only all of them."
    )
    judge: str | None = setting(
        None, "Model that compares free-form answers: a local one, or the endpoint's name for it.", path=str
    )
    judge_url: EndpointUrl | None = setting(
        None, "Base URL of an OpenAI-compatible endpoint, ending in /v1.", varies="on resume"
    )
    judge_key_env: KeyVariable = setting(
        "STEPWELL_JUDGE_KEY", "Environment variable with the endpoint's key.", varies="freely"
    )
    judge_seconds: float = setting(
        60.0, "Timeout of one request to the judge.", gt=0, le=LONGEST_SECONDS, varies="freely", expert=True
    )
    judge_retries: int = setting(3, "Further tries after a request fails.", ge=0, le=10, varies="freely", expert=True)

    @property
    def has_own_reward(self) -> bool:
        """Whether the built-in graders play no part in it."""
        return bool(self.reward) and REFERENCE not in self.reward

    @property
    def reads_columns(self) -> bool:
        return bool(self.reward or self.measure)
