"""Experts of any type, as the file has them, for a host with its own kernels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tierline import _native
from tierline._arrays import Array, Bytes, as_ids
from tierline.model import Model, Weight


class View(NamedTuple):
    """One matrix of one expert. A stock type has one part."""

    weight: Weight
    expert: int
    parts: list[Bytes]


def lease_experts(
    model: Model, layer: int, experts: Array, *, timeout: float = 10, again: bool = False
) -> Iterator[View]:
    """Holds all the experts in RAM or none, and gives each matrix as it becomes ready.

    The lease ends when the iterator and all its arrays are gone. The ids count as the layer's
    routing, unless `again` says that they were counted before, as by Slots.place.
    """
    ids = as_ids(experts, np.int32)
    lease = _native.Lease(model._handle, layer, ids, round(1000 * timeout), again)
    return (View(model._by_id[id_], expert, parts) for id_, expert, parts in iter(lease.next, None))


class Slots:
    """A cache of experts in `count` slots of the host's own tensors, which all layers share."""

    def __init__(self, model: Model, count: int) -> None:
        self._slots = _native.Slots(model._handle, count)

    def place(self, layer: int, experts: Array) -> tuple[NDArray[np.int32], list[int]]:
        """Each expert's slot, and the experts that the host must now lease and copy to theirs."""
        ids = as_ids(experts, np.int32)
        places = np.empty_like(ids)
        return places, self._slots.place(layer, ids, places)
