#!/usr/bin/env python3
"""Times one model on llama-server by itself and through `tierline serve`, from cold starts."""

import argparse
import contextlib
import json
import os
import random
import re
import shlex
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def forget_pages(model: Path) -> None:
    with model.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def complete(url: str, prompt: list[int], tokens: int) -> Any:
    # Random weights would repeat themselves, which flatters a cache.
    ask = {"prompt": prompt, "n_predict": tokens, "ignore_eos": True, "temperature": 5, "seed": 1}
    ask |= {"top_k": 1000, "min_p": 0, "logit_bias": [[byte, False] for byte in range(128, 256)]}
    with OPENER.open(f"{url}/completion", json.dumps(ask).encode()) as answer:
        return json.load(answer)["timings"]


def expert_counts(stats: Path) -> tuple[int, int]:
    if not stats.exists():
        return 0, 0
    time.sleep(1)
    experts = json.loads(stats.read_text())["classes"]["expert"]
    return experts["misses"] + experts["guesses_used"], experts["hits"] + experts["misses"]


def measure(command: list[str], stats: Path, given: argparse.Namespace) -> str:
    url = f"http://127.0.0.1:{given.port}"
    words = random.Random(1)
    forget_pages(given.model)
    start = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError), OPENER.open(f"{url}/health"):
                    break
                time.sleep(0.1)
            else:
                return "did not start; run it by hand to see why"
            row = f"start {time.monotonic() - start:.0f} s, prefill"
            for _ in range(2):
                prompt = [words.randrange(256, given.vocab) for _ in range(given.prompt)]
                row += f" {complete(url, prompt, 1)['prompt_per_second']:.1f}"
            complete(url, [300], given.tokens // 2)
            before = expert_counts(stats)
            row += (
                f", decode {complete(url, [301], given.tokens)['predicted_per_second']:.2f} tok/s"
            )
            read, used = (
                now - then for now, then in zip(expert_counts(stats), before, strict=True)
            )
            peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
            missed = f", {read / used:.1%} of experts read" if used > 0 else ""
            return f"{row}{missed}, peak {int(peak[0]) / 2**20:.2f} GiB"
        finally:
            server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder of tierline and llama-server")
    parser.add_argument("model", type=Path)
    parser.add_argument(
        "--serve", action="append", default=[], help="options of one run through serve"
    )
    parser.add_argument(
        "--alone", action="append", default=[], help="options of one run of the host"
    )
    parser.add_argument("--prompt", type=int, default=256, help="tokens of each of two prompts")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--vocab", type=int, default=240_000)
    parser.add_argument("--port", type=int, default=8089)
    given = parser.parse_args()
    for way, runs in (("serve", given.serve), ("alone", given.alone)):
        for options in runs:
            with tempfile.TemporaryDirectory() as folder:
                stats = Path(folder) / "stats.json"
                command = {
                    "serve": [given.build / "tierline", "serve", given.model, "--stats", stats],
                    "alone": [
                        given.build / "llama-server",
                        "-m",
                        given.model,
                        "-c",
                        8192,
                        "--no-warmup",
                    ],
                }[way]
                line = [*map(str, command), "--port", str(given.port), *shlex.split(options)]
                print(f"{way} {options}: {measure(line, stats, given)}", flush=True)


if __name__ == "__main__":
    main()
