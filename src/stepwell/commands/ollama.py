"""A Modelfile for Ollama.

Ollama's templates are in Go's language, and a model's is in Jinja. So small conversations with marks in place of their
texts go through the model's template, and whatever stands between the marks becomes the Go template.
"""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from stepwell.core import InputError, Message, Summary, describe, log
from stepwell.data.forms import QuestionForm

MARK = re.compile(r"@(?:system|question|reply|result)\d@")
WEIGHTS = """# Made by llama.cpp's convert_hf_to_gguf.py FOLDER --outfile FOLDER/model.gguf --outtype f16
FROM ./model.gguf"""
"""Ollama can import the folder itself, but then splits some models' text into other tokens, and says nothing."""
QUOTES = '"""'
CONTEXT_STEP = 1024


def _turn(role: str, mark: str) -> Message:
    return {"role": role, "content": f"@{mark}@"}


def _tool(number: int) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}}
    return {"type": "function", "function": {"name": f"tool{number}", "description": "A.", "parameters": parameters}}


def _call(number: int) -> dict[str, Any]:
    return {"type": "function", "function": {"name": f"tool{number}", "arguments": {"key": f"value{number}"}}}


def _json(value: Any) -> str:
    """As the `tojson` of a chat template writes it."""
    return json.dumps(value, ensure_ascii=False)


SYSTEM, QUESTION, FOLLOW_UP = _turn("system", "system1"), _turn("user", "question1"), _turn("user", "question2")
REPLY, RESULTS = _turn("assistant", "reply1"), [_turn("tool", "result1"), _turn("tool", "result2")]
CALLS: Message = {"role": "assistant", "content": "", "tool_calls": [_call(1), _call(2)]}
TOOLS = [_tool(1), _tool(2)]


class Untranslatable(Exception):
    """The template does more than set text around its turns."""


def modelfile(
    tokenizer: Any, generation: Any, settings: Mapping[str, Any], summary: Summary, form: QuestionForm
) -> str:
    """The tokenizer and the generation config are the export's, so they have the run's prompt, stops and length."""
    tools = form.tools or summary.get("episodes", {}).get("schemas", ())
    # A start that the model has not learnt to write must end the prompt, where the client can't see it.
    start = "" if settings.get("learn_start") else settings.get("reply_start", "")
    if start:
        log.warning("Ollama's replies will lack their start, %r. Put it before each one.", start)
    length = generation.max_new_tokens
    parameters = {
        "temperature": settings["eval_temperature"],
        "top_p": settings["eval_top_p"],
        "top_k": settings["eval_top_k"],
        "repeat_penalty": 1,
        "num_predict": length,
        "num_ctx": -(-(settings["max_prompt_tokens"] + length) // CONTEXT_STEP) * CONTEXT_STEP,
    }
    gap = " " if start and not settings.get("chat", True) else ""
    template = GoTemplate(tokenizer, tools).text(needs_tools=form.kind == "call" or bool(tools)) + _text(gap + start)
    lines = [WEIGHTS, f"TEMPLATE {QUOTES}{template}{QUOTES}"]
    lines += [f"PARAMETER {name} {value}" for name, value in parameters.items()]
    for stop in [*map(tokenizer.decode, generation.eos_token_id), *(generation.stop_strings or ())]:
        if QUOTES in stop or not re.sub("[\n\t]", "", stop).isprintable():
            log.warning("A Modelfile can't hold the stop text %r. Send it with each request.", stop)
        else:
            lines.append(f"PARAMETER stop {QUOTES}{stop}{QUOTES}")
    return "\n".join(lines) + "\n"


def _text(text: str) -> str:
    """Text stays text. What would open an action, end the Modelfile's value or be dropped becomes a Go string."""

    def written(match: re.Match[str]) -> str:
        is_harmless = match["rare"] and match["rare"].isprintable()
        return match[0] if is_harmless else f"{{{{ {_go_string(match[0])} }}}}"

    return re.sub(r'\{\{+|\{\Z|""+|\A"|"\Z|(?P<rare>[^ -~\n\t])', written, text)


def _go_string(text: str) -> str:
    return '"' + re.sub(r"[^\w.{-]", lambda match: f"\\U{ord(match[0]):08x}", text) + '"'


@dataclass(frozen=True)
class GoTemplate:
    tokenizer: Any
    trained_tools: Sequence[Any]
    """Those that all of the run's tasks had."""

    def text(self, *, needs_tools: bool) -> str:
        try:
            _, to_reply, to_question, ending = self._between([QUESTION, REPLY, FOLLOW_UP])
            opening = self._opening([])
        except Untranslatable as error:
            raise InputError(
                f"This chat template can't be written for Ollama: {error}. Export without --ollama."
            ) from None
        joints = {("user", "assistant"): to_reply, ("assistant", "user"): to_question}
        endings, calls = {"user": ending}, ""
        with suppress(Untranslatable):  # Ollama then refuses requests with tools.
            with_tools = self._opening(TOOLS)
            calls, more_joints, endings["tool"] = self._calls(to_reply)
            opening = "{{ if .Tools }}" + with_tools + "{{ else }}" + opening + "{{ end }}"
            joints |= more_joints
        if needs_tools and not calls:
            raise InputError("This chat template's tool calls can't be written for Ollama. Export without --ollama.")
        joints["user", "user"] = ending + to_question
        # Ollama takes the first text after .ToolCalls for the mark of a call, so no other use may come before.
        content = "{{ .Content }}" + ("{{ if .ToolCalls }}" + calls + "{{ end }}" if calls else "")
        between = "".join(
            _when(f'and (eq $last "{earlier}") (eq .Role "{later}")', _text(text))
            for (earlier, later), text in joints.items()
        )
        return (
            opening
            + '{{ $last := "" }}{{ range .Messages }}'
            + _when('ne .Role "system"', between + content + "{{ $last = .Role }}")
            + "{{ end }}"
            + "".join(_when(f'eq $last "{role}"', _text(text)) for role, text in endings.items())
        )

    def _rendered(self, turns: list[Message], tools: Sequence[Any]) -> str:
        try:
            prompt = self.tokenizer.apply_chat_template(
                turns, tools=list(tools) or None, tokenize=False, add_generation_prompt=True
            )
        except Exception as error:  # A template is a program, and may raise anything.
            raise Untranslatable(f"it refused a short conversation ({describe(error)})") from None
        # Ollama adds that token itself, where the tokenizer does.
        opening = self.tokenizer.decode(self.tokenizer("").input_ids)
        return prompt.removeprefix(opening)

    def _between(self, turns: list[Message], tools: Sequence[Any] = ()) -> list[str]:
        """The texts before, between and after those of the turns."""
        prompt = self._rendered(turns, tools)
        if MARK.findall(prompt) != [turn["content"] for turn in turns if turn["content"]]:
            raise Untranslatable("it drops, repeats or reorders turns")
        return MARK.split(prompt)

    def _opening(self, tools: Sequence[Any]) -> str:
        """All that comes before the first question."""
        plain, _ = self._between([QUESTION], tools)
        before, after, _ = self._between([SYSTEM, QUESTION], tools)
        if tools and any("tool1" not in text for text in (plain, before + after)):
            raise Untranslatable("its tools come after the question")
        own = self._with_tools(before) + "{{ .System }}" + self._with_tools(after)
        return "{{ if .System }}" + own + "{{ else }}" + self._with_tools(plain) + "{{ end }}"

    def _with_tools(self, text: str) -> str:
        if "tool1" not in text:
            return _text(text)
        for field, part in (("", lambda tool: tool), (".Function", lambda tool: tool["function"])):
            before, _, rest = text.partition(_json(part(TOOLS[0])))
            between, found, after = rest.partition(_json(part(TOOLS[1])))
            if found:
                # Ollama writes JSON without spaces and drops some keys, so a known tool is shown as in training.
                known = "".join(
                    f"{{{{ if eq $tool.Function.Name {_go_string(tool['function']['name'])} }}}}"
                    + _text(_json(part(tool)))
                    + "{{ else }}"
                    for tool in self.trained_tools
                )
                shown = known + f"{{{{ json $tool{field} }}}}" + "{{ end }}" * len(self.trained_tools)
                listed = "{{ range $place, $tool := .Tools }}" + _when("$place", _text(between)) + shown + "{{ end }}"
                return _text(before) + listed + _text(after)
        raise Untranslatable("it doesn't list tools as JSON")

    def _calls(self, to_reply: str) -> tuple[str, dict[tuple[str, str], str], str]:
        """The template of a turn's calls, the texts around tools' results, and the end of a prompt after those."""
        _, calls, between_results, ending = self._between([QUESTION, CALLS, *RESULTS], TOOLS)
        *_, to_next_reply, _, _ = self._between([QUESTION, CALLS, *RESULTS, REPLY, FOLLOW_UP], TOOLS)
        first, _, rest = calls.partition(_json(_call(1)["function"]))
        between, found, after = rest.partition(_json(_call(2)["function"]))
        if not (found and first.startswith(to_reply)):
            raise Untranslatable("it doesn't write calls as JSON")
        call = '{"name": "{{ $call.Function.Name }}", "arguments": {{ json $call.Function.Arguments }}}'
        listed = "{{ range $place, $call := .ToolCalls }}" + _when("$place", _text(between)) + call + "{{ end }}"
        joints = {("assistant", "tool"): after, ("tool", "tool"): between_results, ("tool", "assistant"): to_next_reply}
        return _text(first.removeprefix(to_reply)) + listed, joints, ending


def _when(condition: str, template: str) -> str:
    return f"{{{{ if {condition} }}}}{template}{{{{ end }}}}"
