"""Builds a transformers model without weights, and connects it to Tierline."""

import ctypes
import os
import re
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.integrations.moe import _default_apply_gate

from tierline._native import Error
from tierline.hf import cache, files, qwen4exp
from tierline.hf.checkpoint import Checkpoint
from tierline.hf.qwen4exp_gguf import Qwen4ExpGguf
from tierline.hf.served import ServedExperts, ServedMatrix
from tierline.model import Model

# A causal language model runs neither a draft layer nor a vision tower.
_UNUSED = "mtp.,model.visual."


def from_pretrained(
    name_or_path: str | os.PathLike[str],
    *,
    gguf_file: str | None = None,
    revision: str | None = None,
    kv_dtype: torch.dtype = torch.float32,
    **options: Any,
) -> Any:
    """A causal language model whose experts, matrices, head and tables Tierline serves.

    PyTorch gets only the vectors and convolutions, and computes its own part in F32 on the CPU.
    Options are those of tierline.Model, which the result has as `.tierline`. With `kv_ram`,
    `generate` keeps its keys and values in Tierline's KV store, as `kv_dtype`.
    """
    path = files.locate(name_or_path, gguf_file, revision)
    threads = int(options.pop("threads", None) or torch.get_num_threads())
    store = Model(path, openmp=(_torch_parallel(), threads), **{"skip": _UNUSED, **options})
    config, generation_config = files.configs_of(path, store)
    auto_model: Any = transformers.AutoModelForCausalLM
    with torch.device("meta"):
        model = auto_model.from_config(config, dtype=torch.float32)
    _make_buffers(model)
    source = Qwen4ExpGguf(store, model) if files.has_own_names(store) else Checkpoint(store, model)
    _serve_experts(model, store)
    _serve_tensors(model, source)
    model.generation_config = generation_config
    model.tierline = store
    model.save_pretrained = _refuse_to_save
    if options.get("kv_ram"):
        cache.use_store(model, kv_dtype)
    if model.config.model_type == "qwen4_exp_text":
        qwen4exp.connect(model, store)
    return model.eval()


def _torch_parallel() -> int:
    """PyTorch's idle workers spin, so Tierline borrows them and starts none of its own."""
    library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_cpu.so"))
    return ctypes.cast(library.GOMP_parallel, ctypes.c_void_p).value or 0


def _refuse_to_save(*_: object, **__: object) -> None:
    raise Error("PyTorch does not hold this model's weights, and would save it without them")


def _make_buffers(model: Any) -> None:
    for module in model.modules():
        buffers = dict(module.named_buffers(recurse=False))
        for name, buffer in buffers.items():
            setattr(module, name, torch.zeros_like(buffer, device="cpu"))
        if buffers:
            model._init_weights(module)


def _is_plain_swiglu(experts: Any) -> bool:
    probe = torch.linspace(-4, 4, 9)
    return (
        {name for name, _ in experts.named_parameters()} == {"gate_up_proj", "down_proj"}
        and getattr(type(experts), "_apply_gate", None) is _default_apply_gate
        and experts.is_concatenated
        and not (experts.is_transposed or experts.has_post_expert_norm)
        and torch.allclose(experts.act_fn(probe), torch.nn.functional.silu(probe))
    )


def _serve_experts(model: Any, store: Model) -> None:
    for name, module in list(model.named_modules()):
        if (found := re.search(r"\.(\d+)\..*\bexperts$", name)) is None:
            continue
        if not _is_plain_swiglu(module):
            raise Error(
                f"{type(module).__name__} does not compute down(silu(gate x) * up x), as "
                "Tierline's experts do; lease them for your own kernels"
            )
        served = ServedExperts(store, int(found[1]))
        if not served.names:
            raise Error(f"the file has no experts for {name}")
        model.set_submodule(name, served)


def _serve_tensors(model: Any, source: Checkpoint | Qwen4ExpGguf) -> None:
    for name, like in model.state_dict(keep_vars=True).items():
        found = source.find(name, like)
        if found is None:
            raise Error(f"the file has no tensor that can be used as it is for {name}")
        owner, _, attribute = name.rpartition(".")
        module = model.get_submodule(owner)
        if isinstance(found, ServedMatrix):
            delattr(module, attribute)
        elif isinstance(like, torch.nn.Parameter):
            found = torch.nn.Parameter(found, requires_grad=False)
        setattr(module, attribute, found)
