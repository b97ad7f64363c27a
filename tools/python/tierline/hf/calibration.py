"""Measures the inputs of a served model's matrices, for `tierline pack --calibration`."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.numpy import save_file

from tierline.calibration import InputSketch
from tierline.hf.served import ServedExperts, ServedMatrix


def calibrate(model: Any, batches: Iterable[torch.Tensor], path: str | os.PathLike[str]) -> None:
    """Runs batches of token ids, and writes a sketch of each matrix's inputs to a new file.

    The input of the experts' down projections never reaches PyTorch, so they get no entry.
    """
    if Path(path).exists():
        raise FileExistsError(f"{path} exists; remove it, or choose another name")
    sketches: dict[tuple[str, ...], InputSketch] = {}

    def observe(names: Sequence[str], x: torch.Tensor) -> None:
        sketches.setdefault(tuple(names), InputSketch(x.shape[-1])).add(x)

    served = [
        each
        for module in model.modules()
        for each in (module, *vars(module).values())
        if isinstance(each, ServedMatrix | ServedExperts)
    ]
    try:
        for each in served:
            each.observer = observe
        with torch.inference_mode():
            for batch in batches:
                model(batch, use_cache=False)
    finally:
        for each in served:
            each.observer = None
    if not sketches:
        raise ValueError("calibration needs a model from tierline.from_pretrained, and some text")
    tensors = {}
    for names, sketch in sketches.items():
        for name in names:
            tensors.update(sketch.tensors(name))
    save_file(tensors, path)
