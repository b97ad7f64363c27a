#!/usr/bin/env python3
"""Tests and times Tierline on a GPU, and prints one table. `make gpu-kit` puts this beside all
that it needs but Python, the NVIDIA driver and compute-sanitizer."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

KIT = Path(__file__).resolve().parent
ENVIRONMENT = os.environ | {"LD_LIBRARY_PATH": f"{KIT}/lib:{os.getenv('LD_LIBRARY_PATH', '')}"}
ENVIRONMENT["TIERLINE_TEST_DATA"] = str(KIT / "data")
SECONDS = 470

Row = tuple[str, str, str]  # What was found, the target, and the verdict.


class Check:
    def __init__(self, folder: Path, seconds: float) -> None:
        self.folder = folder
        self.deadline = time.monotonic() + seconds
        self.rows = [("check", "found", "target", "")]

    def run(self, *command: object) -> str:
        return subprocess.run(
            [str(word) for word in command],
            cwd=self.folder,
            env=ENVIRONMENT,
            timeout=max(self.deadline - time.monotonic(), 0.01),
            capture_output=True,
            text=True,
            check=True,
        ).stdout

    def report(self, *arguments: object) -> Any:
        return json.loads(self.run(KIT / "tierline", *arguments, "--json"))

    def add(self, name: str, measure: Callable[..., Row], *arguments: object) -> None:
        print(name, file=sys.stderr, flush=True)
        try:
            self.rows.append((name, *measure(*arguments)))
        except subprocess.TimeoutExpired:
            self.rows.append((name, "out of time", "", "FAILED"))
        except subprocess.CalledProcessError as error:
            print(error.stdout[-3000:], error.stderr[-3000:], file=sys.stderr)
            self.rows.append((name, f"exit status {error.returncode}", "", "FAILED"))

    def tests(self, pattern: str, tool: str = "") -> Row:
        sanitizer = shutil.which(
            "compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin"
        )
        if tool and not sanitizer:
            return "compute-sanitizer is not installed", "", "skipped"
        under = [sanitizer, "--tool", tool, "--error-exitcode", 1] if tool else []
        output = self.run(*under, KIT / "gpu_tests", f"--gtest_filter={pattern}")
        passed = output.count("[       OK ]")
        ran = output.count("[ RUN      ]")
        return f"{passed} of {ran} passed", "all", "ok" if 0 < passed == ran else "skipped"

    def kernel(self, name: str, weights_target: float | None) -> Row:
        gpu = self.report("bench", "--only", name, "--tokens", 1, "--vram", "1T")["gpu"]
        slowest = min(
            gpu["kernels"], key=lambda kernel: ("table" in kernel["name"], kernel["gb_s"])
        )
        if weights_target:
            rate = slowest["gmac_s"]["1"]
            return f"{rate:.0f} Gweights/s", f"{weights_target}", verdict(rate >= weights_target)
        share = slowest["gb_s"] / gpu["copy_gb_s"]
        return f"{share:.0%} of {gpu['copy_gb_s']:.0f} GB/s", "60%", verdict(share >= 0.6)

    def synth(self, layers: int, experts: int, vocabulary: int) -> Row:
        self.run(
            *(KIT / "tierline", "synth", "mach2", "-o", "model.gguf"),
            *("--layers", layers, "--experts", experts, "--vocab", vocabulary),
        )
        return f"{(self.folder / 'model.gguf').stat().st_size / 1e9:.1f} GB", "", "ok"

    def token(self, vram: str, ram: str, tokens: int, target_ms: float | None) -> Row:
        run = self.report("replay", "model.gguf", "--vram", vram, "--ram", ram, "--tokens", tokens)
        if target_ms is None:
            drive = self.report("bench", "model.gguf", "--only", "no kernel")["cold_reads"]["gb_s"]
            target_ms = 1.3e-6 * max(
                run["decode_read_bytes_per_token"] / drive,
                run["decode_upload_bytes_per_token"] / run["gpu"]["upload_gb_s"],
            )
        ms = 1000 / run["decode_tok_s"]
        misses = f"{run['vram_miss_rate']:.1%} missed VRAM, {run['miss_rate']:.1%} RAM"
        return f"{ms:.2f} ms; {misses}", f"{target_ms:.1f} ms", verdict(ms <= target_ms)


def verdict(met: bool) -> str:
    return "ok" if met else "missed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", default=".", help="a local drive with 30 GB free")
    parser.add_argument("--seconds", type=float, default=SECONDS)
    parser.add_argument("--layers", type=int, default=48)
    parser.add_argument("--experts", type=int, default=512)
    parser.add_argument("--vocab", type=int, default=248320)
    parser.add_argument("--tokens", type=int, default=600)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=Path(options.folder).resolve()) as folder:
        check = Check(Path(folder), options.seconds)
        gpu = check.report("doctor")["gpu"]
        print(gpu["detail"], flush=True)
        if not gpu["fast"]:
            return 1
        check.add("conformance", check.tests, "GpuConformance*")
        check.add("kernels", check.tests, "GpuKernels*")
        check.add("tiering", check.tests, "GpuTier*")
        check.add("memcheck", check.tests, "GpuConformance*:*ExpertsMatch*:*Rotate*", "memcheck")
        check.add("racecheck", check.tests, "*Gyro*:*ExpertsMatch*:*Rotate*", "racecheck")
        check.add("Gyro experts", check.kernel, "TQK6", 4800)
        check.add("Mach-2 experts", check.kernel, "mach2-experts", 6000)
        check.add("Mach-2 spine", check.kernel, "mach2-spine", None)
        check.add("Mach-2 head", check.kernel, "mach2-head", None)
        check.add("random Mach-2", check.synth, options.layers, options.experts, options.vocab)
        check.add("a token, all in VRAM", check.token, "40G", "8G", options.tokens, 4)
        check.add("12G of VRAM, then RAM", check.token, "12G", "32G", options.tokens, 7)
        check.add("8G, 8G, then the drive", check.token, "8G", "8G", options.tokens, None)

    print("The targets are an H100's. Tokens are weight work, on generated routing.")
    widths = [max(map(len, column)) for column in zip(*check.rows, strict=True)]
    for row in check.rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    return int(any(row[-1] == "FAILED" for row in check.rows))


if __name__ == "__main__":
    sys.exit(main())
