"""Untrained models of Qwen3's design, and a tokenizer for them. Nothing is downloaded."""

from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen3Config

FAMILY = {"vocab_size": 151936, "num_key_value_heads": 8, "head_dim": 128, "tie_word_embeddings": True}
FAMILY |= {"eos_token_id": 0, "pad_token_id": 0, "bos_token_id": None}
TOY = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "vocab_size": 1024}
TOY |= {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 4}
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}<end>{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}assistant: {% endif %}"


def qwen3(dtype: torch.dtype, **shape: Any) -> Any:
    return AutoModelForCausalLM.from_config(Qwen3Config(**FAMILY | shape), dtype=dtype)


def byte_tokenizer(size: int) -> Any:
    """It reads text byte by byte. The other tokens are only ever written."""
    tokens = ["<end>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokens += [f"w{index}" for index in range(len(tokens), size)]
    core = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", pad_token="<end>", chat_template=TEMPLATE)
