"""Encoding a checkpoint, or one matrix, as a Gyro type or Q4G128."""

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from tierline._arrays import Array, Floats, as_floats
from tierline._native import Error
from tierline.calibration import InputSketch
from tierline.command import PROGRAM
from tierline.model import Model, Option

_MATRIX = "matrix.weight"
_BLOCK = 128
_WRONG_USAGE = 2


def pack(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    type: str | Mapping[str, str],
    **options: Option,
) -> dict[str, Any]:
    """Runs `tierline pack`, and returns its report. A mapping gives a type for each class."""
    types = [type] if isinstance(type, str) else [f"{kind}={name}" for kind, name in type.items()]
    words = [f"--type={each}" for each in types]
    words += [f"--{key}={value}" for key, value in options.items() if value is not None]
    done = subprocess.run(
        [PROGRAM, "pack", "--json", *words, f"--output={output}", "--", source],
        capture_output=True,
        text=True,
        errors="backslashreplace",
    )
    if done.returncode != 0:
        lines = [line for line in done.stderr.splitlines() if not line.startswith("packing ")]
        message = lines[0] if lines else f"packing ended with status {done.returncode}"
        raise (ValueError if done.returncode == _WRONG_USAGE else Error)(message)
    report: dict[str, Any] = json.loads(done.stdout)
    return report


class PackedMatrix:
    """A matrix that pack_matrix wrote. Options are those of Model."""

    def __init__(self, path: str | os.PathLike[str], **options: Any) -> None:
        self.model = Model(path, **{"form": "packed", **options})
        self.nbytes = self.model.weights[_MATRIX].bytes
        self.shape: tuple[int, ...] = tuple(
            json.loads(self.model.metadata("tierline.config"))["shape"]
        )

    def matmul(self, x: Array) -> Floats:
        """x @ W.T, for x of shape (..., cols)."""
        inputs = as_floats(x)
        if inputs.shape[-1] != self.shape[1]:
            raise ValueError(f"the matrix takes {self.shape[1]} inputs, not {inputs.shape[-1]}")
        return self.model.matmul(_MATRIX, _in_whole_blocks(inputs))[..., : self.shape[0]]


def _in_whole_blocks(values: Floats) -> Floats:
    spare = -values.shape[-1] % _BLOCK
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, spare)]) if spare else values


def pack_matrix(
    values: Array,
    type: str,
    path: str | os.PathLike[str] | None = None,
    *,
    inputs: Array | None = None,
    **options: Any,
) -> PackedMatrix:
    """Packs a matrix of any shape, and keeps it at `path` if there is one.

    `inputs` are samples of what it will be multiplied by, to calibrate with.
    """
    matrix = as_floats(values)
    if matrix.ndim != 2 or matrix.size == 0:
        raise ValueError(f"a matrix has two dimensions and some values, not shape {matrix.shape}")
    rows, cols = matrix.shape
    with tempfile.TemporaryDirectory(dir=path and Path(path).parent) as name:
        folder = Path(name)
        # One row alone would be taken for a vector, which is never packed.
        padded = _in_whole_blocks(matrix if rows > 1 else np.repeat(matrix, 2, axis=0))
        save_file({_MATRIX: padded}, folder / "matrix.safetensors")
        (folder / "config.json").write_text(json.dumps({"shape": matrix.shape}))
        calibration = None
        if inputs is not None:
            samples = as_floats(inputs)
            if samples.shape[-1] != cols:
                raise ValueError(f"the matrix takes {cols} inputs, not {samples.shape[-1]}")
            sketch = InputSketch(padded.shape[1])
            sketch.add(_in_whole_blocks(samples))
            calibration = folder / "calibration.safetensors"
            save_file(sketch.tensors(_MATRIX), calibration)
        output = path or folder / "matrix.gguf"
        pack(folder / "matrix.safetensors", output, type, calibration=calibration)
        return PackedMatrix(output, **options)
