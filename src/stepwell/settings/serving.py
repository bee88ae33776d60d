"""The settings of the vLLM sampler."""

from typing import Literal

from stepwell.core.endpoint_settings import EndpointUrl, KeyVariable
from stepwell.core.settings import JsonObject, Settings, setting


class ServingSettings(Settings):
    sampler: Literal["own", "vllm"] = setting("own", "Sample with Stepwell's own engine, or with vLLM.")
    vllm_url: EndpointUrl | None = setting(None, "A vLLM server to sample with. Default: start vLLM here.")
    vllm_key_env: KeyVariable = setting("VLLM_API_KEY", "Environment variable with that server's key.")
    vllm_args: JsonObject = setting({}, "More arguments for vllm.LLM, as a JSON object.")

    @property
    def uses_vllm(self) -> bool:
        return self.sampler == "vllm" or self.vllm_url is not None
