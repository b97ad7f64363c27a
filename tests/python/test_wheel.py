"""The wheel, installed into an environment that has neither PyTorch nor the checkout."""

import os
import subprocess
import sys

import pytest

from conftest import BUILD, ROOT

USE = """
import numpy as np, tierline
from importlib.resources import files
assert files("tierline").joinpath("py.typed").is_file()
assert tierline.pack_matrix(np.eye(128), "TQP7").matmul(np.ones(128)).mean().round() == 1
assert all(sys.prefix in line for line in open("/proc/self/maps") if "libtierline" in line)
try:
    tierline.from_pretrained("model")
except ModuleNotFoundError as error:
    print(*error.__notes__)
"""


@pytest.fixture
def lent_build():
    """The tests' own build folder, so that nothing is compiled twice. It gets its settings back."""
    settings = (BUILD / "CMakeCache.txt").read_bytes()
    yield BUILD
    (BUILD / "CMakeCache.txt").write_bytes(settings)
    subprocess.run(["cmake", BUILD], check=True, capture_output=True)


def test_the_wheel_gives_the_module_and_the_command(lent_build, tmp_path):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}

    def call(*words):
        done = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    pip = (sys.executable, "-m", "pip")
    call(
        *pip,
        "wheel",
        "--no-deps",
        "--no-build-isolation",
        f"--config-settings=build-dir={lent_build}",
        ROOT,
    )
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    call(*pip, "--python", "env/bin/python", "install", *tmp_path.glob("tierline-*.whl"))
    assert "tierline[torch]" in call("env/bin/python", "-c", "import sys" + USE)
    assert "decode" in call("env/bin/tierline", "plan", "mach2", "--gpu", "rtx4070", "--ram", "32G")
