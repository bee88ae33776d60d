"""What the user gave a command, from which each part takes its own complete settings."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from pydantic import create_model

from stepwell.core.settings import S, Settings, rules, validated

LARGE_MODEL = 10**9

Derive = Callable[["Given"], Any]


@dataclass(frozen=True)
class ModelFacts:
    name: str
    parameters: int
    context: int
    has_chat_template: bool
    device: str
    dtype: str

    @property
    def large(self) -> bool:
        return self.parameters >= LARGE_MODEL


class ModelNotLoaded(Exception):
    """A default was asked for that follows the model."""


def by_size(small: Any, large: Any) -> Derive:
    return lambda given: large if given.facts.large else small


@cache
def flat(*parts: type[Settings]) -> type[Settings]:
    """A command's flags: the settings of all its parts, of which any may be left out."""
    optional: dict[str, Any] = {}
    for name, own in (entry for part in parts for entry in part.model_fields.items() if entry[1].is_required()):
        optional[name] = own.annotation, copy.copy(own)
        optional[name][1].default = None
    return create_model("Flags", __base__=parts[::-1], **optional)


@dataclass(frozen=True)
class Given:
    flags: type[Settings]
    values: Mapping[str, Any]
    """Only what the user set."""
    defaults: Mapping[str, Derive] = field(default_factory=dict)
    """These take the place of the settings' own."""
    traits: frozenset[str] = frozenset()
    """Of the method."""
    idle: Mapping[str, Any] = field(default_factory=dict)
    """What the user set for other methods. It is saved, but no part sees it."""
    loaded: ModelFacts | None = None
    inherited: Mapping[str, Derive] = field(default_factory=dict)
    """From the run that made the model. These come before any other default."""

    @classmethod
    def of(cls, flags: type[Settings], values: Mapping[str, Any]) -> "Given":
        checked = validated(flags, values)
        return cls(flags, {name: getattr(checked, name) for name in values})

    @property
    def facts(self) -> ModelFacts:
        if self.loaded is None:
            raise ModelNotLoaded
        return self.loaded

    def fitted(self, facts: ModelFacts) -> "Given":
        return replace(self, loaded=facts)

    def deriver(self, name: str) -> Derive | None:
        return self.inherited.get(name) or self.defaults.get(name) or rules(self.flags.model_fields[name]).derive

    def __getitem__(self, name: str) -> Any:
        if name in self.values:
            return self.values[name]
        return derive(self) if (derive := self.deriver(name)) else self.flags.model_fields[name].default

    def part(self, kind: type[S]) -> S:
        return validated(kind, {name: self[name] for name in kind.model_fields})
