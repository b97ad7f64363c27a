"""Small transformers checkpoints with random weights."""

import torch
import transformers

END = 7
SIZES = {
    "vocab_size": 500,
    "hidden_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.1,
    "bos_token_id": END,
    "eos_token_id": END,
    "pad_token_id": 0,
}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
FAMILIES = {
    "qwen4_exp_text": EXPERTS
    | {
        "num_hidden_layers": 4,
        "full_attention_interval": 2,
        "head_dim": 32,
        "shared_expert_intermediate_size": 48,
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 6,
        "hc_lowrank": 24,
        "ple_layer_ids": [3],
        "ngram_vocab_size_base": 500,
        "split_ngram_parts": 4,
        "indexer_n_heads": 8,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 32,
        "indexer_budget": 12,
        "indexer_compress_ratio": 4,
        "output_gate_type": "sigmoid",
    },
    "granitemoe": {
        "intermediate_size": 48,
        "num_local_experts": 8,
        "num_experts_per_tok": 3,
        "tie_word_embeddings": True,
    },
    "qwen3_moe": EXPERTS,
    "mixtral": {"intermediate_size": 128, "num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen2": {"intermediate_size": 48},
    "gpt2": {"n_positions": 64},
}


def write_checkpoint(kind, folder, **changes):
    """Returns the plain model in F32."""
    torch.manual_seed(1)
    config = transformers.AutoConfig.for_model(kind, **SIZES | FAMILIES.get(kind, {}) | changes)
    saved = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    # Norms, biases and convolutions start as zeros or ones, which would hide a mix-up.
    for parameter in saved.requires_grad_(False).parameters():
        if parameter.min() == parameter.max():
            parameter += 0.2 * torch.randn_like(parameter)
    saved.save_pretrained(folder, max_shard_size="1MB")
    plain = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return plain.requires_grad_(False)


def tokens_with_an_end(count=40):
    tokens = torch.randint(END + 1, 500, (1, count), generator=torch.Generator().manual_seed(2))
    tokens[0, count // 2] = END
    return tokens
