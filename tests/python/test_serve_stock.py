"""Stock models give the stock host's own bits."""

import subprocess

import numpy as np
import pytest

from servers import least_ram, served, stats, stock_host
from small_gguf import write_moe, write_qwen4exp

LENGTHS = (150, 151, 152, 155, 200)


MODELS = {
    "qwen3moe, in shards": lambda path: write_moe(path, "qwen3moe", shards=True),
    "qwen3moe, with a tied head": lambda path: write_moe(path, "qwen3moe", tied=True),
    "gpt-oss": lambda path: write_moe(path, "gpt-oss"),
    "qwen4exp, with gate and up fused": lambda path: write_qwen4exp(path, fused=True),
}


def cached_bytes(model):
    return int(subprocess.check_output(["fincore", "--bytes", "--noheadings", "-o", "RES", model]))


@pytest.mark.parametrize("name", MODELS)
def test_logits_equal_the_stock_hosts_at_any_budget(name, tmp_path):
    model, counters = MODELS[name](tmp_path / "model.gguf"), tmp_path / "stats.json"
    with stock_host(model) as host:
        expected = host.logits(LENGTHS)
    assert expected.std() > 0.1
    least = least_ram(model)
    for ram, misses in ((least, True), (least * 9 // 8, None), (8 << 30, False)):
        with served(model, "--ram", ram, "--stats", counters) as server:
            np.testing.assert_array_equal(server.logits(LENGTHS), expected)
            assert server.peak_bytes() <= ram
            if misses is not None:
                assert (stats(counters)["expert"]["misses"] > 0) == misses


def test_the_model_stays_out_of_the_page_cache(tmp_path):
    model = write_qwen4exp(tmp_path / "model.gguf")
    with served(model, "--ram", least_ram(model)) as server:
        server.logits((40, 41))
    # The host reads the header, and the kernel reads a little on.
    assert cached_bytes(model) < model.stat().st_size / 20


def test_a_table_can_come_from_a_second_file(tmp_path):
    model = write_qwen4exp(tmp_path / "model.gguf")
    with stock_host(model) as host:
        expected = host.logits((20, 21))
    with served(model, "--table", model, "--pin", "expert=nvme") as server:
        np.testing.assert_array_equal(server.logits((20, 21)), expected)
