"""Tasks into prompt tokens, and sampled tokens into the text that graders see."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from stepwell.core import InputError, Message, Task, Tokens, describe
from stepwell.core.control_tokens import ControlTokens
from stepwell.core.thinking import MARKS, OPENINGS
from stepwell.kinds import conversation

BASE_MODEL_STOP = "\nQuestion:"
STOP_SEARCH_TOKENS = 32
CHEAP_CHARACTERS = 50_000
LEAST_SHARE_OF_WORDS = 0.9


@dataclass(frozen=True, kw_only=True)
class PromptFormat:
    chat: bool
    system_prompt: str = ""
    instructions: Mapping[str, str] = field(default_factory=dict)
    """Text that follows the question, by kind of task."""
    reply_start: str = ""
    template_arguments: Mapping[str, Any] = field(default_factory=dict)
    stop_strings: tuple[str, ...] = ()


class Renderer:
    def __init__(self, tokenizer: Any, model: Any, form: PromptFormat) -> None:
        if form.chat and not tokenizer.chat_template:
            raise InputError("This model's tokenizer has no chat template. Use --no-chat.")
        self.tokenizer = tokenizer
        self.form = form
        self._control = ControlTokens(tokenizer)
        self.stop_strings = form.stop_strings + (() if form.chat else (BASE_MODEL_STOP,))
        added = tokenizer.added_tokens_decoder
        self._mark_ids = {id_ for id_, token in added.items() if token.content in MARKS}
        self._hidden_ids = {id_ for id_, token in added.items() if token.special} - self._mark_ids
        self.stop_ids = _declared_stop_ids(tokenizer, model) | self._end_of_turn_ids()
        self._hidden_ids |= self.stop_ids - self._mark_ids
        prompt = self.render(Task(id="", question="What is 17 + 25?")).removesuffix(form.reply_start).rstrip()
        # Some templates open the thinking block themselves. Graders must know that it is open.
        self._prefill = next(filter(prompt.endswith, OPENINGS), "") + form.reply_start

    def messages(self, task: Task) -> list[Message]:
        turns = conversation(task, self.form.instructions)
        if self.form.system_prompt:
            others = [turn for turn in turns if turn["role"] != "system"]
            return [{"role": "system", "content": self.form.system_prompt}, *others]
        return turns

    def render(self, task: Task) -> str:
        turns, start = self.messages(task), self.form.reply_start
        if self.form.chat:
            prompt = self._apply_template(turns, add_generation_prompt=True)
            _require_question(prompt, task)
            return prompt + start
        labels = {"user": "Question: ", "assistant": "Answer: "}
        lines = [labels.get(turn["role"], "") + turn["content"] for turn in turns]
        return "\n".join([*lines, f"Answer: {start}" if start else "Answer:"])

    def encode(self, task: Task) -> Tokens:
        """The data's text stays text. The prompt settings may hold control tokens on purpose."""
        marked = self._control.marked
        turns = task.messages and tuple({**turn, "content": marked(turn["content"])} for turn in task.messages)
        task = replace(task, question=marked(task.question), messages=turns, labels=tuple(map(marked, task.labels)))
        return tuple(self._control.encode(self.render(task), bare=self.form.chat))

    def line_tokens(self, text: str) -> Tokens:
        """A text as a line of its own, with no template around it."""
        return tuple(self._control.encode(self._control.marked(text) + "\n", bare=False))

    def first_tokens(self, word: str) -> set[int]:
        spellings = (word, word.lower(), f" {word}", f" {word.lower()}")
        return {self.tokenizer(text, add_special_tokens=False).input_ids[0] for text in spellings}

    def completion_tokens(self, text: str) -> Tokens:
        """A given text as the model would write it, less its end."""
        space = "" if self.form.chat or self.form.reply_start else " "
        return tuple(self._control.encode(self._control.marked(space + text), bare=True))

    @cached_property
    def end_token(self) -> int:
        return min(self._end_of_turn_ids() or {self.tokenizer.eos_token_id} - {None} or self.stop_ids)

    def fewest_tokens(self, task: Task) -> int:
        """A bound that costs nothing. Tokenizing takes hundreds of bytes for each character."""
        characters = sum(len(turn["content"]) for turn in self.messages(task))
        return characters // self._longest_token if characters > CHEAP_CHARACTERS else 0

    @cached_property
    def _longest_token(self) -> int:
        return max(map(len, self.tokenizer.get_vocab()))

    def stops(self, tokens: Sequence[int]) -> bool:
        if tokens[-1] in self.stop_ids:
            return True
        if not self.stop_strings:
            return False
        tail = self._decode(tokens[-max(STOP_SEARCH_TOKENS, *map(len, self.stop_strings)) :])
        return any(stop in tail for stop in self.stop_strings)

    def completion_text(self, prompt: Tokens, completion: Tokens) -> str:
        # Some tokenizers drop the leading space of whatever they decode, so decode from inside the prompt.
        context = list(prompt[-4:]) if self.form.reply_start else []
        visible = [token for token in completion if token not in self._hidden_ids]
        text = self._decode(context + visible).removeprefix(self._decode(context))
        for stop in self.stop_strings:
            text = text.partition(stop)[0]
        return self._prefill + text

    def _decode(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False)

    def _apply_template(self, turns: list[Message], *, add_generation_prompt: bool) -> str:
        try:
            return self.tokenizer.apply_chat_template(
                turns, tokenize=False, add_generation_prompt=add_generation_prompt, **self.form.template_arguments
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
        turns = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "@reply@"}]
        _, found, ending = self._apply_template(turns, add_generation_prompt=False).partition("@reply@")
        tokens = self.tokenizer(ending.strip(), add_special_tokens=False).input_ids if found else []
        return set([token for token in tokens if token not in self._mark_ids][:1]) & self._hidden_ids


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
