#!/usr/bin/env python3
"""Sets what `plan` predicts beside what `replay` then measures, on models with random weights."""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

BUILDS = {"mach2": 12, "gyro-s": 8, "gyro-m": 6}


def report(command: Path, *arguments: object) -> Any:
    return json.loads(subprocess.check_output([command, *map(str, arguments), "--json"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path, help="the tierline command")
    parser.add_argument("--folder", default=".", help="where the models go, up to 9 GB at a time")
    parser.add_argument("--budgets", default="900M,2G,4G,12G")
    parser.add_argument("--tokens", type=int, default=240)
    parser.add_argument("--prompt", type=int, default=256)
    given = parser.parse_args()
    errors: dict[str, list[float]] = {"decode": [], "prefill": []}
    print("model   RAM  threads  decode, planned and real   prefill, likewise    memory above real")
    for build, layers in BUILDS.items():
        with tempfile.TemporaryDirectory(dir=given.folder) as folder:
            model = Path(folder) / "model.gguf"
            report(given.command, "synth", build, "--layers", layers, "-o", model)
            for ram in given.budgets.split(","):
                # A shared machine's rates drift within minutes.
                report(given.command, "bench", model, "--vram", 0)
                for threads in (1, 2):
                    line = [model, "--ram", ram, "--vram", 0, "--threads", threads]
                    line += ["--prompt", given.prompt]
                    plan = report(given.command, "plan", *line, "--ctx", 0)
                    real = report(given.command, "replay", *line, "--tokens", given.tokens)
                    row = f"{build:7} {ram:5} {threads:5}"
                    for phase, so_far in errors.items():
                        planned = plan["predicted"][f"{phase}_tok_s"]
                        measured = real[f"{phase}_tok_s"]
                        so_far.append(abs(planned / measured - 1))
                        row += f" {planned:9.1f} {measured:6.1f} {planned / measured - 1:+6.0%}"
                    above = plan["tiers"]["ram"]["bytes"] / real["peak_rss_bytes"] - 1
                    print(f"{row} {above:+14.1%}", flush=True)
    for phase, each in errors.items():
        print(f"{phase}: median error {statistics.median(each):.1%}, worst {max(each):.1%}")


if __name__ == "__main__":
    main()
