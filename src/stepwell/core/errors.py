"""The errors that Stepwell raises on purpose."""


class StepwellError(Exception):
    """A failure with a message meant for the user."""


class InputError(StepwellError, ValueError):
    """A file, setting or model that can't be used. The message names the cause and the remedy."""


class RunInterrupted(KeyboardInterrupt):
    """A signal stopped the run, and its checkpoint has been saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number

    def __reduce__(self) -> tuple[type, tuple[str, int]]:
        return RunInterrupted, (str(self), self.signal_number)


def describe(error: BaseException) -> str:
    """One line about another library's exception."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__
