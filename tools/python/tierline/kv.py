"""What attention remembers of each sequence, as bytes, in RAM and on the drive."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tierline import _native
from tierline._arrays import Array, Bytes, as_bytes, as_ids
from tierline.model import Model


class Lane(NamedTuple):
    """A list of rows, such as one layer's keys and values. A block is gathered as one."""

    row_bytes: int
    block_rows: int
    tokens_per_row: int = 1


class KvStore:
    """A model has at most one, and needs the option kv_ram for it."""

    def __init__(
        self, model: Model, lanes: Sequence[Lane], state_bytes: int = 0, checkpoints: int = 1
    ) -> None:
        self.lanes = list(lanes)
        self.state_bytes = state_bytes
        self._model = model._handle
        self._layout = _native.KvLayout(self._model, self.lanes, state_bytes, checkpoints)

    def create(self) -> "KvSequence":
        return KvSequence(self, self._layout.create(self._model))

    def restore(self, path: str | os.PathLike[str]) -> "KvSequence":
        return KvSequence(self, self._layout.restore(self._model, os.fspath(path)))


class KvSequence:
    """Gives its room back when it is closed or dropped."""

    def __init__(self, store: KvStore, handle: _native.Sequence) -> None:
        self._store = store
        self._handle = handle

    def close(self) -> None:
        self._handle.close()

    def fork(self) -> "KvSequence":
        """A copy that shares its blocks."""
        return KvSequence(self._store, self._handle.fork())

    def __deepcopy__(self, _memo: object) -> "KvSequence":
        return self.fork()

    def roll_back(self, tokens: int) -> int:
        """Returns the tokens that are kept: with a state, those of its last checkpoint."""
        return self._handle.roll_back(tokens)

    def rows(self, lane: int) -> int:
        return self._handle.rows(lane)

    def append(self, lane: int, rows: Array) -> None:
        self._handle.append(lane, as_bytes(rows))

    def gather(self, lane: int, blocks: Array) -> Bytes:
        """The blocks' rows, one after another. Those past the lane's end are zero."""
        ids = as_ids(blocks, np.int64)
        row_bytes, block_rows, _ = self._store.lanes[lane]
        rows = np.empty((ids.size * block_rows, row_bytes), np.uint8)
        self._handle.gather(lane, ids, rows)
        return rows

    def save_state(self, tokens: int, state: Array) -> None:
        """A checkpoint of the recurrent state, as it is after `tokens`."""
        self._handle.save_state(tokens, as_bytes(state))

    def load_state(self) -> tuple[int, Bytes]:
        state = np.empty(self._store.state_bytes, np.uint8)
        return self._handle.load_state(state), state

    def park(self, path: str | os.PathLike[str]) -> None:
        """Writes a file for KvStore.restore, whole or not at all."""
        self._handle.park(os.fspath(path))
