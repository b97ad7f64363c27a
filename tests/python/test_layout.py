"""The folders keep to docs/architecture.md."""

import re
import subprocess

from conftest import ROOT

# From the top down.
FOLDERS = ["tests", "tools", "runtime", "placement", "policies", "io", "kernels"]


def includes(folder):
    patterns = [f"{folder}/*.{suffix}" for suffix in ("h", "hpp", "inc", "c", "cc", "cu")]
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", *patterns]
    files = subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()
    assert files
    for file in files:
        for name in re.findall(r'^\s*#\s*include\s*["<](.+)[">]', (ROOT / file).read_text(), re.M):
            yield file, name


def test_includes_point_down():
    for depth, folder in enumerate(FOLDERS):
        above = {*FOLDERS[:depth], ".."}
        if "runtime" in above:
            above.add("tierline")
        assert [pair for pair in includes(folder) if pair[1].split("/")[0] in above] == []


def test_policies_and_kernels_have_no_files_threads_or_clocks():
    banned = re.compile(
        r"thread|mutex|chrono|fstream|filesystem|unistd\.h|absl/(synchronization|time)/.*"
        r"|io/(?!reserve\.h).*"
    )
    for folder in ("policies", "kernels"):
        assert [pair for pair in includes(folder) if banned.fullmatch(pair[1])] == []
