"""The example against plain transformers, on small models with random weights."""

import pytest
import torch
import transformers

import tierline
from serve_transformers import generate, served_model

SIZES = {
    "vocab_size": 500,
    "hidden_size": 64,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (
            "granitemoe",
            {"num_local_experts": 8, "num_experts_per_tok": 3, "tie_word_embeddings": True},
        ),
        ("qwen3_moe", {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 40}),
        ("mixtral", {"num_local_experts": 4, "num_experts_per_tok": 2}),
        ("qwen2", {}),
    ],
)
def test_a_served_model_matches_plain_transformers(kind, options, tmp_path):
    torch.manual_seed(1)
    config = transformers.AutoConfig.for_model(kind, **SIZES, **options)
    saved = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    saved.save_pretrained(tmp_path, max_shard_size="100KB")
    plain = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    prompt = torch.arange(3, 20)[None]
    on_drive = dict.fromkeys(["expert", "spine", "router", "head", "embedding"], "nvme")
    with tierline.Model(tmp_path, pin=on_drive) as store, torch.no_grad():
        served = served_model(tmp_path, store)
        assert all(parameter.ndim == 1 for parameter in served.parameters())
        torch.testing.assert_close(served(prompt).logits, plain(prompt).logits, atol=1e-4, rtol=0)
        assert generate(served, prompt, 12) == generate(plain, prompt, 12)
