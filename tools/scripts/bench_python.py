"""Times the Python package beside its peers, each pair in one run.

    python bench_python.py calls FOLDER
    python bench_python.py q4g128 FOLDER EleutherAI/pythia-14m
    python bench_python.py offload FOLDER ibm-granite/granite-3.1-1b-a400m-instruct --ram 1G

FOLDER is for scratch files, on the drive to be timed.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file

import tierline
from tierline.hf.files import locate


def median_microseconds(calls: list[Callable[[], object]], rounds: int) -> list[float]:
    """The calls take turns, and the first sixth of the rounds is a warm-up."""
    times: list[list[int]] = [[] for _ in calls]
    for _ in range(rounds + rounds // 6):
        for call, own in zip(calls, times, strict=True):
            start = time.perf_counter_ns()
            call()
            own.append(time.perf_counter_ns() - start)
    return [statistics.median(own[-rounds:]) / 1e3 for own in times]


def time_calls(folder: Path, _args: argparse.Namespace) -> None:
    """The matrices are so small that nearly all of a call is overhead."""
    sizes = {
        "hidden_size": 16,
        "moe_intermediate_size": 16,
        "num_hidden_layers": 1,
        "vocab_size": 16,
    }
    config = transformers.AutoConfig.for_model("qwen3_moe", **sizes, num_attention_heads=4)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    model = tierline.from_pretrained(folder)
    store, experts = model.tierline, model.model.layers[0].mlp.experts
    x, ids, weights = torch.ones(1, 16), torch.arange(8)[None], torch.ones(1, 8)
    array = x.numpy()
    calls: dict[str, Callable[[], object]] = {
        "Model.matmul, NumPy": lambda: store.matmul("lm_head.weight", array),
        "Model.matmul, DLPack": lambda: store.matmul("lm_head.weight", x),
        "Model.experts, DLPack": lambda: store.experts(0, x, ids, weights),
        "Model.rows, DLPack": lambda: store.rows("lm_head.weight", ids),
        "served Linear": lambda: model.lm_head(x),
        "served experts, with the hint": lambda: experts(x, ids, weights),
        "served Embedding": lambda: model.model.embed_tokens(ids),
    }
    for name, micros in zip(calls, median_microseconds(list(calls.values()), 3000), strict=True):
        print(f"{name:32}{micros:6.1f} us")


def numpy_unpack(codes: NDArray[np.uint8], scales: NDArray[np.float32]) -> NDArray[np.float32]:
    values = np.empty(2 * codes.size, np.float32)
    values[0::2], values[1::2] = codes & 15, codes >> 4
    groups = values.reshape(-1, 128)
    groups -= 7
    groups *= scales
    return values


def time_q4g128(folder: Path, args: argparse.Namespace) -> None:
    tensors = load_file(locate(args.model) / "model.safetensors")
    matrices = {
        k: v.half()
        for k, v in tensors.items()
        if ".layers." in k and v.ndim == 2 and k.endswith("weight")
    }
    save_file(matrices, folder / "source.safetensors")
    done = tierline.pack(folder / "source.safetensors", folder / "packed.gguf", "Q4G128")
    store = tierline.Model(folder / "packed.gguf")

    def compare(name: str, halves: NDArray[np.float16]) -> list[float]:
        groups = halves.astype(np.float32).reshape(-1, 128)
        scales = np.abs(groups).max(axis=1, keepdims=True) / np.float32(7)
        nibbles = (np.round(groups / scales) + 7).astype(np.uint8).ravel()
        codes, rows = nibbles[0::2] | nibbles[1::2] << 4, np.arange(len(halves))
        if not np.array_equal(store.rows(name, rows).ravel(), numpy_unpack(codes, scales)):
            raise SystemExit(f"{name} does not unpack exactly")
        return median_microseconds(
            [
                lambda: store.rows(name, rows),
                lambda: numpy_unpack(codes, scales),
                lambda: halves.astype(np.float32),
            ],
            60,
        )

    ours, unpack, widen = map(
        statistics.geometric_mean,
        zip(*(compare(k, v.numpy()) for k, v in matrices.items()), strict=True),
    )
    print(
        f"{len(matrices)} matrices in {done['classes']['spine']['bytes']} bytes; all unpack exactly"
    )
    print(f"Tierline {ours:.1f} us; NumPy {unpack:.1f} us, or {widen:.1f} us to widen F16")


def drop_from_page_cache(*folders: Path) -> None:
    for path in (path for folder in folders for path in folder.iterdir() if path.is_file()):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def decode_rate(
    model: Any, prompt: torch.Tensor, tokens: int, between: Callable[[], None]
) -> float:
    seconds = []
    with torch.inference_mode():
        output = model(prompt, use_cache=True)
        for _ in range(tokens):
            between()
            start = time.perf_counter()
            output = model(output.logits[:, -1:].argmax(-1), cache=output.cache, use_cache=True)
            seconds.append(time.perf_counter() - start)
    return 1 / statistics.mean(seconds[tokens // 3 :])


def time_offload(folder: Path, args: argparse.Namespace) -> None:
    source = locate(args.model)
    prompt = transformers.AutoTokenizer.from_pretrained(args.model)(
        "The three laws of motion are", return_tensors="pt"
    ).input_ids
    served = tierline.from_pretrained(source, ram=args.ram)
    with served.tierline as store:
        ours = decode_rate(served, prompt, 192, lambda: None)
        counts = store.counts()["expert"]
    missed = counts.misses / (counts.hits + counts.misses)
    print(f"Tierline: {ours:.2f} tok/s; {missed:.1%} of experts missed")
    plain = transformers.AutoModelForCausalLM.from_pretrained(
        source, device_map="auto", max_memory={"cpu": store.info.ram_budget}, offload_folder=folder
    )
    os.sync()
    # Accelerate reads through the page cache, which no budget of its own covers.
    for label, between in (
        ("at equal memory", lambda: drop_from_page_cache(source, folder)),
        ("with the whole model in the page cache", lambda: None),
    ):
        rate = decode_rate(plain, prompt, 24, between)
        print(f"Accelerate, {label}: {rate:.2f} tok/s; Tierline is {ours / rate:.1f} times as fast")


def main() -> None:
    cases = {"calls": time_calls, "q4g128": time_q4g128, "offload": time_offload}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", choices=cases)
    parser.add_argument("folder")
    parser.add_argument("model", nargs="?")
    parser.add_argument("--ram", default="1G")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        cases[args.case](Path(folder), args)


if __name__ == "__main__":
    main()
