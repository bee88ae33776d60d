"""A judge that is a local Hugging Face model."""

from collections.abc import Sequence
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from stepwell.core import InputError, describe
from stepwell.core.control_tokens import ControlTokens


class LocalJudge:
    """Compares the chances of "Yes" and "No" as the next word: one forward pass, and nothing to parse."""

    def __init__(self, name: str, device: str | None = None) -> None:
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        cuda = device.startswith("cuda")
        try:
            self.tokenizer = AutoTokenizer.from_pretrained(name)
            self.model = AutoModelForCausalLM.from_pretrained(name, dtype="auto" if cuda else torch.float32)
            self.model.to(device).eval()
        except (OSError, ValueError, KeyError, RuntimeError, AssertionError) as error:
            raise InputError(
                f"Can't load the judge {name!r} on {device} ({describe(error)}). For an endpoint, add --judge-url."
            ) from error
        written = max((file.stat().st_mtime_ns for file in Path(name).glob("*")), default=0)
        self.identity = f"{name} {getattr(self.model.config, '_commit_hash', None) or written}"
        self._control = ControlTokens(self.tokenizer)
        yes, no = (self._first_tokens(word) for word in ("Yes", "No"))
        self._yes, self._no = sorted(yes - no), sorted(no - yes)

    def _first_tokens(self, word: str) -> set[int]:
        spellings = (word, word.lower(), f" {word}", f" {word.lower()}")
        return {self.tokenizer(text, add_special_tokens=False).input_ids[0] for text in spellings}

    def decide(self, prompts: Sequence[str]) -> list[bool | str]:
        return [self._decide(prompt) for prompt in prompts]

    @torch.no_grad()
    def _decide(self, prompt: str) -> bool | str:
        text = f"{self._control.marked(prompt)}\n"
        if chat := bool(self.tokenizer.chat_template):
            turns = [{"role": "user", "content": text[:-1]}]
            text = self.tokenizer.apply_chat_template(
                turns, tokenize=False, add_generation_prompt=True, enable_thinking=False
            )
        ids = torch.tensor([self._control.encode(text, bare=chat)], device=self.model.device)
        if ids.shape[1] > (getattr(self.model.config, "max_position_embeddings", None) or ids.shape[1]):
            return "the prompt is longer than its context"
        try:
            chances = self.model(ids, use_cache=False, logits_to_keep=1).logits[0, -1].float().softmax(-1)
        except RuntimeError as error:
            return type(error).__name__
        yes, no = float(chances[self._yes].sum()), float(chances[self._no].sum())
        return yes > no if yes + no > 0.1 else "its reply was neither yes nor no"
