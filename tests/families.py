"""Tiny random models of today's families, saved as their real checkpoints are: a vision model with its tower."""

import copy

import tiny
import torch
import transformers

TEXT = {**tiny.GROUPED, "vocab_size": tiny.VOCABULARY, "initializer_range": 0.2, "max_position_embeddings": 512}
TEXT |= {"bos_token_id": tiny.BOS, "eos_token_id": tiny.EOS, "pad_token_id": None}
WINDOWED = TEXT | tiny.WINDOWED
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_TOWER = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "out_hidden_size": 32}
QWEN_TOWER |= {"patch_size": 2, "num_position_embeddings": 4}
SECTIONS = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1], "partial_rotary_factor": 1.0}
HYBRID = TEXT | {"head_dim": 8, "layer_types": ["linear_attention", "full_attention"], "rope_parameters": SECTIONS}
HYBRID |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
GEMMA4 = WINDOWED | {"num_hidden_layers": 4, "layer_types": WINDOWED["layer_types"] * 2, "num_kv_shared_layers": 2}
GEMMA4 |= {"global_head_dim": 16, "hidden_size_per_layer_input": 4, "vocab_size_per_layer_input": tiny.VOCABULARY}
GEMMA4 |= {"final_logit_softcapping": 3.0, "pad_token_id": tiny.EOS}
MAMBA = {"mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 32}
SHORT_POSITIONS = 16
LONGROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [8.0] * 4}

FAMILIES = {
    "qwen3_5": {"text_config": HYBRID, "vision_config": QWEN_TOWER},
    # Twenty targets make PEFT shorten their names, and the shared expert's end as the routed ones' do.
    "qwen3_5_moe_text": HYBRID
    | EXPERTS
    | {"shared_expert_intermediate_size": 16, "num_hidden_layers": 4, "layer_types": HYBRID["layer_types"] * 2},
    "qwen3_moe": TEXT | EXPERTS,
    "qwen3_vl": {
        "text_config": TEXT | {"head_dim": 8, "rope_parameters": SECTIONS},
        "vision_config": QWEN_TOWER | {"deepstack_visual_indexes": [0]},
    },
    "gemma3": {
        "text_config": WINDOWED,
        "vision_config": TOWER | {"image_size": 8, "patch_size": 4},
        "mm_tokens_per_image": 4,
    },
    "gemma4": {
        "text_config": GEMMA4,
        "vision_config": TOWER | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 8},
    },
    "gpt_oss": WINDOWED | {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 32},
    "mistral3": {
        "text_config": TEXT | {"model_type": "mistral", "head_dim": 8},
        "vision_config": TOWER | {"model_type": "pixtral", "image_size": 8, "patch_size": 4, "head_dim": 8},
    },
    "lfm2": TEXT | {"layer_types": ["conv", "full_attention"]},
    "granitemoehybrid": TEXT | MAMBA | {"layer_types": ["mamba", "attention"], "num_local_experts": 0},
    "falcon_h1": TEXT | MAMBA | {"mamba_d_ssm": 32, "head_dim": 8},
    "nemotron_h": {name: value for name, value in TEXT.items() if name != "num_hidden_layers"}
    | {"layers_block_type": ["mamba", "attention", "mlp"], "head_dim": 8, "chunk_size": 32}
    | {"mamba_num_heads": 4, "mamba_head_dim": 8, "n_groups": 2, "ssm_state_size": 8},
    "phi3": TEXT | {"original_max_position_embeddings": SHORT_POSITIONS, "rope_parameters": LONGROPE},
}
HYBRIDS = ("qwen3_5", "lfm2", "granitemoehybrid", "falcon_h1", "nemotron_h")


def save(family, folder):
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(FAMILIES[family]))
    with_tower = "vision_config" in FAMILIES[family]
    torch.manual_seed(0)
    kind = transformers.AutoModelForImageTextToText if with_tower else transformers.AutoModelForCausalLM
    kind.from_config(config).save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return str(folder)
