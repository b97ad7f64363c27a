import re
import signal
import subprocess
import time
from pathlib import Path

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

from conftest import BUILD, DATA, SMALL, report, run


def test_inspect_counts_the_bytes_that_another_reader_sees(mach2):
    ledger = report("inspect", mach2)
    tensors = gguf.GGUFReader(mach2).tensors
    assert ledger["tensors"] == len(tensors)
    assert ledger["total"]["bytes"] == sum(tensor.n_bytes for tensor in tensors)
    assert ledger["classes"]["table"]["bytes"] == 5000 * 320
    assert ledger["classes"]["table"]["bytes_per_token"] == 16 * 320
    assert "random weights" in run("inspect", mach2).stdout


@pytest.mark.parametrize("build", ["mach2", "gyro-s", "gyro-m"])
def test_the_smallest_budget_holds_and_gives_the_resident_digest(build, tmp_path):
    model = tmp_path / "model.gguf"
    run("synth", build, *SMALL, "-o", model)
    workload = (model, "--prompt", 9, "--tokens", 4)
    refusal = run("replay", *workload, "--ram", "1M", status=1).stderr
    least = int(re.search(r"smallest that can is (\d+) MiB", refusal)[1])
    run("replay", *workload, "--ram", f"{least - 1}M", status=1)

    resident = report("replay", *workload, "--ram", "2G", "--threads", 1)
    assert resident["read_bytes"] == 0
    for mib in (least, least + 100):
        tight = report("replay", *workload, "--ram", f"{mib} MiB")
        assert tight["digest"] == resident["digest"]
        assert tight["evictions"] > 0
        assert tight["peak_rss_bytes"] <= mib << 20
    assert report("replay", *workload, "--seed", 2)["digest"] != resident["digest"]


def test_a_table_can_come_from_a_second_file(mach2, tmp_path):
    model = tmp_path / "no-table.gguf"
    run("synth", "gyro-s", *SMALL[:-1], 0, "-o", model)
    assert report("inspect", model)["classes"]["table"]["bytes"] == 0
    assert (
        "but the model addresses 320001446"
        in run("inspect", model, "--table", mach2, status=1).stderr
    )
    run("synth", "gyro-s", *SMALL, "-o", model)
    assert (
        report("replay", model, "--tokens", 1, "--table", mach2)["classes"]["table"]["bytes"]
        == 5000 * 320
    )


def test_a_trace_replays_on_a_model_of_its_shape(mach2, tmp_path):
    trace, model = tmp_path / "trace.safetensors", tmp_path / "model.gguf"
    chosen = np.array([[[0, 1]], [[1, 5]], [[5, 0]]], np.uint16)
    save_file({"experts": chosen}, trace, metadata={"n_experts": "24"})
    assert "--like-trace" in run("replay", mach2, "--trace", trace, status=1).stderr
    run("synth", "mach2", "--like-trace", trace, *SMALL[4:], "-o", model)
    result = report("replay", model, "--trace", trace, "--pin", "expert=nvme")
    assert (result["routing"], result["tokens"]) == ("recorded", 3)
    assert result["classes"]["expert"]["hits"] + result["misses"] == 6
    assert "has 3 tokens" in run("replay", model, "--trace", trace, "--tokens", 4, status=1).stderr


def test_a_recorded_trace_gives_the_resident_digest(tmp_path):
    trace, model = DATA / "traces/gpt-oss-20b.safetensors", tmp_path / "model.gguf"
    if not trace.exists():
        pytest.skip(f"{trace} is absent")
    run("synth", "mach2", "--like-trace", trace, *SMALL[4:], "-o", model)
    tight, resident = (
        report("replay", model, "--trace", trace, "--tokens", 6, "--ram", ram)
        for ram in ("1G", "4G")
    )
    assert tight["digest"] == resident["digest"]
    assert tight["misses"] > resident["misses"] == 0


def test_synth_is_seeded_and_never_replaces_a_real_file(mach2, tmp_path):
    again = tmp_path / "again.gguf"
    run("synth", "mach2", *SMALL, "--seed", 2, "-o", again)
    assert again.read_bytes() != mach2.read_bytes()
    run("synth", "mach2", *SMALL, "-o", again)
    assert again.read_bytes() == mach2.read_bytes()
    again.write_text("a long download")
    assert "not a synthetic model" in run("synth", "mach2", *SMALL, "-o", again, status=1).stderr
    assert again.read_text() == "a long download"


def test_an_interrupted_synth_leaves_nothing(tmp_path):
    with subprocess.Popen(
        [BUILD / "tierline", "synth", "mach2", "--layers", "1", "-o", tmp_path / "m.gguf"]
    ) as process:
        written = Path(f"/proc/{process.pid}/io")
        while int(re.search(r"wchar: (\d+)", written.read_text())[1]) < 1 << 20:
            time.sleep(0.001)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 1
    assert not any(tmp_path.iterdir())


def test_a_truncated_file_is_named(mach2, tmp_path):
    cut = tmp_path / "cut.gguf"
    cut.write_bytes(mach2.read_bytes()[:5_000_000])
    for command in ("inspect", "replay"):
        assert f"{cut} is truncated" in run(command, cut, status=1).stderr


def test_names_from_a_file_cannot_drive_the_terminal(tmp_path):
    name = "\x1b]0;title\x07\u009b"
    save_file({name: np.zeros((2, 2), np.float32)}, tmp_path / "model.safetensors")
    assert run("inspect", tmp_path, "--weights").stdout.replace("\n", "").isprintable()
    assert report("inspect", tmp_path, "--weights")["weights"][0]["name"] == name


@pytest.mark.parametrize(
    "line",
    [
        "",
        "frobnicate",
        "replay",
        "replay m --ram lots",
        "replay m --tokens 0",
        "replay m --tokens -3",
        "replay m --threads 0",
        "replay m --pin everything=ram",
        "synth mach3 -o m",
        "synth mach2 --table-rows 5 -o m",
        "synth mach2 --experts 4 --top-k 5 -o m",
        "plan",
        "plan mach2 --gpu abacus",
        "plan mach2 --ctx many",
        "plan mach2 --kv-type f7",
        "plan mach2 --pin kv=tape",
        "plan mach2 --draft-tokens 2",
        "sim",
        "sim mach2 --pool 0.5",
    ],
)
def test_wrong_usage_exits_with_2(line):
    assert run(*line.split(), status=2).stderr


def test_bench_and_doctor_report(mach2):
    kernels = report("bench", "--only", "mach2-head", "--tokens", "1,02")["kernels"]
    assert [list(kernel["gmac_s"]) for kernel in kernels] == [["1", "2"]]
    assert report("doctor", mach2).keys() >= {"kernels", "reads", "direct_io"}


def test_the_c_example_runs_on_the_shared_library(mach2):
    output = subprocess.check_output([BUILD / "run_experts", mach2, "64M"], text=True)
    assert output.count("bytes of mach2-experts") == 6


def symbols(path, *options):
    lines = subprocess.check_output(["nm", "-C", "--defined-only", *options, path], text=True)
    return [line.split(maxsplit=2)[1:] for line in lines.splitlines()]


def test_only_the_api_is_exported():
    names = [name for _, name in symbols(BUILD / "libtierline.so", "-D")]
    assert "tierline_open" in names
    assert all(re.fullmatch(r"tierline_[a-z_]+", name) for name in names)


def test_no_shared_function_is_compiled_for_one_instruction_set():
    """The linker could hand such a copy to a CPU that cannot run it."""
    objects = list(BUILD.glob("kernels/CMakeFiles/tierline_kernels_*.dir/**/*.o"))
    assert objects
    for path in objects:
        isa = re.search(r"tierline_kernels_(\w+)\.dir", str(path))[1]
        shared = [name for kind, name in symbols(path) if kind in "TW" and f"::{isa}::" not in name]
        assert not shared, path
