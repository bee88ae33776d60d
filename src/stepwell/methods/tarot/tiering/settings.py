"""The settings of `stepwell tiers`."""

from typing import Literal, Self

from pydantic import model_validator

from stepwell.core.settings import (
    LONGEST_SECONDS,
    MANY,
    EndpointUrl,
    KeyVariable,
    PathText,
    Settings,
    TextList,
    setting,
)
from stepwell.data.settings import DataSettings
from stepwell.engine.settings import HardwareSettings, LoadingSettings
from stepwell.grading.settings import SandboxSettings


class TierBuildingSettings(Settings):
    topic = "Tiers"
    data: TextList = setting([], "Coding problems with tests and reference solutions. Repeat to mix.")
    out: PathText | None = setting(None, "A new .jsonl or .parquet file.")
    tests_per_tier: int = setting(5, "Tests wanted in each tier.", ge=1, le=100)
    model: PathText | None = setting(None, "Model that writes the tests. Default: none; the examples are varied.")
    url: EndpointUrl | None = setting(None, "Base URL of an OpenAI-compatible endpoint that serves --model.")
    key_env: KeyVariable = setting("STEPWELL_WRITER_KEY", "Environment variable with the endpoint's key.")
    expected: Literal["reference", "model"] = setting(
        "reference", "Take outputs from the reference, or keep only the tests whose output the model got right."
    )
    attempts: int = setting(2, "Most requests for a tier that isn't full.", ge=1, le=MANY)
    temperature: float | None = setting(None, "Default: 0.8, or the endpoint's own.", ge=0)
    max_new_tokens: int | None = setting(None, "Longest reply. Default: by model size, or the endpoint's own.", ge=1)
    concurrency: int = setting(8, "Requests to the endpoint at once.", ge=1, le=256)
    request_seconds: float = setting(300.0, "Timeout of one request.", gt=0, le=LONGEST_SECONDS)
    retries: int = setting(3, "Further tries after a request fails.", ge=0, le=10)

    @model_validator(mode="after")
    def _named_model(self) -> Self:
        if self.url and not self.model:
            raise ValueError("--url needs --model, with the endpoint's name for the model.")
        return self


class TiersConfig(TierBuildingSettings, LoadingSettings, HardwareSettings, SandboxSettings, DataSettings):
    pass
