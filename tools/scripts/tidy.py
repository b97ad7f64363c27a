"""Runs clang-tidy on sources. Usage: tidy.py BUILD_FOLDER SOURCE...

Parsing headers takes most of its time. So files that the build compiles as one are checked as one,
and only if that finds something are they checked one by one.
"""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CONFIG = Path(__file__).parents[2] / ".clang-tidy"
# Clang does not know GCC's scheduling options.
ONLY_GCC = re.compile(r" -f(no-)?(schedule-insns|sched-pressure|tree-reassoc)")


def joined(sources: list[Path]) -> str:
    """Pasted and not included, because some checks look at the main file alone."""
    earlier: set[str] = set()
    lines: list[str] = []
    for source in sources:
        own = source.read_text().splitlines(keepends=True)
        lines += (line for line in own if line not in earlier)
        earlier.update(line for line in own if line.startswith("#include"))
    return "".join(lines)


def prepare(build: Path, folder: Path, wanted: set[Path]) -> dict[Path, list[Path]]:
    """Writes the linter's compile commands. Returns the files to check, each with its parts."""
    commands = []
    batches: dict[Path, list[Path]] = {}
    alone = set()
    for number, entry in enumerate(json.loads((build / "compile_commands.json").read_text())):
        # Clang reads the GPU's kernels as the stand-in for CUDA does.
        if "nvcc" in entry["command"]:
            continue
        files = [Path(entry["file"])]
        if files[0].parent.name == "Unity":
            files = [Path(name) for name in re.findall(r'#include "(.+)"', files[0].read_text())]
        files = [file for file in files if file in wanted]
        if len(files) > 1:
            batch = folder / f"batch_{number}{files[0].suffix}"
            batch.write_text(joined(files))
            batches[batch] = files
            files = [*files, batch]
        else:
            alone.update(files)
        command = ONLY_GCC.sub("", entry["command"])
        for file in map(str, files):
            commands.append(entry | {"file": file, "command": command.replace(entry["file"], file)})
    (folder / "compile_commands.json").write_text(json.dumps(commands))
    alone |= wanted.difference(*batches.values())
    return batches | {file: [] for file in sorted(alone)}


def findings(folder: Path, file: Path, parts: list[Path]) -> str:
    options = [f"--config-file={CONFIG}", f"--extra-arg=-isystem{folder}", "-p", str(folder)]
    done = subprocess.run(["clang-tidy", "--quiet", *options, file], capture_output=True, text=True)
    if done.returncode == 0:
        return ""
    if parts:
        print(f"Checking the parts of {file} one by one.", flush=True)
        return "".join(findings(folder, part, []) for part in parts)
    return f"{file}:\n{done.stdout or done.stderr}"


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    folder = build / "lint"
    folder.mkdir(exist_ok=True)
    # The sanitizers' headers come with GCC.
    headers = subprocess.check_output(["g++", "-print-file-name=include/sanitizer"], text=True)
    (folder / "sanitizer").unlink(missing_ok=True)
    (folder / "sanitizer").symlink_to(headers.strip())
    files = prepare(build, folder, {Path(name).resolve() for name in sys.argv[2:]})
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        found = "".join(pool.map(lambda file: findings(folder, file, files[file]), files))
    print(found, end="")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
