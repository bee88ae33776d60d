"""What is imitated, and whom to learn from."""

from stepwell.core.settings import EndpointUrl, KeyVariable, PathText, Settings, TextList, setting


class ImitationSettings(Settings):
    topic = "Imitation"
    imitated_kinds: TextList = setting(
        [], "Kinds of task whose known replies are imitated. Default: auto decides, or all.", derived=True, expert=True
    )
    imitation_epochs: float = setting(
        4.0,
        "Passes over the known replies before anything is sampled. Default: 4, or more over a small file.",
        derived=True,
        ge=0,
    )
    imitation_lr: float = setting(
        2e-3, "Peak rate of those passes. Default: --lr if given, or 2 to 8 times its default.", derived=True, ge=0
    )
    swap_values: bool = setting(
        False,
        "After the first pass, swap values that stand in both question and answer. Default: auto decides.",
        derived=True,
        expert=True,
    )
    distill_from: PathText | None = setting(
        None, "A stronger model to learn from: a local one, or the endpoint's name for it.", path=str
    )
    distill_url: EndpointUrl | None = setting(
        None, "Base URL of an OpenAI-compatible endpoint that serves it, ending in /v1.", varies="on resume"
    )
    distill_key_env: KeyVariable = setting(
        "STEPWELL_DISTILL_KEY", "Environment variable with the endpoint's key.", varies="freely"
    )
    distill_labels: int = setting(
        2000,
        "Most questions of data without answers that it labels. Default: 2,000, or what a third of --minutes allows.",
        derived=True,
        ge=1,
    )

    @property
    def distills(self) -> bool:
        return bool(self.distill_from or self.distill_url)
