"""The plug-in around a host's GPU backend, both on the stand-in for CUDA. No GPU is involved."""

import re
import shlex
import subprocess

import numpy as np
import pytest

from conftest import BUILD, run
from servers import served, stats, stock_host
from small_gguf import write_moe

PLUGIN = BUILD / "libplugin_on_stand_in.so"
VERBOSE = ("-lv", 4)


@pytest.fixture
def host(tmp_path):
    sanitizer = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    script = tmp_path / "host"
    words = ("env", f"LD_PRELOAD={sanitizer} {PLUGIN}", str(BUILD / "llama-server"))
    script.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    script.chmod(0o755)
    return script


def on_gpu(model, host, *options, host_options=()):
    line = ("--host-program", host, "--plugin", PLUGIN, *options)
    return served(model, *line, host=(*VERBOSE, *host_options), program="tierline_on_stand_in")


def least_vram(model, host, *options):
    line = (
        "serve",
        model,
        "--always",
        "--ctx",
        512,
        "--host-program",
        host,
        "--vram",
        "1M",
        *options,
    )
    refusal = run(*line, "--", "-ub", 256, program="tierline_on_stand_in", status=1).stderr
    return int(re.search(r"(\d+) MiB", refusal.split("smallest")[1])[1])


def splits(server):
    return max(map(int, re.findall(r"splits = (\d+)", server.log())))


@pytest.mark.parametrize("architecture", ["qwen3moe", "gpt-oss"])
def test_stock_experts_run_from_slots_with_the_hosts_bits_and_splits(architecture, host, tmp_path):
    model, counters = write_moe(tmp_path / "model.gguf", architecture), tmp_path / "stats.json"
    lengths = (40, 41, 42, 45)
    with stock_host(model, "-ngl", 999, *VERBOSE, program=host) as alone:
        expected, expected_splits = alone.logits(lengths), splits(alone)
    least = least_vram(model, host, "--host-vram", "1M")
    for vram, evicts in ((least + 2, True), (least + 100, False)):
        options = ("--vram", f"{vram}M", "--host-vram", "1M", "--pin", "expert=nvme")
        with on_gpu(model, host, *options, "--stats", counters) as server:
            np.testing.assert_array_equal(server.logits(lengths), expected)
            assert splits(server) <= expected_splits <= 2
            experts = stats(counters)["expert"]
        assert min(experts["vram_hits"], experts["uploads"]) > 0
        assert (experts["vram_evictions"] > 0) == evicts


def test_mach2_keeps_its_activations_on_the_gpu(servable, host, tmp_path):
    model, counters = servable, tmp_path / "stats.json"
    with served(model, "--activations", "exact") as server:
        expected = server.logits((2,))
    with on_gpu(
        model, host, "--vram", "1G", "--activations", "exact", "--stats", counters
    ) as server:
        np.testing.assert_allclose(server.logits((2,)), expected, atol=0.05)
        assert splits(server) <= 2
        classes = stats(counters)
    assert min(classes[name]["vram_bytes"] for name in ("expert", "spine", "head")) > 0


def test_a_host_without_cuda_is_named(servable):
    refusal = run("serve", servable, "--vram", "1G", program="tierline_on_stand_in", status=1)
    assert "has no device CUDA0" in refusal.stderr
