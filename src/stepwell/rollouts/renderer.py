"""Tasks into prompt tokens, and sampled tokens into the text that graders see."""

import copy
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import Any

from stepwell.core import InputError, Message, Task, Tokens, describe
from stepwell.core.control_tokens import ControlTokens
from stepwell.core.thinking import MARKS, OPENINGS, THINKING_TAGS, outside_thinking
from stepwell.grading.call_syntax import Call, calls_in, read_calls, written
from stepwell.kinds import conversation, with_system_prompt
from stepwell.rollouts.templates import WITHOUT_CHAT, completed, dated

BASE_MODEL_STOP = "\nQuestion:"
STOP_SEARCH_TOKENS = 32
PROMPT_END_TOKENS = 48
CHEAP_CHARACTERS = 50_000
LEAST_SHARE_OF_WORDS = 0.9
_REPLY, _RESULT = "@reply@", "@result@"
_CALL_ID = "call00000"
_QUESTION: Message = {"role": "user", "content": "?"}
_EXCHANGE: list[Message] = [_QUESTION, {"role": "assistant", "content": _REPLY}]


@dataclass(frozen=True, kw_only=True)
class PromptFormat:
    chat: bool
    system_prompt: str = ""
    instructions: Mapping[str, str] = field(default_factory=dict)
    """Text that follows the question, by kind of task."""
    reply_start: str = ""
    template_arguments: Mapping[str, Any] = field(default_factory=dict)
    stop_strings: tuple[str, ...] = ()
    today: date = field(default_factory=date.today)
    """For templates that write the date, which must not change the prompts at midnight."""
    tools: tuple[dict[str, Any], ...] = ()
    """Those that really run. They replace any that a task lists."""


def chat_template(tokenizer: Any, form: PromptFormat) -> Any:
    """One that shows system turns, tools, calls and results."""
    if form.chat:
        return completed(tokenizer, tokenizer.chat_template, form.template_arguments)
    return completed(tokenizer, WITHOUT_CHAT, {})


class Renderer:
    def __init__(self, tokenizer: Any, model: Any, form: PromptFormat) -> None:
        if form.chat and not tokenizer.chat_template:
            raise InputError("This model's tokenizer has no chat template. Use --no-chat.")
        self.tokenizer = tokenizer
        self.form = form
        self._control = ControlTokens(tokenizer)
        self.stop_strings = form.stop_strings + (() if form.chat else (BASE_MODEL_STOP,))
        self._template = chat_template(tokenizer, form)
        added = tokenizer.added_tokens_decoder
        self._mark_ids = {id_ for id_, token in added.items() if token.content in MARKS}
        self._special_ids = {id_ for id_, token in added.items() if token.special} - self._mark_ids
        self.stop_ids = _declared_stop_ids(tokenizer, model) | self._end_of_turn_ids()
        self._hidden_ids = (self._framing_ids() & self._special_ids) | (self.stop_ids - self._mark_ids)
        self._usual_prompt = self.render(Task(id="", question="What is 17 + 25?"))

    def prompting(self, instructions: Mapping[str, str], reply_start: str) -> "Renderer":
        """A copy that asks in other words."""
        other = copy.copy(self)
        other.form = replace(self.form, instructions=instructions, reply_start=reply_start)
        return other

    def offering(self, tools: Sequence[dict[str, Any]]) -> "Renderer":
        """A copy for episodes. A template that can't show their turns is refused here."""
        if not self.form.chat:
            raise InputError("Tools and environments need a model with a chat template. Leave out --no-chat.")
        other = copy.copy(self)
        other.form = replace(self.form, tools=tuple(tools))
        turn = {"role": "tool" if tools else "user", "content": _RESULT}
        if _RESULT not in self.decode(other.between_turns(self.end_token, [turn])):
            raise InputError("The model's chat template doesn't show what follows a reply, so it can't take turns.")
        return other

    def between_turns(self, last_token: int, turns: Sequence[Message]) -> Tokens:
        """From a reply's last token to the next reply. The template writes it after a stand-in for the conversation."""
        reply: Message = {"role": "assistant", "content": _REPLY}
        turns = [self._control.marked_data(turn) for turn in turns]
        if turns[0]["role"] == "tool":
            call = {"name": turns[0].get("name") or self.form.tools[0]["function"]["name"], "arguments": {"a": _REPLY}}
            reply |= {"content": "", "tool_calls": [{"id": _CALL_ID, "type": "function", "function": call}]}
            turns = [{"name": call["name"], **turn, "tool_call_id": _CALL_ID} for turn in turns]
        text = self._apply_template([_QUESTION, reply, *turns], self.form.tools, add_generation_prompt=True)
        tokens = self._control.encode(text.partition(_REPLY)[2] + self.form.reply_start, bare=True)
        # Some templates close an earlier turn with another token than the last.
        closing = self.stop_ids.intersection(tokens) or self._special_ids
        end = next((place for place, token in enumerate(tokens) if token in closing), len(tokens))
        return tuple(tokens[end + (last_token in self.stop_ids) :])

    def turn_tokens(self, turn: Message) -> Tokens:
        """A recorded reply with its calls, as the model would write it, and its end."""
        calls = written(call["function"] for call in turn.get("tool_calls", ()))
        text = "\n".join(filter(None, [turn["content"], calls]))
        tokens = self.reply_tokens(text.removeprefix(self.form.reply_start))
        return tokens if tokens and tokens[-1] in self.stop_ids else (*tokens, self.end_token)

    def messages(self, task: Task) -> list[Message]:
        turns = conversation(task, self.form.instructions)
        return turns if task.templated else with_system_prompt(turns, self.form.system_prompt)

    def render(self, task: Task) -> str:
        start = self.form.reply_start
        if task.templated:
            return task.question + start
        prompt = self._apply_template(self.messages(task), task.tools or self.form.tools, add_generation_prompt=True)
        _require_question(prompt, task)
        return prompt + (start if self.form.chat or not start else f" {start}")

    def encode(self, task: Task) -> Tokens:
        """The data's text stays text. The prompt settings and templated prompts hold control tokens on purpose."""
        if task.templated:
            has_opening = task.question.startswith(self.tokenizer.bos_token or "")
            return tuple(self.tokenizer(self.render(task), add_special_tokens=not has_opening, verbose=False).input_ids)
        marked = self._control.marked
        task = replace(
            task,
            question=marked(task.question),
            messages=task.messages and tuple(map(self._marked_turn, task.messages)),
            labels=tuple(map(marked, task.labels)),
            schema=marked(task.schema),
            shared_schema=marked(task.shared_schema),
            tools=tuple(self._control.marked_data(self.form.tools or task.tools)),
        )
        return tuple(self._control.encode(self.render(task), bare=self.form.chat))

    def line_tokens(self, text: str) -> Tokens:
        """A text as a line of its own, with no template around it."""
        return tuple(self._control.encode(self._control.marked(text) + "\n", bare=False))

    def first_tokens(self, word: str) -> set[int]:
        spellings = (word, word.lower(), f" {word}", f" {word.lower()}")
        return {self.tokenizer(text, add_special_tokens=False).input_ids[0] for text in spellings}

    def _marked_turn(self, turn: Message) -> Message:
        marked: Message = self._control.marked_data(turn)
        return marked if turn["role"] == "tool" else marked | {"content": self._control.marked(turn["content"])}

    def completion_tokens(self, text: str) -> Tokens:
        """A given text as the model would write it, less its end. Calls in the plain format are put into its own."""
        return self._tokens_of_calls(text) or self._tokens_of_text(text)

    def reply_tokens(self, text: str) -> Tokens:
        """A whole reply to imitate, less its end. Unless it reasons, it first closes the template's reasoning."""
        if tokens := self._tokens_of_calls(text):
            return tokens
        if self.form.reply_start or outside_thinking(text) != text:
            return self._tokens_of_text(text.removeprefix(_opening(self._usual_prompt)))
        return self._answer_header + self._tokens_of_text(text)

    @cached_property
    def _answer_header(self) -> Tokens:
        """What the template writes between a prompt and a final answer, such as an empty block of reasoning."""
        if not self.form.chat:
            return ()
        prompt = self._apply_template([_QUESTION], add_generation_prompt=True)
        turn = self._apply_template(_EXCHANGE, add_generation_prompt=False).partition(_EXCHANGE[1]["content"])[0]
        header = turn.removeprefix(prompt) if turn.startswith(prompt) else ""
        if (closing := THINKING_TAGS.get(_opening(prompt))) and closing not in header:
            header = f"{closing}\n\n"
        return tuple(self._control.encode(header, bare=True)) if header.strip() else ()

    def _tokens_of_text(self, text: str) -> Tokens:
        space = "" if self.form.chat or self.form.reply_start else " "
        return tuple(self._control.encode(self._control.marked(space + text), bare=True))

    def _tokens_of_calls(self, text: str) -> Tokens:
        calls = read_calls(text).calls if text.endswith("</tool_call>") else []
        if calls and text.endswith(written(calls)):
            with suppress(InputError):  # Some templates refuse parallel calls.
                return self._call_tokens(text.removesuffix(written(calls)).strip(), calls)
        return ()

    def start_apart(self, task: Task) -> tuple[Tokens, Tokens]:
        """The prompt without the reply's start, and the start as the model would write it after that."""
        unopened = self.prompting(self.form.instructions, "")
        prompt, whole = unopened.encode(task), self.encode(task)
        if whole[: len(prompt)] == prompt:
            return prompt, whole[len(prompt) :]
        return prompt, unopened.completion_tokens(self.form.reply_start)

    def _call_tokens(self, words: str, calls: list[Call]) -> Tokens:
        """What the template writes for a turn with these calls. Empty if they can't be read back from that."""
        # Mistral's templates demand ids of nine characters.
        wrapped = [{"id": f"call{n:05}", "type": "function", "function": call} for n, call in enumerate(calls)]
        turn = self._marked_turn({"role": "assistant", "content": words, "tool_calls": wrapped})
        prompt = self._apply_template([_QUESTION], add_generation_prompt=True)
        whole = self._apply_template([_QUESTION, turn], add_generation_prompt=False)
        reply = whole.removeprefix(prompt)
        if reply == whole:  # The prompt ends in reasoning, which a finished turn shows otherwise.
            before = prompt[: max(map(prompt.rfind, THINKING_TAGS))]
            if not whole.startswith(before):
                return ()
            reply = THINKING_TAGS.get(_opening(prompt), "") + outside_thinking(whole.removeprefix(before))
        tokens = tuple(self._control.encode(reply.rstrip(), bare=True))
        if self.end_token in tokens:
            tokens = tokens[: tokens.index(self.end_token)]
        found = read_calls(self.completion_text(tuple(self._control.encode(prompt, bare=True)), tokens))
        is_whole = not found.malformed and [call["name"] for call in found.calls] == [call["name"] for call in calls]
        return tokens if is_whole and not self.stop_ids & set(tokens[:-1]) else ()

    @cached_property
    def end_token(self) -> int:
        return min(self._end_of_turn_ids() or {self.tokenizer.eos_token_id} - {None} or self.stop_ids)

    def fewest_tokens(self, task: Task) -> int:
        """A bound that costs nothing. Tokenizing takes hundreds of bytes for each character."""
        characters = sum(len(turn["content"]) for turn in self.messages(task))
        characters += sum(len(tool["function"].get("description") or "") for tool in task.tools)
        return characters // self._longest_token if characters > CHEAP_CHARACTERS else 0

    @cached_property
    def _longest_token(self) -> int:
        return max(map(len, self.tokenizer.get_vocab()))

    def stops(self, tokens: Sequence[int]) -> bool:
        if tokens[-1] in self.stop_ids:
            return True
        if not self.stop_strings:
            return False
        tail = self.decode(tokens[-max(STOP_SEARCH_TOKENS, *map(len, self.stop_strings)) :])
        return any(stop in tail for stop in self.stop_strings)

    def completion_text(self, prompt: Tokens, completion: Tokens) -> str:
        """Without the tokens that frame a turn. Other special tokens, such as those that mark a call, stay."""
        start = self.form.reply_start
        prompt_end = self.decode(prompt[-PROMPT_END_TOKENS - len(start.encode()) :]) or self._usual_prompt
        # Some tokenizers drop the leading space of whatever they decode, so decode from inside the prompt.
        context = list(prompt[-4:]) if self.form.reply_start else []
        visible = [token for token in completion if token not in self._hidden_ids]
        text = self.decode(context + visible).removeprefix(self.decode(context))
        for stop in self.stop_strings:
            text = text.partition(stop)[0]
        # Some templates open the thinking block themselves. Graders must know that it is open.
        text = _opening(prompt_end.removesuffix(start)) + start + text
        return self._in_plain_format(prompt_end, completion, text) or text

    def _in_plain_format(self, prompt_end: str, completion: Tokens, text: str) -> str:
        """Calls that only the tokenizer's response template can read, rewritten for graders, which have none."""
        if not getattr(self.tokenizer, "response_template", None) or read_calls(text).calls:
            return ""
        try:
            message = self.tokenizer.parse_response(self.decode(completion), prefix=prompt_end)
            calls = calls_in(message.get("tool_calls"))
        except Exception:  # It raises many kinds of error, and we can't read the reply either.
            return ""
        return f"{message.get('content') or ''}\n{written(calls)}".lstrip() if calls else ""

    def decode(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False)

    def _apply_template(self, turns: list[Message], tools: Sequence[Any] = (), *, add_generation_prompt: bool) -> str:
        arguments = dict(self.form.template_arguments if self.form.chat else {})
        if tools:
            arguments["tools"] = list(tools)
        try:
            template = self._template
            if isinstance(template, dict):
                template = template["tool_use" if arguments.get("tools") and "tool_use" in template else "default"]
            return self.tokenizer.apply_chat_template(
                turns,
                tokenize=False,
                add_generation_prompt=add_generation_prompt,
                **{"chat_template": dated(template, self.form.today)} | arguments,
            )
        except Exception as error:  # A template is a program, and may raise anything.
            raise InputError(
                f"The model's chat template refused a prompt ({describe(error)}). "
                "Check --system-prompt, --chat-template-args and the roles in the data."
            ) from error

    def _end_of_turn_ids(self) -> set[int]:
        """The token that closes the template's assistant turn, which configs often forget to list."""
        if not self.form.chat:
            return set()
        _, found, ending = self._apply_template(_EXCHANGE, add_generation_prompt=False).partition(_REPLY)
        tokens = self.tokenizer(ending.strip(), add_special_tokens=False).input_ids if found else []
        return set([token for token in tokens if token not in self._mark_ids][:1]) & self._special_ids

    def _framing_ids(self) -> set[int]:
        """The tokens of a conversation without tools, also where the model is asked without its template."""
        tokenizer, text = self.tokenizer, ""
        with suppress(Exception):  # There may be no template, or one that --no-chat was given to avoid.
            text = tokenizer.apply_chat_template(_EXCHANGE, tokenize=False, **self.form.template_arguments)
        named = {getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad", "unk")}
        return {*named, *tokenizer(text).input_ids}


def _opening(prompt: str) -> str:
    return next(filter(prompt.rstrip().endswith, OPENINGS), "")


def _require_question(prompt: str, task: Task) -> None:
    question = task.messages[-1]["content"] if task.messages else task.question
    if question in prompt:
        return
    # A template may trim, quote or rewrap the text, or take out a switch such as /think.
    words = re.findall(r"(?<![/\w])\w+", question)
    if sum(word in prompt for word in words) < LEAST_SHARE_OF_WORDS * len(words):
        which = f"the question of task {task.id!r}" if task.id else "the question"
        raise InputError(
            f"The model's chat template leaves out {which}, or part of it: {question!r:.80} becomes {prompt!r:.200}. "
            "Correct the template in the model's folder, or use --no-chat."
        )


def _declared_stop_ids(tokenizer: Any, model: Any) -> set[int]:
    ids: set[int] = set()
    for holder in (tokenizer, model.config.get_text_config(), model.generation_config):
        declared = getattr(holder, "eos_token_id", None)
        ids.update([declared] if isinstance(declared, int) else declared or ())
    return ids
