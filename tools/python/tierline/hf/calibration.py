"""Measures the inputs of a served model's matrices, for `tierline pack --calibration`."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from tierline.hf.served import ServedExperts, ServedMatrix


def calibrate(model: Any, batches: Iterable[torch.Tensor], path: str | os.PathLike[str]) -> None:
    """Runs batches of token ids, and writes each input's sum of squares to a new file.

    The input of the experts' down projections never reaches PyTorch, so they get no entry.
    """
    if Path(path).exists():
        raise FileExistsError(f"{path} exists; remove it, or choose another name")
    sums: dict[str, torch.Tensor] = {}

    def observe(names: Sequence[str], x: torch.Tensor) -> None:
        squares = x.reshape(-1, x.shape[-1]).double().square().sum(0)
        for name in names:
            sums[name] = sums[name] + squares if name in sums else squares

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
    if not sums:
        raise ValueError("calibration needs a model from tierline.from_pretrained, and some text")
    Path(path).write_bytes(save({f"{name}.in_sum2": each.float() for name, each in sums.items()}))
