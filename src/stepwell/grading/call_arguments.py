"""Compares the arguments of two calls by the tool's JSON schema."""

import json
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from stepwell.grading.call_syntax import UNREADABLE, Untyped, literal

_TEXT_TYPES = {"string", "str", "any"}
_BFCL_IGNORES = re.compile(r"[ ,./\-_*^]")


def typed(value: Any, schema: Any) -> Any:
    """One spelling for each value. As in transformers, "7" is 7 where the schema allows no string."""
    types = _types(schema)
    if isinstance(value, str) and not types & _TEXT_TYPES and (types or isinstance(value, Untyped)):
        value = _decoded(value)
    if isinstance(value, dict):
        fields = {key: typed(item, _field(schema, key)) for key, item in value.items()}
        return {key: item for key, item in fields.items() if not _is_default(item, _field(schema, key))}
    if isinstance(value, list):
        return [typed(item, _part(schema, "items")) for item in value]
    if isinstance(value, str):
        return unicodedata.normalize("NFC", str(value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def faults(given: Mapping[str, Any], accepted: Mapping[str, list[Any]], schema: Any, *, bfcl: bool) -> dict[str, str]:
    """What is wrong with each argument that either side has, or "" for a right one."""
    found = {}
    for key in {**accepted, **given}:
        field, values = _field(schema, key), accepted.get(key, [])
        optional = not values or (bfcl and "" in values) or any(_is_default(typed(v, field), field) for v in values)
        if key in given and not _is_default(typed(given[key], field), field):
            right = any(_same(given[key], value, field, bfcl=bfcl) for value in values)
            found[key] = "" if right else "wrong" if values else "extra"
        elif not optional:
            found[key] = "wrong" if key in given else "missing"
    return found


def _same(given: Any, wanted: Any, schema: Any, *, bfcl: bool) -> bool:
    if isinstance(given, Untyped) and isinstance(wanted, str) and not _types(schema):
        schema = {"type": "string"}
    given = typed(given, schema)
    if isinstance(given, dict) and isinstance(wanted, dict):
        # BFCL lists the accepted values inside an object too.
        nested = bfcl and all(isinstance(values, list) for values in wanted.values())
        accepted = wanted if nested else {key: [value] for key, value in wanted.items()}
        return not any(faults(given, accepted, schema, bfcl=bfcl).values())
    if isinstance(given, list) and isinstance(wanted, list):
        pairs, items = zip(given, wanted, strict=False), _part(schema, "items")
        return len(given) == len(wanted) and all(_same(*pair, items, bfcl=bfcl) for pair in pairs)
    wanted = typed(wanted, schema)
    if isinstance(given, str) and not isinstance(wanted, str) and _types(schema) & _TEXT_TYPES:
        given = typed(_decoded(given), {})  # The reference breaks the schema, which a reply need not do.
    if bfcl and isinstance(given, str) and isinstance(wanted, str):
        return _as_bfcl_reads(given) == _as_bfcl_reads(wanted)
    return _spelling(given) == _spelling(wanted)


def _as_bfcl_reads(text: str) -> str:
    """Its lists of accepted values rely on this, and hold no variants in case or punctuation."""
    return _BFCL_IGNORES.sub("", text).lower().replace("'", '"')


def _is_default(value: Any, schema: Any) -> bool:
    """Whether to give it is to leave it out. That holds for null where there is no default."""
    default = _part(schema, "default")
    return value is None if default is None else _spelling(value) == _spelling(typed(default, schema))


def _spelling(value: Any) -> str:
    """Python would take true for 1."""
    return json.dumps(value, sort_keys=True)


def _decoded(text: str) -> Any:
    with suppress(*UNREADABLE):
        return json.loads(text)
    with suppress(*UNREADABLE):
        value, end = literal(text.strip())
        if end == len(text.strip()):
            return value
    return str(text)


def _alternatives(schema: Any) -> list[Mapping[str, Any]]:
    if not isinstance(schema, Mapping):
        return []
    others = schema.get("anyOf") or schema.get("oneOf") or ()
    return [schema, *(each for other in others for each in _alternatives(other))]


def _part(schema: Any, keyword: str) -> Any:
    return next((each[keyword] for each in _alternatives(schema) if each.get(keyword) is not None), None)


def _field(schema: Any, key: str) -> Any:
    properties = _part(schema, "properties")
    return properties.get(key) if isinstance(properties, Mapping) else None


def _types(schema: Any) -> set[str]:
    declared = [each["type"] for each in _alternatives(schema) if each.get("type")]
    return {str(name).lower() for names in declared for name in (names if isinstance(names, list) else [names])}
