"""The functions that a row offers, from the forms in which data sets define them."""

import json
import re
from collections.abc import Mapping
from typing import Any

from stepwell.data.columns import Columns, find, structured, unpadded
from stepwell.data.report import RowProblem

Tool = dict[str, Any]

TOOL_COLUMNS = ("tools", "functions", "function", "available_tools", "responses_create_params.tools")
# BFCL and xLAM name types as Python and Java do.
TYPES = {
    **dict.fromkeys(("string", "str", "char"), "string"),
    **dict.fromkeys(("integer", "int", "long"), "integer"),
    **dict.fromkeys(("number", "float", "double"), "number"),
    **dict.fromkeys(("boolean", "bool"), "boolean"),
    **dict.fromkeys(("array", "list", "tuple", "set", "arraylist"), "array"),
    **dict.fromkeys(("object", "dict", "hashmap"), "object"),
    "null": "null",
}

_TAGGED = re.compile(r"(?<=<tools>)\s*\[.*?\]\s*(?=</tools>)", re.DOTALL)
_OPENING = re.compile(r'(?:\[\s*)?\{\s*"(?:name|type|description)"')


def read_tools(row: Mapping[Any, Any], columns: Columns) -> tuple[Tool, ...]:
    """A column of such a name may hold something else, such as source code or the names of hand tools."""
    label, value = find(row, TOOL_COLUMNS)
    definitions = _listed(value)
    if label is None or not any(isinstance(item, Mapping) for item in definitions):
        if isinstance(value, str) and _OPENING.match(value):
            raise RowProblem(f"the tools in {label!r} are not valid JSON")
        return ()
    columns.note("tools", label)
    return tuple(map(_tool, definitions))


def lifted_tools(system: str) -> tuple[str, tuple[Tool, ...]]:
    """A system message without the definitions that Glaive and Hermes write into it, and those as tools."""
    if (tagged := _TAGGED.search(system)) and _are_definitions(found := _listed(tagged[0])):
        return system.replace(tagged[0], ""), tuple(map(_tool, found))
    tools: list[Tool] = []
    position = 0
    while opening := _OPENING.search(system, position):
        try:
            value, position = json.JSONDecoder().raw_decode(system, opening.start())
        except (ValueError, RecursionError):
            break
        if _are_definitions(found := _listed(value)):
            tools += map(_tool, found)
            system, position = system[: opening.start()] + system[position:].lstrip(), opening.start()
    return system.rstrip() if tools else system, tuple(tools)


def _listed(value: Any) -> list[Any]:
    value = structured(unpadded(value))
    return [structured(item) for item in (value if isinstance(value, list) else [value])]


def _are_definitions(items: list[Any]) -> bool:
    functions = [item.get("function", item) if isinstance(item, Mapping) else None for item in items]
    return bool(items) and all(
        isinstance(function, Mapping) and function.keys() >= {"name", "description", "parameters"}
        for function in functions
    )


def _tool(definition: Any) -> Tool:
    function = definition.get("function", definition) if isinstance(definition, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise RowProblem("one of its tools has no name")
    parameters = structured(find(function, ("parameters", "input_schema", "inputschema"))[1]) or {}
    if not isinstance(parameters, Mapping):
        raise RowProblem("a tool's parameters are not an object")
    if parameters.keys().isdisjoint(("type", "properties")) or isinstance(parameters.get("type"), Mapping):
        parameters = _as_object(parameters)
    described = {"name": function["name"], "description": function.get("description") or ""}
    return {"type": "function", "function": described | {"parameters": _schema(parameters)}}


def _as_object(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """xLAM lists the arguments by name, with types such as "str, optional"."""
    properties = {name: spec if isinstance(spec, Mapping) else {"type": spec} for name, spec in arguments.items()}
    required = [
        name
        for name, spec in properties.items()
        if spec.get("required", "default" not in spec and "optional" not in str(spec.get("type")).lower())
    ]
    return {"type": "object", "properties": properties, "required": required}


def _schema(spec: Any) -> Any:
    """With JSON Schema's names for the types. One that it lacks, such as "any", is left open."""
    if not isinstance(spec, Mapping):
        return spec
    schema = dict(spec)
    if isinstance(spec.get("type"), str):
        schema["type"] = TYPES.get(re.split(r"[\[, ]", spec["type"].lower().removeprefix("optional["))[0].rstrip("]"))
        if not schema["type"]:
            del schema["type"]
    if isinstance(spec.get("properties"), Mapping):
        schema["properties"] = {name: _schema(inner) for name, inner in spec["properties"].items()}
    if "items" in spec:
        schema["items"] = _schema(spec["items"])
    return schema
