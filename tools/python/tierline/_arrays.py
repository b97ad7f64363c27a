"""From any host's arrays to those that the native module takes."""

from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]
_Integer = TypeVar("_Integer", np.int32, np.int64)


class _SpeaksDLPack(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...


Array = ArrayLike | _SpeaksDLPack


def _view(values: Any) -> NDArray[Any]:
    if isinstance(values, np.ndarray):
        return values
    return np.from_dlpack(values) if hasattr(values, "__dlpack__") else np.asarray(values)


def as_floats(values: Array) -> Floats:
    return np.ascontiguousarray(_view(values), dtype=np.float32)


def as_bytes(values: Array) -> Bytes:
    return np.ascontiguousarray(_view(values)).view(np.uint8)


def as_ids(values: Array, dtype: type[_Integer]) -> NDArray[_Integer]:
    given = _view(values)
    ids = given.astype(dtype, order="C", copy=False)
    # Comparing bytes is ten times as quick as comparing a few values.
    if ids is not given and ids.astype(given.dtype).tobytes() != given.tobytes():
        raise ValueError(f"ids must be integers that fit in {ids.dtype}")
    return ids
