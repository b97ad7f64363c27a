"""What `tierline pack --calibration` needs to know of a matrix's inputs."""

import numpy as np

from tierline._arrays import Array, Floats, as_floats

_DIRECTIONS = 64
_ROWS_AT_ONCE = 512


class InputSketch:
    """Sums of squares, and the strongest directions, in memory that does not grow with the text."""

    def __init__(self, cols: int) -> None:
        self._sums = np.zeros(cols)
        self._directions = np.zeros((0, cols), np.float32)

    def add(self, inputs: Array) -> None:
        rows = as_floats(inputs).reshape(-1, len(self._sums))
        if not np.isfinite(rows).all():
            raise ValueError("the inputs to calibrate with are not all finite")
        self._sums += np.square(rows, dtype=np.float64).sum(axis=0)
        if not self._sums.any():
            return
        # Directions count as they will once packing has scaled the columns.
        sizes = np.maximum(self._sums / self._sums.mean(), 1e-3) ** 0.25
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            joined = np.concatenate((self._directions, rows[first : first + _ROWS_AT_ONCE]))
            scaled = joined / sizes.astype(np.float32)
            mixtures = np.linalg.eigh(scaled @ scaled.T).eigenvectors[:, ::-1]
            self._directions = (mixtures[:, : 2 * _DIRECTIONS].T.copy() @ joined).astype(np.float32)

    def tensors(self, weight: str) -> dict[str, Floats]:
        return {
            f"{weight}.in_sum2": self._sums.astype(np.float32),
            f"{weight}.in_directions": self._directions[:_DIRECTIONS],
        }
