"""Keeps a tokenizer from reading control tokens, such as the end of a turn, in users' and models' text."""

import re
from typing import Any

# Noncharacters, which Unicode keeps for a program's own use.
OPEN, CLOSE = "\ufdd0", "\ufdd1"
_MARKED = re.compile(f"{OPEN}((?:[0-9a-f]{{2}})+){CLOSE}")


class ControlTokens:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        texts = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
        self._pattern = re.compile("|".join(map(re.escape, sorted({OPEN, *texts} - {""}, key=len, reverse=True))))

    def marked(self, text: str) -> str:
        """For text that goes through a template, and then to `encode`."""
        return self._pattern.sub(lambda match: f"{OPEN}{match[0].encode().hex()}{CLOSE}", text)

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
