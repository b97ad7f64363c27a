"""Runs the weights of a mixture-of-experts model under budgets of RAM and VRAM.

A wrong argument raises ValueError or KeyError; any other failure raises tierline.Error.
Calls release the GIL, and do not copy contiguous float32 inputs.
"""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tierline._native import Error, Handle
from tierline._native import version as __version__

__all__ = ["Counts", "Error", "Info", "Model", "Weight", "__version__"]

Floats = NDArray[np.float32]
_Integer = TypeVar("_Integer", np.int32, np.int64)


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


def _floats(values: ArrayLike) -> Floats:
    return np.ascontiguousarray(values, dtype=np.float32)


def _matrix(values: NDArray[np.generic]) -> tuple[int, int]:
    """The shape with all leading dimensions joined."""
    return values.size // max(values.shape[-1], 1), values.shape[-1]


def _ids(values: ArrayLike, dtype: type[_Integer]) -> NDArray[_Integer]:
    given = np.asarray(values)
    ids = given.astype(dtype, order="C", copy=False)
    if given.dtype != dtype and not (ids == given).all():
        raise ValueError(f"ids must be integers that fit in {ids.dtype}")
    return ids


class Model:
    """An open model. Options are those of tierline.h, with '_' for '-'."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        pin: Mapping[str, str] | None = None,
        **options: str | int | os.PathLike[str] | None,
    ) -> None:
        settings = [
            (key.replace("_", "-"), str(value))
            for key, value in options.items()
            if value is not None
        ]
        settings += [("pin", f"{kind}={tier}") for kind, tier in (pin or {}).items()]
        self._handle = Handle(os.fspath(path), settings)
        self.info = Info(**self._handle.describe())
        self.weights = {each[1]: Weight(*each) for each in self._handle.weights()}
        # A table in shards is not among the weights, but its rows can be asked for by its name.
        self.table = Weight(*fields) if (fields := self._handle.table()) else None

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

    def matmul(self, name: str, x: ArrayLike) -> Floats:
        """x @ W.T, for x of shape (..., cols)."""
        return self.matmuls([name], x)[0]

    def matmuls(self, names: Sequence[str], x: ArrayLike) -> list[Floats]:
        """Several matrices on one input, in one call."""
        inputs = _floats(x)
        tokens, cols = _matrix(inputs)
        weights = [self.weights[name] for name in names]
        outputs = [(weight.id, np.empty((tokens, weight.rows), np.float32)) for weight in weights]
        self._handle.matmul(outputs, inputs.reshape(tokens, cols))
        return [y.reshape(*inputs.shape[:-1], y.shape[1]) for _, y in outputs]

    def experts(
        self, layer: int, x: ArrayLike, experts: ArrayLike, weights: ArrayLike | None = None
    ) -> Floats:
        """down(silu(gate x) * up x) for x (..., width) and the chosen experts (..., top_k).

        With weights (..., top_k) the result is their weighted sum, (..., width). Without, it is
        (..., top_k, width).
        """
        inputs = _floats(x)
        chosen = np.atleast_1d(_ids(experts, np.int32))
        factors = None if weights is None else _floats(weights)
        y = np.empty(
            (*chosen.shape, inputs.shape[-1]) if factors is None else inputs.shape, np.float32
        )
        self._handle.experts(
            layer,
            inputs.reshape(_matrix(inputs)),
            chosen.reshape(_matrix(chosen)),
            None if factors is None else factors.reshape(_matrix(factors)),
            y.reshape(-1),
        )
        return y

    def rows(self, name: str, rows: ArrayLike) -> Floats:
        """Decoded rows of a table, an embedding or any unrotated matrix: (..., cols)."""
        weight = self._rows_of(name)
        ids = _ids(rows, np.int64)
        y = np.empty((ids.size, weight.cols), np.float32)
        self._handle.rows(weight.id, ids.reshape(-1), y)
        return y.reshape(*ids.shape, weight.cols)

    def prefetch_rows(self, name: str, rows: ArrayLike) -> None:
        """Starts reading rows that will be asked for soon."""
        self._handle.prefetch_rows(self._rows_of(name).id, _ids(rows, np.int64).reshape(-1))

    def hint_router_input(self, layer: int, x: ArrayLike) -> None:
        """Lets the next layer's router run early. Call it before this layer's experts."""
        inputs = _floats(x)
        self._handle.hint_router_input(layer, inputs.reshape(_matrix(inputs)))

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

    def ngram_rows(self, tokens: ArrayLike, context: int = 0) -> NDArray[np.int64]:
        """The table rows of a sequence's tokens, but for the first `context` of them."""
        ids = _ids(tokens, np.int32)
        if ids.ndim != 1 or not 0 <= context <= len(ids):
            raise ValueError("tokens must be one sequence, at least as long as its context")
        rows = np.empty((len(ids) - context, self.info.rows_per_token), np.int64)
        self._handle.ngram_rows(ids, rows)
        return rows
