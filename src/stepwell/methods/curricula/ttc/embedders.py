"""Models that turn tasks into vectors."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch

from stepwell.core import InputError, Task, describe
from stepwell.core.control_tokens import ControlTokens
from stepwell.kinds import kind_of

MAX_TOKENS = 1024
END_CHARACTERS = 50_000

_CODE_DETAILS = re.compile(
    r"\n\W*(?:input|output|examples?|for example|sample input|constraints)\b[^\w\n]*(?:\n|assert)|\n\s*>>>",
    re.IGNORECASE,
)


class Embedder(Protocol):
    identity: str
    """Changes whenever the vectors would."""

    def text(self, task: Task) -> str: ...

    def embed(self, texts: Sequence[str]) -> np.ndarray: ...


def description(task: Task) -> str:
    """The problem itself. Input formats and examples would make all code problems look alike."""
    text = task.description or task.question
    if len(text) > 2 * END_CHARACTERS:  # No embedder reads the middle of so long a text.
        text = text[:END_CHARACTERS] + text[-END_CHARACTERS:]
    return _CODE_DETAILS.split(text, maxsplit=1)[0].strip() or text if task.kind == "code" else text


def _fingerprint(model: torch.nn.Module) -> str:
    """Samples every weight, since a name can come to mean other weights. An untrained adapter changes nothing."""
    digest = hashlib.sha256()
    for name, weight in model.named_parameters():
        sample = weight.detach().flatten()[:: max(1, weight.numel() // 509)].float().cpu()
        if "lora_A" not in name and sample.any():
            digest.update(sample.numpy().tobytes())
    return digest.hexdigest()[:24]


class PolicyEmbedder:
    """The paper's way: the last layer's state at the last token of a user turn."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer, self._control = model, tokenizer, ControlTokens(tokenizer)
        self.identity = f"policy-{_fingerprint(model)}"
        self._limit = min(MAX_TOKENS, getattr(model.config.get_text_config(), "max_position_embeddings", MAX_TOKENS))

    def text(self, task: Task) -> str:
        problem = self._control.broken_up(description(task))
        content = f"{problem}\n\nThis is a {kind_of(task).subject} problem."
        if not self.tokenizer.chat_template:
            return content
        return self.tokenizer.apply_chat_template([{"role": "user", "content": content}], tokenize=False)

    @torch.no_grad()
    def embed(self, texts: Sequence[str]) -> np.ndarray:
        encoded = self.tokenizer(list(texts), add_special_tokens=not self.tokenizer.chat_template, verbose=False)
        # An overlong text loses its middle, so that every text ends in the same tokens.
        half = self._limit // 2
        rows = [row if len(row) <= self._limit else row[:half] + row[-half:] for row in encoded.input_ids]
        width = max(map(len, rows))
        # Padding on the right can't reach the tokens before it, so it needs no mask.
        ids = torch.tensor([row + [0] * (width - len(row)) for row in rows], device=self.model.device)
        states = self.model.base_model(input_ids=ids, use_cache=False).last_hidden_state
        return states[range(len(rows)), [len(row) - 1 for row in rows]].float().cpu().numpy()


class SentenceEmbedder:
    def __init__(self, name: str, device: str) -> None:
        from sentence_transformers import SentenceTransformer

        try:
            self.model = SentenceTransformer(name, device=device, model_kwargs={"dtype": torch.float32})
        except (OSError, ValueError, KeyError) as error:
            raise InputError(
                f"Can't load --embedder {name!r} ({describe(error)}). Give a name, a folder or 'policy'."
            ) from error
        pooling = hashlib.sha256(f"{self.model}{self.model.max_seq_length}".encode()).hexdigest()[:8]
        self.identity = f"sentence-{_fingerprint(self.model)}-{pooling}"

    def text(self, task: Task) -> str:
        return description(task)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        return np.asarray(self.model.encode(list(texts), batch_size=len(texts), show_progress_bar=False))
