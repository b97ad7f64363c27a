"""The command's GPU paths, on the stand-in for CUDA."""

import pytest

from conftest import report, run

STAND_IN = {"program": "tierline_on_stand_in"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "one-layer.gguf"
    size = ("--layers", 1, "--experts", 24, "--top-k", 3, "--vocab", 512, "--table-rows", 5000)
    run("synth", "mach2", *size, "-o", path)
    return path


def test_a_reproducible_replay_has_one_digest_at_any_budgets(model):
    workload = ("replay", model, "--prompt", 2, "--tokens", 3, "--reproducible")
    resident = report(*workload, "--ram", "2G", **STAND_IN)
    assert resident["gpu"]["cache_bytes"] == 0
    assert resident["read_bytes"] == 0
    refusal = run(*workload, "--vram", "1M", status=1, **STAND_IN).stderr
    least = refusal.split()[-2]
    tight = run(*workload, "--vram", f"{least}M+30M", "--pin", "table=nvme", **STAND_IN).stdout
    assert resident["digest"] in tight
    assert "missed its" in tight


def test_without_a_gpu_only_an_explicit_budget_fails(model):
    assert "gpu" not in report("replay", model, "--tokens", 1)
    assert "cannot use VRAM: " in run("replay", model, "--vram", "12G", status=1).stderr
    assert "12G+8G" in run("replay", model, "--vram", "12G,8G", status=2).stderr
    assert not report("doctor")["gpu"]["fast"]


def test_bench_and_doctor_have_rows_for_the_gpu():
    bench = report("bench", "--only", "TQ2_T", "--tokens", 1, **STAND_IN)
    assert bench["gpu"]["kernels"][0]["gmac_s"]["1"] > 0
    findings = report("doctor", **STAND_IN)
    assert all(findings[topic]["fast"] for topic in ("gpu", "gpu1", "gpu_handoff", "gpu_pinning"))
