"""A qwen4exp GGUF, stock or in Mach-2's dialect, as transformers wants to see it."""

import re
from typing import Any

import torch
import transformers

from tierline._native import Error
from tierline.hf.checkpoint import computable, read_whole
from tierline.hf.served import ServedMatrix
from tierline.model import Model

_FIELDS = {
    "max_position_embeddings": "context_length",
    "hidden_size": "embedding_length",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "indexer_n_heads": "attention.indexer.head_count",
    "indexer_head_dim": "attention.indexer.key_length",
    "linear_num_key_heads": "ssm.group_count",
    "linear_num_value_heads": "ssm.time_step_rank",
    "linear_key_head_dim": "ssm.state_size",
    "linear_conv_kernel_dim": "ssm.conv_kernel",
    "num_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "shared_expert_intermediate_size": "expert_shared_feed_forward_length",
    "hc_count": "hyper_connection.count",
}
_MIXER = {
    "hc_norm": "norm",
    "input_mix_weight_down": "down",
    "input_mix_weight_up": "up",
    "block_inject_weight": "inject",
}
# Without a layer's prefix and ".weight". Where there are two names, the second is Mach-2's.
_NAMES = {
    "embed_tokens": "token_embd",
    "lm_head": "output",
    **{f"hyper_connection_mixer.{own}": f"output_hc_{name}" for own, name in _MIXER.items()},
    **{f"attn_hyper_connection.{own}": f"hc_attn_{name}" for own, name in _MIXER.items()},
    **{f"mlp_hyper_connection.{own}": f"hc_ffn_{name}" for own, name in _MIXER.items()},
    "mlp.gate": "ffn_gate_inp",
    "mlp.shared_expert_gate": "ffn_gate_inp_shexp",
    **{f"mlp.shared_expert.{each}_proj": f"ffn_{each}_shexp" for each in ("gate", "up", "down")},
    "linear_attn.in_proj_qkv": "attn_qkv",
    "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_a": "ssm_alpha",
    "linear_attn.in_proj_b": "ssm_beta",
    "linear_attn.conv1d": "ssm_conv1d",
    "linear_attn.A_log": "ssm_a",
    "linear_attn.dt_bias": "ssm_dt.bias",
    "linear_attn.norm": "ssm_norm",
    "linear_attn.out_proj": "ssm_out",
    **{f"self_attn.{each}_proj": f"attn_{each}" for each in "qkv"},
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{each}_norm": f"attn_{each}_norm" for each in "qk"},
    "self_attn.indexer.index_qk_proj": "indexer.q_proj",
    **{f"self_attn.indexer.{each}_layernorm": f"indexer.{each}_norm" for each in "qk"},
    **{f"ple.{each}_proj": f"ple_{each} ple_{each}_proj" for each in ("key", "value")},
    **{f"ple.norm_{x}": f"ple_norm_{x} ple_{x}_norm" for x in ("key", "query", "conv")},
    "ple.conv1d": "ple_conv1d",
}
_HASH_KEYS = {
    "layer_multipliers": "layer_multipliers",
    "ngram_heads_vocab_sizes": "head_vocab_sizes",
    "ngram_heads_offsets": "head_offsets",
}
_BY_VALUE_HEAD = (
    "attn_qkv",
    "attn_gate",
    "ssm_alpha",
    "ssm_beta",
    "ssm_conv1d",
    "ssm_a",
    "ssm_dt.bias",
    "ssm_out",
)


def _is_mach2(store: Model) -> bool:
    return store.metadata("mach1.format_version") is not None


def _key(store: Model, name: str, default: Any = None) -> Any:
    value = store.metadata(f"qwen4exp.{name}", default)
    if value is None:
        raise Error(f"the file lacks the key qwen4exp.{name}")
    return value


def _table_fields(store: Model) -> dict[str, Any]:
    layers = _key(store, "ple.layers", [])
    if _is_mach2(store):
        layers = [layer for layer, flag in enumerate(layers) if flag]
    if not layers:
        return {}
    if store.table is None:
        raise Error("the file has no n-gram table; name one with the option 'table'")
    return {
        "ple_layer_ids": [layer + 1 for layer in layers],
        "ple_embed_dim": store.table.cols * store.info.rows_per_token,
        "ple_conv_kernel_size": _key(store, "ple.conv_kernel"),
        "ngram_size": _key(store, "ple.ngram_size"),
        "heads_per_ngram": _key(store, "ple.heads_per_ngram"),
        "eos_token_id": _key(store, "ple.eos_token_id"),
        # Only Mach-2 derives the hash from these two.
        "seed": _key(store, "ple.seed", 1234),
        "ngram_vocab_size_base": _key(store, "ple.vocab_size_base", 20_000_000),
    }


def config_of(store: Model) -> Any:
    fields = {field: _key(store, name) for field, name in _FIELDS.items()}
    layers = _key(store, "block_count") - _key(store, "nextn_predict_layers", 0)
    mach2 = _is_mach2(store)
    block = (
        _key(store, "attention.indexer.block_size")
        if mach2
        else max(_key(store, "attention.compress_ratios"))
    )
    return transformers.Qwen4ExpTextConfig(
        **fields,
        **_table_fields(store),
        vocab_size=next(w.rows for w in store.weights.values() if w.weight_class == "embedding"),
        num_hidden_layers=layers,
        layer_types=[
            "linear_attention" if f"blk.{layer}.ssm_a" in store.weights else "indexed_attention"
            for layer in range(layers)
        ],
        linear_value_head_dim=_key(store, "ssm.inner_size") // fields["linear_num_value_heads"],
        output_gate_type=_key(store, "ssm.output_gate", "silu") if mach2 else "sigmoid",
        hc_lowrank=_key(store, "hyper_connection.rank" if mach2 else "hyper_connection.low_rank"),
        indexer_kv_heads=1,
        indexer_compress_ratio=max(block, 1),
        indexer_budget=_key(store, "attention.indexer.top_k") * (block if mach2 else 1),
        rope_parameters={
            "rope_type": "default",
            "rope_theta": _key(store, "rope.freq_base"),
            "partial_rotary_factor": _key(store, "rope.dimension_count") / fields["head_dim"],
        },
        architectures=["Qwen4ExpForCausalLM"],
    )


class Qwen4ExpGguf:
    """Undoes what llama.cpp's converter did."""

    def __init__(self, store: Model, model: Any) -> None:
        self._store = store
        self._config = model.config

    def find(self, name: str, like: torch.Tensor) -> torch.Tensor | ServedMatrix | None:
        store = self._store
        if name.endswith("ngram_embedding.weight") and store.table:
            return ServedMatrix(store, {computable(store.table).name: store.table.rows})
        if (key := _HASH_KEYS.get(name.rpartition(".")[2])) is not None:
            return torch.tensor(_key(store, f"ple.{key}", like.tolist()))

        parts = re.fullmatch(r"(?:model\.)?(?:layers\.(\d+)\.)?(.*?)(\.weight)?", name)
        if parts is None or parts[2] not in _NAMES:
            return None
        stem = _NAMES[parts[2]].split()[-1 if _is_mach2(store) else 0]
        prefix = f"blk.{parts[1]}." if parts[1] else ""
        weight = store.weights.get(prefix + stem + (parts[3] or ""))
        if weight is None and stem == "output":
            weight = store.weights.get("token_embd.weight")
        if weight is None:
            return None
        # Mach-2's coded matrices keep transformers' order.
        tiled = stem in _BY_VALUE_HEAD and weight.type != "mach2-spine"
        order = self._tiled_places(like.shape[-1 if stem == "ssm_out" else 0]) if tiled else None
        if like.ndim != 2:
            return self._restored(read_whole(store, weight), stem, like.shape, order)

        rows = {computable(weight).name: like.shape[0]}
        if stem == "indexer.q_proj" and (
            keys := store.weights.get(f"{prefix}indexer.k_proj.weight")
        ):
            rows[weight.name] -= self._config.indexer_head_dim
            rows[computable(keys).name] = self._config.indexer_head_dim
        if order is not None and stem == "ssm_out":
            return ServedMatrix(store, rows, column_order=order.argsort())
        return ServedMatrix(store, rows, row_order=order)

    def _tiled_places(self, count: int) -> torch.Tensor:
        """Where the file keeps each of `count` entries. Those of the value heads come last."""
        config = self._config
        keys, values = config.linear_num_key_heads, config.linear_num_value_heads
        width = 1 if count == values else config.linear_value_head_dim
        places = torch.arange(count)
        first = count - values * width
        heads = places[first:].view(values // keys, keys, width).transpose(0, 1)
        return torch.cat([places[:first], heads.flatten()])

    def _restored(
        self, values: torch.Tensor, stem: str, shape: torch.Size, order: torch.Tensor | None
    ) -> torch.Tensor:
        if stem == "ple_conv1d" and _is_mach2(self._store):
            values = values.T
        if values.numel() != shape.numel():
            raise Error(f"{stem} has {values.numel()} values, but the keys ask for {tuple(shape)}")
        values = values.reshape(shape)
        if order is not None:
            values = values[order]
        if stem == "ssm_a":
            return values.neg().log()
        return values - 1 if "norm" in stem and stem != "ssm_norm" else values.contiguous()
