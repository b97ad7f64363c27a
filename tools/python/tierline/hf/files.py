"""From what a user names to a model's files and its configuration."""

import json
import os
import re
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub import snapshot_download

from tierline._native import Error
from tierline.hf import qwen4exp_gguf
from tierline.model import Model


def locate(
    name_or_path: str | os.PathLike[str], gguf_file: str | None = None, revision: str | None = None
) -> Path:
    """Downloads a model of the Hugging Face Hub, unless it is in the cache."""
    path = Path(name_or_path).expanduser()
    if not path.exists():
        if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", str(name_or_path)) or path.suffix == ".gguf":
            raise FileNotFoundError(f"{path} does not exist")
        wanted = ["*.json", "model*.safetensors"]
        if gguf_file is not None:
            wanted = [re.sub(r"-\d{5}(-of-\d{5}\.gguf)$", r"-*\1", gguf_file)]
        path = Path(snapshot_download(str(name_or_path), revision=revision, allow_patterns=wanted))
    return path / gguf_file if gguf_file else path


def has_own_names(store: Model) -> bool:
    """Whether the tensors have llama.cpp's names, and not a checkpoint's."""
    return any(name.startswith("blk.") for name in store.weights)


def configs_of(path: Path, store: Model) -> tuple[Any, Any]:
    """The model's configuration, and that for generating."""
    if has_own_names(store):
        if store.info.architecture != "qwen4exp":
            raise Error(
                f"of llama.cpp's architectures only qwen4exp can go to transformers, not "
                f"{store.info.architecture!r}; use its safetensors checkpoint, or `tierline serve`"
            )
        config = qwen4exp_gguf.config_of(store)
        return config, transformers.GenerationConfig.from_model_config(config)

    def read(name: str) -> Any:
        if (packed := store.metadata(f"tierline.{name}")) is not None:
            return json.loads(packed.encode())
        beside = (path if path.is_dir() else path.parent) / f"{name}.json"
        return json.loads(beside.read_bytes()) if beside.exists() else None

    fields = read("config")
    if fields is None or "model_type" not in fields:
        raise Error(f"{path} has no config.json that names a model_type")
    config = transformers.AutoConfig.for_model(**fields)
    if (generation := read("generation_config")) is not None:
        return config, transformers.GenerationConfig.from_dict(generation)
    return config, transformers.GenerationConfig.from_model_config(config)


def peek_configs(path: Path, table: str | None = None) -> tuple[Any, Any]:
    """Likewise, from a model that is opened for little more than its headers."""
    on_drive = dict.fromkeys(("embedding", "table", "small"), "nvme")
    with Model(path, table=table, classes=",".join(on_drive), pin=on_drive) as store:
        return configs_of(path, store)
