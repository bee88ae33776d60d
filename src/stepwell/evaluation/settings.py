"""How a model is asked the evaluation questions: by `stepwell eval`, and during a run."""

from stepwell.core.settings import MANY, Settings, setting
from stepwell.engine.settings import longest_response

TEMPERATURE = "Default: 0 (greedy) for one sample, 0.6 for more."


class AskingSettings(Settings):
    topic = "Questions and sampling"
    samples: int = setting(1, "Responses to each question.", ge=1, le=MANY)
    max_new_tokens: int = setting(longest_response, "Longest response. Default: the run's, or by model size.", ge=1)
    temperature: float = setting(lambda s: 0.0 if s["samples"] == 1 else 0.6, TEMPERATURE, ge=0)
    top_p: float = setting(1.0, "Nucleus sampling. 1 is off.", gt=0, le=1)
    top_k: int = setting(0, "Top-k sampling. 0 is off.", ge=0)


class RunAskingSettings(Settings):
    topic = "Sampling"
    eval_samples: int = setting(1, "Responses to each evaluation question.", ge=1, le=MANY)
    eval_temperature: float = setting(lambda s: 0.0 if s["eval_samples"] == 1 else 0.6, TEMPERATURE, ge=0)
    eval_top_p: float = setting(1.0, "Nucleus sampling in evaluation.", gt=0, le=1)
    eval_top_k: int = setting(0, "Top-k sampling in evaluation.", ge=0)
    eval_max_new_tokens: int = setting(lambda s: s["max_new_tokens"], "Default: --max-new-tokens.", ge=1)
