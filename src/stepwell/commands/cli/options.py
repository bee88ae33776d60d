"""Flags made from the settings' fields, so that each setting is declared once."""

import inspect
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from stepwell.core.settings import Settings, flag, rules

Command = Callable[..., None]

METAVARS = {int: "N", float: "X"}


def _plain_type(field: FieldInfo) -> Any:
    kind = field.annotation
    if get_origin(kind) in (Union, UnionType):
        kind = next(part for part in get_args(kind) if part is not NoneType)
    return kind


def _default(value: Any) -> str:
    if isinstance(value, bool):
        return " Default: on." if value else ""
    return "" if value in (None, "", [], {}) else f" Default: {value}."


def _parameter(name: str, field: FieldInfo, panel: str | None) -> inspect.Parameter:
    kind = _plain_type(field)
    option = typer.Option(
        None,  # Only flags that were given are passed on, so that they alone override a config file.
        f"{flag(name)}/--no-{flag(name)[2:]}" if kind is bool else flag(name),
        *([f"-{name}"] if len(name) == 1 else []),
        help=f"{field.description}" + ("" if rules(field).derived else _default(field.default)),
        hidden=rules(field).expert,
        metavar="|".join(get_args(kind)) if get_origin(kind) is Literal else METAVARS.get(kind, "TEXT"),
        show_default=False,
        rich_help_panel=panel,
    )
    annotation = (kind if kind in (bool, int, float, list[str]) else str) | None
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=annotation)


def with_settings(settings: type[Settings]) -> Callable[[Command], Command]:
    """Gives a command that takes `**flags` a flag for each setting."""

    def decorate(command: Command) -> Command:
        def run(**flags: Any) -> None:
            unset = {name for name in settings.model_fields if flags[name] is None or flags[name] == []}
            command(**{name: value for name, value in flags.items() if name not in unset})

        own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
        parameters = [
            *own,
            *(_parameter(name, settings.model_fields[name], topic) for name, topic in settings.topics().items()),
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        run.__doc__ = command.__doc__
        return run

    return decorate
