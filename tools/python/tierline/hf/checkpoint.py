"""Finds a transformers model's tensors in a checkpoint, or in a GGUF that was packed from one."""

from typing import Any

import torch
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key

from tierline._native import Error
from tierline.hf.served import ServedMatrix
from tierline.model import Model, Weight


def computable(weight: Weight) -> Weight:
    if not weight.computable:
        raise Error(f"{weight.name!r} is {weight.type}, for which Tierline has no kernel")
    return weight


def read_whole(store: Model, weight: Weight) -> torch.Tensor:
    rows = range(weight.rows)
    if weight.type == "I64":
        return torch.from_numpy(store.raw_rows(weight.name, rows)).view(torch.int64)
    return torch.from_numpy(store.rows(computable(weight).name, rows))


class Checkpoint:
    def __init__(self, store: Model, model: Any) -> None:
        self._store = store
        self._weights: dict[str, Weight] = {}
        transforms = get_model_conversion_mapping(model)
        renamings = [each for each in transforms if isinstance(each, WeightRenaming)]
        converters = [each for each in transforms if isinstance(each, WeightConverter)]
        own = model.state_dict()
        for weight in [*store.weights.values(), *([store.table] if store.table else [])]:
            name, converter = rename_source_key(
                weight.name, renamings, converters, model.base_model_prefix, own
            )
            # One that transformers would split, join or permute is left out, and so is missed.
            if converter is None:
                self._weights[name] = weight
        for tied, source in model.all_tied_weights_keys.items():
            for name, other in ((tied, source), (source, tied)):
                if other in self._weights:
                    self._weights.setdefault(name, self._weights[other])

    def find(self, name: str, like: torch.Tensor) -> torch.Tensor | ServedMatrix | None:
        weight = self._weights.get(name)
        if weight is None:
            return None
        if weight.rows * weight.cols != like.numel():
            raise Error(
                f"{weight.name!r} is {weight.rows} x {weight.cols}, "
                f"but the configuration asks for {tuple(like.shape)}"
            )
        if like.ndim == 2 and weight.weight_class != "small":
            return ServedMatrix(self._store, {computable(weight).name: weight.rows})
        return read_whole(self._store, weight).reshape(like.shape)
