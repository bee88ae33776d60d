"""What makes the Python functions pleasant in a notebook."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from stepwell.methods.config import TrainConfig
from stepwell.reports.sentences import change_line, verdict_of

Function = TypeVar("Function", bound=Callable[..., Any])


class RunSummary(dict[str, Any]):
    """What summary.json holds. As a cell's result it shows the verdict, and not hundreds of lines."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        verdict = change_line(self) if self.get("change") else verdict_of(self)
        printer.text(f"{verdict}\nA dict with the keys {', '.join(self)}.")


def listing_settings(function: Function) -> Function:
    """A notebook completes keywords from the signature at run time, where an editor reads `TrainKeywords`."""
    signature = inspect.signature(function)
    own = [parameter for parameter in signature.parameters.values() if parameter.kind is not parameter.VAR_KEYWORD]
    names = sorted({*TrainConfig.model_fields, "tools"} - signature.parameters.keys())
    settings = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in names]
    function.__signature__ = signature.replace(parameters=own + settings)  # type: ignore[attr-defined]
    return function
