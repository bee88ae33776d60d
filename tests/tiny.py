"""Tiny models and a byte-level tokenizer, built without a download, and helpers for runs with them."""

import json
import random

import torch
import transformers
from safetensors.torch import load_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from stepwell.engine.hardware import choose_hardware
from stepwell.engine.loading import load_policy
from stepwell.runs.folder import RunFolder

SPECIAL = ["<bos>", "<eos>", "<turn>", "<end>"]
BOS, EOS, TURN, END = range(4)
VOCABULARY = 260
CODE_START = "f=lambda:"
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<turn>{{ m.role[0] }}:{{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}<turn>a:{{ tone | default('') }}"
    "{% if enable_thinking %}<think>{% endif %}{% endif %}"
)
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = {**SIZES, "num_key_value_heads": 2}
WINDOWED = {**GROUPED, "head_dim": 8, "sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
CONFIGS = {
    "llama": GROUPED,
    "qwen2": GROUPED,
    "qwen3": {**GROUPED, "head_dim": 16},
    "gemma2": {**WINDOWED, "attn_logit_softcapping": 0.1, "final_logit_softcapping": 2.0},
    "gemma3_text": WINDOWED,
    "mistral": {**GROUPED, "sliding_window": 5},
    "granite": {**GROUPED, "logits_scaling": 4.0, "residual_multiplier": 0.5, "attention_multiplier": 0.2},
    "granitemoehybrid": {
        **GROUPED,
        "logits_scaling": 4.0,
        "shared_intermediate_size": 48,
        "num_local_experts": 0,
        "layer_types": ["attention", "attention"],
        "position_embedding_type": "rope",
        "mamba_n_heads": 8,
    },
    "cohere": {**GROUPED, "logit_scale": 0.25},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4},
}
PLAIN_ONLY = {
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "lfm2_moe": {**GROUPED, "layer_types": ["conv", "full_attention"], "num_dense_layers": 2},
}


def tokenizer(chat=True):
    alphabet = SPECIAL + sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({token: index for index, token in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.post_processor = processors.TemplateProcessing(single="<bos> $A", special_tokens=[("<bos>", BOS)])
    core.add_special_tokens(SPECIAL)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        bos_token="<bos>",
        eos_token="<eos>",
        pad_token="<eos>",
        chat_template=TEMPLATE if chat else None,
    )


def model(family="llama", vocabulary=VOCABULARY):
    options = {"vocab_size": vocabulary, "bos_token_id": BOS, "eos_token_id": EOS, "pad_token_id": None}
    config = transformers.AutoConfig.for_model(
        family, **(CONFIGS | PLAIN_ONLY)[family], **options, initializer_range=0.2
    )
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def tutored():
    """Answers with a random digit, also after CODE_START, and writes a question when the prompt ends in a tilde."""
    built, encoder, rng = model(), tokenizer(), random.Random(0)
    optimizer = torch.optim.AdamW(built.parameters(), lr=0.01)

    def example():
        question, digit = f"{rng.randrange(30)}+{rng.randrange(30)}?", rng.choice("1234")
        prompt, reply = rng.choice(
            [
                (f"{question}<end><turn>a:", digit),
                (f"{question}<end><turn>a:{CODE_START}", digit),
                (f"{question * rng.randrange(2)}~<end><turn>a:", f"<question>{rng.randrange(100)}?</question>"),
            ]
        )
        ids = [
            encoder(text, add_special_tokens=False).input_ids for text in (f"<bos><turn>u:{prompt}", f"{reply}<end>")
        ]
        padding = 48 - len(ids[0]) - len(ids[1])
        return ids[0] + ids[1] + [EOS] * padding, [-100] * len(ids[0]) + ids[1] + [-100] * padding

    for _ in range(200):
        inputs, labels = zip(*(example() for _ in range(12)), strict=True)
        built(torch.tensor(inputs), labels=torch.tensor(labels)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return built


def policy(family="llama", lora_rank=4, vocabulary=VOCABULARY, dtype="float32"):
    """A policy whose adapter already changes its output."""
    built = load_policy(
        model(family, vocabulary).to(getattr(torch, dtype)), choose_hardware("cpu", dtype), lora_rank=lora_rank
    )
    for name, weight in built.weights().items():
        if "lora_B" in name:
            weight.normal_(std=0.05)
    return built


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def lowercase_share(completions, **_):
    """A reward that a random model can learn in a few steps."""
    return [sum("a" <= character <= "z" for character in text) / max(len(text), 1) for text in completions]


def outcome(run):
    """All that two equal runs must agree on."""
    metrics = [{k: v for k, v in line.items() if "seconds" not in k} for line in lines(run / "metrics.jsonl")]
    [weights] = RunFolder(run).result().glob("*.safetensors")
    summary = json.loads((run / "summary.json").read_text())
    return {
        "metrics": metrics,
        "rollouts": lines(run / "rollouts.jsonl"),
        "weights": {name: weight.tolist() for name, weight in load_file(weights).items()},
        "rewards": [summary[when]["reward"] for when in ("before", "after") if when in summary],
    }
