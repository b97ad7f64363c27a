import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("TIERLINE_BUILD", ROOT / "build"))
DATA = Path(os.environ.get("TIERLINE_TEST_DATA", ROOT.parent / "shared/data"))
# These tests expect the same of every machine.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
# A host that aborts would wait for a debugger.
os.environ["GGML_NO_BACKTRACE"] = "1"
# Threads that spin are slow beside other work.
os.environ["OMP_WAIT_POLICY"] = "passive"
SMALL = ("--layers", 2, "--experts", 48, "--vocab", 1000, "--table-rows", 5000)


def run(*args, status=0, program="tierline"):
    done = subprocess.run([BUILD / program, *map(str, args)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def report(*args, **options):
    return json.loads(run(*args, "--json", **options).stdout)


@pytest.fixture(autouse=True)
def no_remembered_profile(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def servable(tmp_path_factory):
    """llama.cpp needs an attention layer, and the fourth is the first."""
    path = tmp_path_factory.mktemp("models") / "mach2.gguf"
    run(
        "synth",
        "mach2",
        "--layers",
        4,
        "--experts",
        16,
        "--top-k",
        2,
        "--vocab",
        300,
        *SMALL[6:],
        "-o",
        path,
    )
    return path


@pytest.fixture(scope="session")
def mach2(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "mach2.gguf"
    run("synth", "mach2", *SMALL, "-o", path)
    return path
