"""Keeps a tokenizer from reading control tokens, such as the end of a turn, in users' and models' text."""

import re
from collections.abc import Callable
from typing import Any

# Noncharacters, which Unicode keeps for a program's own use.
OPEN, CLOSE = "\ufdd0", "\ufdd1"
_MARKED = re.compile(f"{OPEN}((?:[0-9a-f]{{2}})+){CLOSE}")
_PLAIN_TAGS = "<tool_call></tool_call><tool_response></tool_response>"
_TAG = re.compile(r"<.+>|\[.+\]")


class ControlTokens:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder.values()
        self._pattern = _any_of({OPEN, *(token.content for token in added if token.special)})
        template = f"{tokenizer.chat_template}{_PLAIN_TAGS}"
        tags = {t.content for t in added if not t.special and _TAG.fullmatch(t.content) and t.content in template}
        self._tags = _any_of(tags)

    def marked(self, text: str) -> str:
        """For text that goes through a template, and then to `encode`."""
        return self._pattern.sub(lambda match: f"{OPEN}{match[0].encode().hex()}{CLOSE}", text)

    def marked_data(self, value: Any) -> Any:
        """For tools, calls and results. Tags such as </tool_response> stay text there, special or not."""

        def marked(text: str) -> str:
            return self._tags.sub(lambda tag: f"{OPEN}{tag[0][0].encode().hex()}{CLOSE}{tag[0][1:]}", self.marked(text))

        return each_text(value, marked)

    def encode(self, prompt: str, *, bare: bool) -> list[int]:
        """`bare` leaves out the tokenizer's own BOS, which a chat template writes for itself."""
        first, *rest = _MARKED.split(prompt)
        ids = self.tokenizer(first, add_special_tokens=not bare, verbose=False).input_ids
        for code, text in zip(rest[::2], rest[1::2], strict=True):
            ids += self.tokenizer(
                bytes.fromhex(code).decode(errors="replace"), add_special_tokens=False, split_special_tokens=True
            ).input_ids
            ids += self.tokenizer(text, add_special_tokens=False, verbose=False).input_ids
        return ids

    def broken_up(self, text: str) -> str:
        """For text that other code will tokenize: a zero-width space goes into each."""
        return self._pattern.sub(lambda match: f"{match[0][0]}\u200b{match[0][1:]}", text)


def each_text(value: Any, change: Callable[[str], str]) -> Any:
    """A JSON value with every string in it changed, keys too."""
    if isinstance(value, dict):
        return {each_text(key, change): each_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _any_of(texts: set[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(texts - {""}, key=len, reverse=True))) or "(?!)")
