"""A transformers cache whose keys and values are in Tierline's KV store."""

from dataclasses import dataclass
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicCompressedLayer, DynamicLayer

from tierline._native import Error
from tierline.kv import KvSequence, KvStore, Lane
from tierline.model import Model

_DENSE_BLOCK_BYTES = 64 << 10


@dataclass
class _Room:
    """A model's KV store. It has one lane, and a sequence for each layer and row of a batch."""

    model: Model
    dtype: torch.dtype
    sparse_block: int | None
    store: KvStore | None = None

    def __deepcopy__(self, _memo: object) -> "_Room":
        return self

    def for_rows_of(self, row_bytes: int) -> KvStore:
        if self.store is None:
            block = self.sparse_block or max(_DENSE_BLOCK_BYTES // row_bytes, 1)
            self.store = KvStore(self.model, [Lane(row_bytes, block)])
        if self.store.lanes[0].row_bytes != row_bytes:
            raise Error("this model's layers differ in the size of their keys; leave out kv_ram")
        return self.store


class StoredLayer(DynamicLayer):
    """Hands attention the layer's whole history, so PyTorch holds one layer's at a time."""

    def __init__(self, room: _Room) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.room = room
        self.sequences: list[KvSequence] = []

    def lazy_initialization(self, key_states: torch.Tensor, value_states: torch.Tensor) -> None:
        self._heads = key_states.shape[1]
        self._widths = [key_states.shape[-1], value_states.shape[-1]]
        self.device = key_states.device

    def append(self, key_states: torch.Tensor, value_states: torch.Tensor) -> None:
        rows = torch.cat((key_states, value_states), -1).transpose(1, 2).to(self.room.dtype)
        rows = rows.contiguous().view(torch.uint8).flatten(2)
        store = self.room.for_rows_of(rows.shape[-1])
        self.block = store.lanes[0].block_rows
        if not self.sequences:
            self.lazy_initialization(key_states, value_states)
            self.sequences = [store.create() for _ in rows]
        for sequence, own in zip(self.sequences, rows.numpy(), strict=True):
            sequence.append(0, own)

    def gather(self, row: int, blocks: torch.Tensor) -> list[torch.Tensor]:
        """The keys and the values of some blocks, each as (heads, tokens, width)."""
        stored = torch.from_numpy(self.sequences[row].gather(0, blocks.numpy()))
        both = (
            stored.view(self.room.dtype).float().view(len(stored), self._heads, sum(self._widths))
        )
        return list(torch.split(both.transpose(0, 1), self._widths, -1))

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> Any:
        self.append(key_states, value_states)
        length = self.get_seq_length()
        blocks = torch.arange(-(-length // self.block))
        rows = [self.gather(row, blocks) for row in range(len(self.sequences))]
        # Stacking would copy even one row.
        both = [
            each[0][None] if len(rows) == 1 else torch.stack(each)
            for each in zip(*rows, strict=True)
        ]
        return both[0][:, :, :length], both[1][:, :, :length]

    def get_seq_length(self) -> int:
        return self.sequences[0].rows(0) if self.sequences else 0

    def reset(self) -> None:
        self.sequences = []

    def crop(self, tokens_to_remove: int) -> None:
        if tokens_to_remove > 0:
            raise ValueError("crop takes the number of tokens to remove as a negative number")
        kept = max(self.get_seq_length() + tokens_to_remove, 0)
        for sequence in self.sequences:
            sequence.roll_back(kept)

    def batch_select_indices(self, indices: torch.Tensor) -> None:
        if self.sequences:
            rows = torch.arange(len(self.sequences))[indices].tolist()
            self.sequences = [self.sequences[row].fork() for row in rows]

    def reorder_cache(self, beam_idx: torch.LongTensor) -> None:
        StoredLayer.batch_select_indices(self, beam_idx)

    def batch_repeat_interleave(self, repeats: int) -> None:
        self.sequences = [each.fork() for each in self.sequences for _ in range(repeats)]


class SparseLayer(DynamicCompressedLayer, StoredLayer):
    """Hands attention itself in place of keys and values, for it to gather what it chose.

    The indexer reads all its pooled keys at every step, so those stay in PyTorch.
    """

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> Any:
        self.append(key_states, value_states)
        return self, self

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.sequences), self._heads, self.get_seq_length(), self._widths[0]


class StoreCache(DynamicCache):
    """For a model that was opened with kv_ram. Sliding windows and recurrent states are of a fixed
    size, and stay in PyTorch."""

    def __init__(self, model: Any) -> None:
        super().__init__(config=model.config)
        room = getattr(model, "_tierline_room", None)
        if room is None:
            raise ValueError("open the model with tierline.from_pretrained(..., kv_ram=SIZE)")
        for index, layer in enumerate(self.layers):
            if type(layer) is DynamicLayer:
                self.layers[index] = StoredLayer(room)
            elif type(layer) is DynamicCompressedLayer and room.sparse_block:
                self.layers[index] = SparseLayer(room=room)


def use_store(model: Any, dtype: torch.dtype) -> None:
    """Makes `generate` start with a StoreCache, unless it is asked for another."""
    sparse = model.config.model_type == "qwen4_exp_text"
    model._tierline_room = _Room(
        model.tierline, dtype, model.config.index_group_size if sparse else None
    )
    prepare = model._prepare_cache_for_generation

    def prepare_in_store(config: Any, arguments: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        given = arguments.get("cache") is not None or config.cache_implementation is not None
        result = prepare(config, arguments, *args, **kwargs)
        if not given and not config.is_assistant and type(arguments.get("cache")) is DynamicCache:
            arguments["cache"] = StoreCache(model)
        return result

    model._prepare_cache_for_generation = prepare_in_store
