"""An open model, and the operations on its weights."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tierline._arrays import Array, Bytes, Floats, as_floats, as_ids
from tierline._native import Handle

Option = str | int | float | os.PathLike[str] | None


class Info(NamedTuple):
    architecture: str
    io_method: str
    isa: str
    threads: int
    layers: int
    experts_used: int
    rows_per_token: int
    ram_budget: int
    ram_planned: int
    cache_bytes: int
    gpus: int
    vram_budget: int
    vram_planned: int


class Weight(NamedTuple):
    id: int
    name: str
    type: str
    weight_class: str
    layer: int
    matrices: int
    rows: int
    cols: int
    bytes: int
    computable: bool
    role: str  # Of an expert's matrix: gate, up, gate_up or down.


class Counts(NamedTuple):
    resident_bytes: int
    unpacked_bytes: int
    read_bytes: int
    hits: int
    misses: int
    evictions: int
    stall_nanoseconds: int
    vram_resident_bytes: int
    vram_hits: int
    uploads: int
    cpu_runs: int
    upload_bytes: int
    vram_evictions: int
    guesses: int
    guesses_used: int
    guesses_wasted: int
    written_bytes: int


class Model:
    """An open model. Options are those of tierline.h, with '_' for '-'.

    `openmp` lends a host's threads: the address of its GOMP_parallel, and how many to use.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        pin: Mapping[str, str] | None = None,
        openmp: tuple[int, int] | None = None,
        **options: Option,
    ) -> None:
        settings = [
            (key.replace("_", "-"), str(value))
            for key, value in options.items()
            if value is not None
        ]
        settings += [("pin", f"{kind}={tier}") for kind, tier in (pin or {}).items()]
        self._handle = handle = Handle(os.fspath(path), settings, openmp)
        self.info = Info(*handle.describe())
        self._by_id = [Weight(*handle.weight(each)) for each in range(handle.weight_count())]
        self.weights = {weight.name: weight for weight in self._by_id}
        # A table in shards is not among the weights, but its rows can be asked for by its name.
        self.table = Weight(*handle.weight(handle.table_id())) if handle.table_id() >= 0 else None

    def _rows_of(self, name: str) -> Weight:
        return self.table if self.table and name == self.table.name else self.weights[name]

    def close(self) -> None:
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def counts(self) -> dict[str, Counts]:
        """Where each class of weights lives, and what it has cost so far."""
        return {kind: Counts(*values) for kind, values in self._handle.counts().items()}

    def set_ram_budget(self, size: int, timeout: float = 10) -> None:
        """Shrinks or grows the expert cache, so that the model holds at most `size` bytes."""
        self._handle.set_ram_budget(size, round(1000 * timeout))
        self.info = Info(*self._handle.describe())

    def set_vram_budget(self, size: int, gpu: int = 0) -> None:
        """Likewise for a GPU, whose cache then starts empty."""
        self._handle.set_vram_budget(gpu, size)
        self.info = Info(*self._handle.describe())

    def metadata(self, key: str, default: Any = None) -> Any:
        """A key of the file, under its GGUF name. The tokenizer's are not kept."""
        text = self._handle.metadata(key)
        return default if text is None else json.loads(text)

    def matmul(self, name: str, x: Array) -> Floats:
        """x @ W.T, for x of shape (..., cols)."""
        return self.matmuls((name,), x)[0]

    def matmuls(self, names: Sequence[str], x: Array) -> list[Floats]:
        """Several matrices on one input, in one call."""
        inputs = as_floats(x)
        outputs = [
            (weight.id, np.empty((*inputs.shape[:-1], weight.rows), np.float32))
            for weight in map(self.weights.__getitem__, names)
        ]
        self._handle.matmul(outputs, inputs)
        return [y for _, y in outputs]

    def experts(self, layer: int, x: Array, experts: Array, weights: Array | None = None) -> Floats:
        """down(silu(gate x) * up x) for x (..., width) and the chosen experts (..., top_k).

        With weights (..., top_k) the result is their weighted sum, (..., width). Without, it is
        (..., top_k, width).
        """
        inputs = as_floats(x)
        chosen = np.atleast_1d(as_ids(experts, np.int32))
        factors = None if weights is None else as_floats(weights)
        y = np.empty(
            (*chosen.shape, inputs.shape[-1]) if factors is None else inputs.shape, np.float32
        )
        self._handle.experts(layer, inputs, chosen, factors, y)
        return y

    def rows(self, name: str, rows: Array) -> Floats:
        """Decoded rows of a table, an embedding or any unrotated matrix: (..., cols)."""
        weight = self._rows_of(name)
        ids = as_ids(rows, np.int64)
        y = np.empty((*ids.shape, weight.cols), np.float32)
        self._handle.rows(weight.id, ids, y)
        return y

    def raw_rows(self, name: str, rows: Array) -> Bytes:
        """Rows of any type, as the file has them: (..., bytes of a row)."""
        weight = self._rows_of(name)
        ids = as_ids(rows, np.int64)
        y = np.empty((*ids.shape, weight.bytes // weight.rows), np.uint8)
        self._handle.raw_rows(weight.id, ids, y)
        return y

    def prefetch_experts(self, layer: int, experts: Array) -> None:
        """Starts reading experts that will be asked for soon."""
        self._handle.prefetch_experts(layer, as_ids(experts, np.int32))

    def prefetch_rows(self, name: str, rows: Array) -> None:
        """Starts reading rows that will be asked for soon."""
        self._handle.prefetch_rows(self._rows_of(name).id, as_ids(rows, np.int64))

    def hint_router_input(self, layer: int, x: Array) -> None:
        """Lets the next layer's router run early. Call it before this layer's experts."""
        self._handle.hint_router_input(layer, as_floats(x))

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """The routing so far. Needs the option record_tokens."""
        self._handle.save_trace(os.fspath(path))

    def save_hot_set(self, path: str | os.PathLike[str]) -> None:
        self._handle.save_hot_set(os.fspath(path))

    def warm_start(self, path: str | os.PathLike[str]) -> None:
        """Fills the expert cache from an earlier run's hot set."""
        self._handle.warm_start(os.fspath(path))

    def save_timeline(self, path: str | os.PathLike[str]) -> None:
        """For ui.perfetto.dev. Needs the option timeline_events."""
        self._handle.save_timeline(os.fspath(path))

    def ngram_rows(self, tokens: Array, context: int = 0) -> NDArray[np.int64]:
        """The table rows of a sequence's tokens, but for the first `context` of them."""
        ids = as_ids(tokens, np.int32)
        if ids.ndim != 1 or not 0 <= context <= len(ids):
            raise ValueError("tokens must be one sequence, at least as long as its context")
        rows = np.empty((len(ids) - context, self.info.rows_per_token), np.int64)
        self._handle.ngram_rows(ids, context, rows)
        return rows
