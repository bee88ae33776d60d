"""A run's prompt inside a chat template, for programs that know nothing of Stepwell."""

import copy
import json
from typing import Any

from stepwell.kinds.base import sides_of
from stepwell.rollouts.renderer import PromptFormat, chat_template
from stepwell.rollouts.settings import EXPORT_NOTE
from stepwell.rollouts.templates import after_steps

_ARGUMENT = "{{%- set {name} = {name} if {name} is defined and {name} is not none else {value} -%}}\n"
_SYSTEM = """{{%- if messages[0]["role"] != "system" -%}}
    {{%- set messages = [{{"role": "system", "content": {text}}}] + messages -%}}
{{%- endif -%}}
"""
_INSTRUCTION = """{{%- set stepwell = namespace(turns=[], before={before}, after={after}) -%}}
{{%- for turn in messages -%}}
    {{%- if turn["role"] == "user" and turn["content"] is string and not (turn["content"].startswith(stepwell.before) and turn["content"].endswith(stepwell.after)) -%}}
        {{%- set stepwell.turns = stepwell.turns + [{{"role": "user", "content": stepwell.before + turn["content"] + stepwell.after}}] -%}}
    {{%- else -%}}
        {{%- set stepwell.turns = stepwell.turns + [turn] -%}}
    {{%- endif -%}}
{{%- endfor -%}}
{{%- set messages = stepwell.turns -%}}
"""  # noqa: E501


def with_prompt(tokenizer: Any, form: PromptFormat, instruction: str, note: dict[str, Any]) -> Any:
    """A copy whose template adds the prompt by itself. It keeps the note, and the old template, in its config.

    The reply's start is left out, since a client would never see it.
    """
    template = chat_template(tokenizer, form)
    if not form.chat:
        # A template has to write the opening tokens that the tokenizer adds to plain text.
        opening = _literal(tokenizer.decode(tokenizer("").input_ids))
        template = _wrapped(f"{{{{ {opening} }}}}{template}", form, instruction)
    elif isinstance(template, dict):
        template = {name: _wrapped(text, form, instruction) for name, text in template.items()}
    else:
        template = _wrapped(template, form, instruction)
    note = note | {"chat_template": tokenizer.chat_template}
    return _copy(tokenizer, template, tokenizer.init_kwargs | {EXPORT_NOTE: note})


def without_prompt(tokenizer: Any) -> tuple[Any, dict[str, Any]]:
    """An export's tokenizer as it was in training, since we add the prompt ourselves, and its note."""
    if not isinstance(note := tokenizer.init_kwargs.get(EXPORT_NOTE), dict):
        return tokenizer, {}
    config = {name: value for name, value in tokenizer.init_kwargs.items() if name != EXPORT_NOTE}
    return _copy(tokenizer, note.get("chat_template"), config), note


def _copy(tokenizer: Any, template: Any, config: dict[str, Any]) -> Any:
    other = copy.copy(tokenizer)
    other.chat_template, other.init_kwargs = template, config
    return other


def _wrapped(template: str, form: PromptFormat, instruction: str) -> str:
    arguments = {name: value for name, value in form.template_arguments.items() if name.isidentifier()}
    head = "".join(_ARGUMENT.format(name=name, value=_literal(value)) for name, value in arguments.items())
    if form.system_prompt:
        head += _SYSTEM.format(text=_literal(form.system_prompt))
    if instruction:
        before, after = sides_of(instruction)
        head += _INSTRUCTION.format(before=_literal(before), after=_literal(after))
    return after_steps(head, template)


def _literal(value: Any) -> str:
    """Text stays text inside a Jinja string, whatever braces it holds."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_literal, value)) + "]"
    return "none" if value is None else json.dumps(value, ensure_ascii=False)
