"""Declaring and validating settings. Each field is a keyword in Python, a key in TOML and a flag."""

import difflib
import inspect
import json
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from stepwell.core.errors import InputError
from stepwell.core.trl_names import counterpart


class Settings(BaseModel):
    """What one part of the program reads. A command's config inherits from the settings of all its parts.

    A value is stated by the user, derived by `by_default`, or else the field's own default.
    """

    topic: ClassVar[str | None] = None
    """The heading in --help."""
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=())
    _derived: frozenset[str] = frozenset()
    _shelved: dict[str, Any] = {}

    @property
    def derived(self) -> frozenset[str]:
        return self._derived

    @property
    def stated(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set - self._derived}

    def by_default(self, **values: Any) -> Self:
        """Fills in what is neither stated nor derived yet, so the first to give a default decides."""
        checked = validated(type(self), values)
        undecided = values.keys() - self.model_fields_set
        filled = self.model_copy(update={name: getattr(checked, name) for name in undecided})
        filled._derived = self._derived | undecided
        return filled

    def without(self, names: Collection[str]) -> Self:
        """As if these had not been given."""
        kept = validated(type(self), {name: value for name, value in self.stated.items() if name not in names})
        kept._shelved = self._shelved
        return kept.by_default(**{name: getattr(self, name) for name in self._derived - set(names)})

    def shelved(self, names: Collection[str]) -> Self:
        """Without these, except that what the user stated for them is still saved."""
        rest = self.without(names)
        rest._shelved = self._shelved | {name: value for name, value in self.stated.items() if name in names}
        return rest

    def unshelved(self) -> Self:
        return self.model_copy(update=self._shelved)

    def part(self, kind: "type[S]") -> "S":
        return kind.model_construct(**{name: getattr(self, name) for name in kind.model_fields})

    @classmethod
    def topics(cls) -> dict[str, str | None]:
        """The heading of each setting, in the order of the parts."""
        parts = [part for part in cls.__mro__ if issubclass(part, Settings)]
        topics: dict[str, str | None] = {}
        for part in parts:
            for name in inspect.get_annotations(part):
                if name in cls.model_fields:
                    topics.setdefault(name, part.topic)
        return topics


S = TypeVar("S", bound=Settings)


def _path_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_list(value: Any) -> Any:
    return [_path_text(item) for item in value] if isinstance(value, list | tuple) else [_path_text(value)]


def _listed(value: Any) -> Any:
    return [part.strip() for part in value.replace("/", ",").split(",")] if isinstance(value, str) else value


def _json_object(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value


def _plain_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("it must begin with http:// or https://")
    if parts.username or parts.password or parts.query:
        raise ValueError("a URL gets saved, so put credentials in the variable named by the -key-env flag beside it")
    return url


def _variable_name(name: str) -> str:
    if not (name.isidentifier() and name.isupper()):
        raise ValueError("give the upper-case name of an environment variable, never the key itself")
    return name


EndpointUrl = Annotated[str, AfterValidator(_plain_url)]
KeyVariable = Annotated[str, AfterValidator(_variable_name)]
Listed = BeforeValidator(_listed)
PathText = Annotated[str, BeforeValidator(_path_text)]
TextList = Annotated[list[str], BeforeValidator(_as_list)]
JsonObject = Annotated[dict[str, Any], BeforeValidator(_json_object)]


LARGEST = 10**12
"""The limit of a number that has no other."""
MANY = 2**16
"""The limit of a count that takes memory at once."""
LONGEST_SECONDS = 100_000

Varies = Literal["never", "on resume", "freely"]


@dataclass(frozen=True)
class Rules:
    derived: bool = False
    """Whether the default follows the model, the method or other settings. The field's own only stands in till then."""
    varies: Varies = "never"
    """Whether a resumed run may change it. If freely, it doesn't tell two runs of a comparison apart either."""
    path: Callable[[str], str] | None = None
    """Finds the part of a value that may name a file or folder."""
    expert: bool = False
    """Whether --help leaves it out."""


def setting(
    default: Any,
    description: str,
    *,
    derived: bool = False,
    varies: Varies = "never",
    path: Any = None,
    expert: bool = False,
    **limits: Any,
) -> Any:
    if limits.keys() & {"ge", "gt"} and "lt" not in limits:
        limits.setdefault("le", LARGEST)
    field: Any = Field(default, description=description, **limits)
    field.metadata.append(Rules(derived, varies, path, expert))
    return field


def rules(field: FieldInfo) -> Rules:
    return next(item for item in field.metadata if isinstance(item, Rules))


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


TYPO = 0.8
"""How like a setting an unknown name must be. One that is less so tends to mean something else."""


def suggestion(name: str, known: Iterable[str], likeness: float = 0.5) -> str:
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=likeness)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def validated(kind: type[S], values: Mapping[str, Any], origin: str | None = None) -> S:
    where = f"{origin}: " if origin else ""
    for name in values:
        if name not in kind.model_fields:
            own, remark = counterpart(name)
            hint = suggestion(own or name, kind.model_fields, 1 if own else TYPO)
            hint += f" {remark}" if hint and remark else ""
            raise InputError(f"{where}Unknown setting {name!r}.{hint}")
    try:
        return kind(**values)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ")
        if first["loc"]:
            name = str(first["loc"][0])
            # These may have been given a secret by mistake.
            value = "that" if name.endswith(("_url", "_key_env")) else f"{first['input']!r:.200}"
            cause = f"{flag(name)} can't be {value}: {cause[0].lower()}{cause[1:]}."
        raise InputError(where + cause) from None
