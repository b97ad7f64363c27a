"""What stands in a transformers model for the weights that Tierline serves."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch.nn import functional

from tierline.model import Model

# Is told the weights' names and their input.
Observer = Callable[[Sequence[str], torch.Tensor], None]


class ServedMatrix:
    """Stands in for a weight in the functions through which models use one.

    `parts` names stored matrices, and how many rows of each count; their outputs are joined.
    An order lists, for each of the model's rows or each of the stored columns, where the other
    side has it.
    """

    dtype = torch.float32
    device = torch.device("cpu")
    requires_grad = False

    def __init__(
        self,
        store: Model,
        parts: dict[str, int],
        *,
        row_order: torch.Tensor | None = None,
        column_order: torch.Tensor | None = None,
    ) -> None:
        self.store = store
        self.names = list(parts)
        self.observer: Observer | None = None
        self._column_order = column_order
        self._row_order = row_order
        self._rows = list(parts.values())

    def float(self) -> Self:
        return self

    def to(self, *_: object, **__: object) -> Self:
        """Routers ask for their weight in F32, which is what it gives anyway."""
        return self

    type = to

    def linear(self, input: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        x = input if self._column_order is None else input.index_select(-1, self._column_order)
        if self.observer is not None:
            self.observer(self.names, x)
        outputs = self.store.matmuls(self.names, x.numpy(force=True))
        parts = [y[..., :rows] for y, rows in zip(outputs, self._rows, strict=True)]
        y = torch.from_numpy(
            np.ascontiguousarray(parts[0]) if len(parts) == 1 else np.concatenate(parts, -1)
        )
        if self._row_order is not None:
            y = y.index_select(-1, self._row_order)
        return y if bias is None else y.add_(bias)

    def look_up(self, ids: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self.store.rows(self.names[0], ids.numpy()))

    def conv1d(self, bias: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        """GPT-2 has a row for each input. Packing turns it round; until then it is decoded."""
        weight = self.store.weights[self.names[0]]
        if weight.type not in ("F32", "F16", "BF16"):
            return self.linear(x, bias)
        if self.observer is not None:
            self.observer(self.names, x)
        return torch.addmm(bias, x, self.look_up(torch.arange(weight.rows)))

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        _types: object,
        args: tuple[Any, ...],
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if function is functional.linear:
            return args[1].linear(args[0], *args[2:], **kwargs or {})
        if function is functional.embedding:
            return args[1].look_up(args[0])
        if function is torch.addmm:
            return args[2].conv1d(*args[:2])
        raise TypeError(f"Tierline cannot serve a weight to torch's {function.__name__}")


class ServedExperts(torch.nn.Module):
    def __init__(self, store: Model, layer: int) -> None:
        super().__init__()
        self.store = store
        self.layer = layer
        self.observer: Observer | None = None
        self.names = [
            weight.name
            for weight in store.weights.values()
            if weight.layer == layer and weight.role in ("gate", "up", "gate_up")
        ]

    def forward(
        self, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
    ) -> torch.Tensor:
        if self.observer is not None:
            self.observer(self.names, hidden_states)
        x = hidden_states.numpy(force=True)
        self.store.hint_router_input(self.layer, x)
        weights = top_k_weights.numpy(force=True)
        return torch.from_numpy(self.store.experts(self.layer, x, top_k_index.numpy(), weights))
