"""The settings of episodes."""

from stepwell.core.settings import LONGEST_SECONDS, MANY, Settings, TextList, setting
from stepwell.core.user_code import file_of

BUILTIN, TEXT_ARENA, OPEN_ENV = "builtin:", "textarena:", "openenv:"


def own_file(spec: str) -> str:
    """The user's Python file, if it names one."""
    return "" if spec.startswith((BUILTIN, TEXT_ARENA, OPEN_ENV)) else file_of(spec)


class EpisodeSettings(Settings):
    topic = "Tools and environments"
    tool: TextList = setting(
        [],
        "A function that the model may call: FILE.py:NAME, builtin:calculator, builtin:python or builtin:sql. "
        "Repeat for more.",
        path=own_file,
    )
    environment: str | None = setting(
        None, "What each episode is played in: FILE.py:CLASS, textarena:GAME or openenv:URL.", path=own_file
    )
    max_turns: int = setting(8, "Most replies in one episode.", ge=1, le=MANY)
    tool_seconds: float = setting(
        60.0, "A call to your own code that takes longer is an outage.", gt=0, le=LONGEST_SECONDS, varies="freely"
    )
    tool_output: int = setting(2000, "A tool's result is cut after this many characters.", ge=1)
    episodes_at_once: int = setting(
        128, "Most episodes under way at one time.", ge=1, le=1024, varies="on resume", expert=True
    )

    @property
    def has_episodes(self) -> bool:
        return bool(self.tool or self.environment)
