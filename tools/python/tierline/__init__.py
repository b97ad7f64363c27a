"""Runs the weights of a mixture-of-experts model under budgets of RAM and VRAM.

A wrong argument raises ValueError or KeyError; any other failure raises tierline.Error.
Calls release the GIL. They take any array in RAM that speaks DLPack, and do not copy one that is
contiguous and of the right type. They return NumPy arrays, which torch.from_dlpack does not copy.
"""

import os
from typing import Any

from tierline._native import Error
from tierline._native import version as __version__
from tierline.kv import KvSequence, KvStore, Lane
from tierline.leases import Slots, View, lease_experts
from tierline.model import Counts, Info, Model, Weight
from tierline.packing import PackedMatrix, pack, pack_matrix

__all__ = [
    "Counts",
    "Error",
    "Info",
    "KvSequence",
    "KvStore",
    "Lane",
    "Model",
    "PackedMatrix",
    "Slots",
    "View",
    "Weight",
    "__version__",
    "from_pretrained",
    "lease_experts",
    "pack",
    "pack_matrix",
]


def from_pretrained(name_or_path: str | os.PathLike[str], **options: Any) -> Any:
    """A transformers model whose weights Tierline serves. See tierline.hf.from_pretrained."""
    from tierline import hf

    return hf.from_pretrained(name_or_path, **options)
