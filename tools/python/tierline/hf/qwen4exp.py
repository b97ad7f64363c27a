"""What only qwen4_exp needs: early reads of table rows, and attention over gathered blocks."""

from typing import Any

import torch
from torch.nn import functional
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from tierline.hf.cache import SparseLayer
from tierline.model import Model

_ATTENTION = "tierline_gathered"
_TOKEN_HISTORY = 2  # Which of a layer's convolution states holds the last tokens.


def _attend(
    module: Any,
    query: torch.Tensor,
    key: Any,
    value: Any,
    mask: torch.Tensor,
    *,
    indices: torch.Tensor,
    **kwargs: Any,
) -> Any:
    if not isinstance(key, SparseLayer):
        return sdpa_attention_forward(module, query, key, value, mask, **kwargs)
    length = mask.shape[-1]
    outputs = []
    for row, chosen in enumerate(indices):
        blocks = (chosen[chosen >= 0] // key.block).unique().long()
        positions = (blocks[:, None] * key.block + torch.arange(key.block)).flatten()
        positions = positions[positions < length]
        keys, values = (each[None, :, : len(positions)] for each in key.gather(row, blocks))
        outputs.append(
            functional.scaled_dot_product_attention(
                query[row, None],
                keys,
                values,
                mask[row, None][..., positions],
                scale=kwargs["scaling"],
                enable_gqa=True,
            )
        )
    return torch.cat(outputs).transpose(1, 2), None


def connect(model: Any, store: Model) -> None:
    AttentionInterface.register(_ATTENTION, _attend)
    config = model.config
    config._attn_implementation = _ATTENTION
    if store.table is None or store.info.rows_per_token == 0 or not config.ple_layer_ids:
        return
    table = store.table.name

    def prefetch_rows(_module: Any, _args: Any, kwargs: dict[str, Any]) -> None:
        if (tokens := kwargs.get("input_ids")) is None:
            return
        cache = kwargs.get("cache")
        before = (
            None
            if cache is None
            else cache.get_conv_state(config.ple_layer_ids[0] - 1, _TOKEN_HISTORY)
        )
        context = 0 if before is None else before.shape[1]
        for history in tokens if before is None else torch.cat([before, tokens], 1):
            store.prefetch_rows(table, store.ngram_rows(history.numpy(), context))

    model.model.register_forward_pre_hook(prefetch_rows, with_kwargs=True)
