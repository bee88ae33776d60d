"""Makes a chat template show a whole conversation. What it lacks is added in Jinja, so that an export has it too."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import date
from functools import lru_cache
from typing import Any

from stepwell.core import Message

WITHOUT_CHAT = r"""{%- for turn in messages -%}
    {{- "Question: " if turn["role"] == "user" else "Answer: " if turn["role"] == "assistant" else "" -}}
    {{- turn["content"] + "\n" -}}
{%- endfor -%}
{{- "Answer:" if add_generation_prompt else "" }}"""

_SYSTEM_IN_USER = r"""{%- if messages[0]["role"] == "system" and messages | length > 1 -%}
    {%- set joined = messages[0]["content"] + "\n\n" + messages[1]["content"] -%}
    {%- set messages = [{"role": messages[1]["role"], "content": joined}] + messages[2:] -%}
{%- endif -%}
"""
_PLAIN_TOOLS = r"""{%- if tools -%}
    {%- set offer = namespace(text="You can call these tools:\n") -%}
    {%- for tool in tools -%}
        {%- set offer.text = offer.text + (tool["function"] if tool["function"] else tool) | tojson + "\n" -%}
    {%- endfor -%}
    {%- set offer.text = offer.text + "\nFor each call, write:\n<tool_call>\n" -%}
    {%- set offer.text = offer.text + '{"name": "tool name", "arguments": {"argument name": "value"}}\n' -%}
    {%- set offer.text = offer.text + "</tool_call>\nIf no tool is needed, answer in words." -%}
    {%- if messages[0]["role"] == "system" -%}
        {%- set offer.text = messages[0]["content"] + "\n\n" + offer.text -%}
        {%- set messages = messages[1:] -%}
    {%- endif -%}
    {%- set messages = [{"role": "system", "content": offer.text}] + messages -%}
    {%- set tools = none -%}
{%- endif -%}
"""
_PLAIN_CALLS = r"""{%- set plain = namespace(turns=[], text="", after_result=false) -%}
{%- for turn in messages -%}
    {%- if turn["tool_calls"] -%}
        {%- set plain.text = turn["content"] or "" -%}
        {%- for call in turn["tool_calls"] -%}
            {%- set body = {"name": call["function"]["name"], "arguments": call["function"]["arguments"]} | tojson -%}
            {%- set plain.text = plain.text + ("\n" if plain.text else "") + "<tool_call>\n" + body + "\n</tool_call>" -%}
        {%- endfor -%}
        {%- set plain.turns = plain.turns + [{"role": "assistant", "content": plain.text}] -%}
    {%- elif turn["role"] == "tool" or (turn["role"] == "user" and plain.after_result) -%}
        {%- set plain.text = turn["content"] -%}
        {%- if turn["role"] == "tool" -%}
            {%- set plain.text = "<tool_response>\n" + plain.text + "\n</tool_response>" -%}
        {%- endif -%}
        {%- if plain.after_result -%}
            {%- set plain.text = plain.turns[-1]["content"] + "\n" + plain.text -%}
            {%- set plain.turns = plain.turns[:-1] -%}
        {%- endif -%}
        {%- set plain.turns = plain.turns + [{"role": "user", "content": plain.text}] -%}
    {%- else -%}
        {%- set plain.turns = plain.turns + [turn] -%}
    {%- endif -%}
    {%- set plain.after_result = turn["role"] == "tool" -%}
{%- endfor -%}
{%- set messages = plain.turns -%}
"""  # noqa: E501
# For templates that take one call a turn, or demand ids of nine characters.
_ONE_BY_ONE = r"""{%- set single = namespace(turns=[], taken=[], result=none) -%}
{%- for turn in messages -%}
    {%- set place = loop.index0 -%}
    {%- if turn["tool_calls"] -%}
        {%- for call in turn["tool_calls"] -%}
            {%- set id = (100000000 + single.turns | length) | string -%}
            {%- set calls = [{"id": id, "type": "function", "function": call["function"]}] -%}
            {%- set words = (turn["content"] or "") if loop.first else "" -%}
            {%- set single.turns = single.turns + [{"role": "assistant", "content": words, "tool_calls": calls}] -%}
            {%- set single.result = none -%}
            {%- for other in messages[place + 1 : place + 1 + turn["tool_calls"] | length] -%}
                {%- set fits = not (call["id"] and other["tool_call_id"]) or call["id"] == other["tool_call_id"] -%}
                {%- if fits and other["role"] == "tool" and single.result is none and place + loop.index not in single.taken -%}
                    {%- set single.result = other["content"] -%}
                    {%- set single.taken = single.taken + [place + loop.index] -%}
                {%- endif -%}
            {%- endfor -%}
            {%- if single.result is not none -%}
                {%- set result = {"role": "tool", "name": call["function"]["name"], "tool_call_id": id, "content": single.result} -%}
                {%- set single.turns = single.turns + [result] -%}
            {%- endif -%}
        {%- endfor -%}
    {%- elif place not in single.taken -%}
        {%- set single.turns = single.turns + [turn] -%}
    {%- endif -%}
{%- endfor -%}
{%- set messages = single.turns -%}
"""  # noqa: E501

_CLOCK = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_QUESTION: Message = {"role": "user", "content": "@question@"}
_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}}
_TOOLS = [{"type": "function", "function": {"name": "look_up", "description": "@tool@", "parameters": _PARAMETERS}}]
_CALLS = [{"type": "function", "function": {"name": "look_up", "arguments": {"key": f"@call{n}@"}}} for n in (1, 2)]
_HISTORY: list[Message] = [
    _QUESTION,
    {"role": "assistant", "content": "", "tool_calls": _CALLS},
    {"role": "tool", "content": "@result1@"},
    {"role": "tool", "content": "@result2@"},
]


def completed(tokenizer: Any, template: Any, arguments: Mapping[str, Any]) -> Any:
    """The template, or each of several named ones, after the steps that it turns out to need."""
    if isinstance(template, dict):
        return {name: completed(tokenizer, text, arguments) for name, text in template.items()}

    def first_to_show(steps: Sequence[str], turns: list[Message], texts: Sequence[str], tools: Any = None) -> str:
        for step in steps:
            options = {**arguments, "tools": tools, "chat_template": after_steps(step, template)}
            try:
                prompt = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True, **options)
            except Exception:  # A template is a program, and may raise anything.
                continue
            if all(text in prompt for text in texts):
                return step
        return steps[0]

    system = first_to_show(["", _SYSTEM_IN_USER], [{"role": "system", "content": "@system@"}, _QUESTION], ["@system@"])
    tools = first_to_show([system, _PLAIN_TOOLS + system], [_QUESTION], ["@tool@"], _TOOLS)
    # Calls are shown in the format that the prompt asks for.
    ways = ["", _ONE_BY_ONE, _PLAIN_CALLS] if tools == system else [_PLAIN_CALLS]
    texts = ["@call1@", "@call2@", "@result1@", "@result2@"]
    return after_steps(first_to_show([way + tools for way in ways], _HISTORY, texts, _TOOLS), template)


def after_steps(steps: str, template: str) -> str:
    """The comment keeps the steps from trimming the template's first spaces."""
    return f"{steps}{{# The template that these steps prepare for: #}}\n{template}" if steps else template


@lru_cache(maxsize=8)
def dated(template: str, today: date) -> str:
    """With that day in place of the clock. A template can't be handed a function, so its calls are filled in."""
    return _CLOCK.sub(lambda call: json.dumps(today.strftime(call[2])), template)
