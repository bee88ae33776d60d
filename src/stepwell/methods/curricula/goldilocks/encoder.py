"""Questions as vectors: the mean of a pretrained model's token states."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from stepwell.core import InputError, describe

BATCH = 32
MAX_CHARACTERS = 50_000


class Encoder:
    def __init__(self, model: Any, tokenizer: Any, max_tokens: int = 256) -> None:
        self.model = model.eval()
        self.tokenizer = tokenizer
        self.max_tokens = min(max_tokens, getattr(model.config, "max_position_embeddings", None) or max_tokens)

    @classmethod
    def load(cls, name: str, device: str, dtype: str = "float32") -> "Encoder":
        try:
            return cls(AutoModel.from_pretrained(name, dtype=dtype).to(device), AutoTokenizer.from_pretrained(name))
        except (OSError, ValueError, KeyError) as error:
            raise InputError(
                f"Can't load the teacher's model {name!r} ({describe(error)}). "
                "Give a name or a folder with --teacher-model, or use --method uniform."
            ) from error

    def pooled(self, texts: Sequence[str]) -> Tensor:
        """One batch, with gradients if they are on."""
        texts = [text[:MAX_CHARACTERS] for text in texts]
        rows = [
            row or [0] for row in self.tokenizer(list(texts), truncation=True, max_length=self.max_tokens).input_ids
        ]
        width = max(map(len, rows))
        ids = torch.tensor([row + [0] * (width - len(row)) for row in rows], device=self.model.device)
        mask = torch.arange(width, device=ids.device) < ids.new_tensor([len(row) for row in rows])[:, None]
        states = self.model(input_ids=ids, attention_mask=mask.long()).last_hidden_state.float()
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    @torch.no_grad()
    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Any number of texts, batched by length so that little is padding."""
        order = np.argsort([len(text) for text in texts], kind="stable")
        batches = [
            self.pooled([texts[i] for i in order[start : start + BATCH]]) for start in range(0, len(order), BATCH)
        ]
        return torch.cat(batches).cpu().numpy()[np.argsort(order)]
