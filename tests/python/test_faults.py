"""What goes wrong with machines, as a user of the command meets it."""

import ctypes
import errno
import fcntl
import json
import os
import platform
import resource
import shutil
import struct
import subprocess

import gguf
import numpy as np
import pytest

from conftest import BUILD, SMALL, report, run
from servers import least_ram, served, stats
from small_gguf import finish, write_moe

WORK = ("--prompt", 5, "--tokens", 3)
TIGHT = ("--ram", "100M")
IO_URING_SETUP, IO_URING_ENTER, IO_URING_REGISTER = 425, 426, 427
FCNTL = {"x86_64": 72, "aarch64": 25}[platform.machine()]


def command(*words, through=(), status=0, **options):
    line = [*map(str, (*through, BUILD / "tierline", *words)), "--json"]
    done = subprocess.run(line, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout) if status == 0 else done.stderr


@pytest.fixture(scope="module")
def digest(mach2):
    return report("replay", mach2, *WORK, "--ram", "2G")["digest"]


def refusing(call, error, arguments=()):
    """Has the child's kernel refuse one system call, if it has these (index, value) arguments."""
    tests = [(0, call), *((16 + 8 * index, value) for index, value in arguments)]
    load, jump_unless_equal, answer = 0x20, 0x15, 0x06
    steps = []
    for done, (offset, value) in enumerate(tests, 1):
        steps += [(load, 0, 0, offset), (jump_unless_equal, 0, 2 * (len(tests) - done) + 1, value)]
    steps += [(answer, 0, 0, 0x50000 | error), (answer, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))

    def install():
        prctl, number = ctypes.CDLL(None).prctl, ctypes.c_ulong
        no_new_privileges, seccomp = 38, 22
        assert prctl(no_new_privileges, number(1), number(0), number(0), number(0)) == 0
        assert prctl(seccomp, number(2), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0

    return install


def in_container(folder, groups, files):
    """A command that shows its child these control groups, in a mount namespace of its own."""
    namespace = ["unshare", "--user", "--map-root-user", "--mount"]
    if subprocess.run([*namespace, "true"], capture_output=True).returncode != 0:
        pytest.skip("this machine allows no user namespaces")
    (folder / "groups").write_text(groups)
    for name, text in files.items():
        (folder / "fs" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "fs" / name).write_text(str(text))
    mounts = 'mount --bind "$0/fs" /sys/fs/cgroup && mount --bind "$0/groups" /proc/$$/cgroup'
    return [*namespace, "sh", "-c", mounts + ' && exec "$@"', folder]


@pytest.mark.parametrize("version", [1, 2])
def test_limits_on_a_containers_parent_set_the_defaults(version, mach2, digest, tmp_path):
    limit = 120 << 20
    if version == 1:
        groups = "4:memory:/pod/box\n3:cpu:/pod/box\n"
        files = {"memory/pod/memory.limit_in_bytes": limit, "cpu/pod/cpu.cfs_quota_us": 100000}
        files["cpu/pod/cpu.cfs_period_us"] = 100000
    else:
        groups = "0::/pod/box\n"
        files = {"pod/memory.max": limit, "pod/box/memory.max": "max", "pod/cpu.max": "500 1000"}
    container = in_container(tmp_path, groups, files)
    ran = command("replay", mach2, *WORK, through=container)
    assert (ran["digest"], ran["threads"]) == (digest, 1)
    assert ran["peak_rss_bytes"] <= ran["ram_budget_bytes"] < limit
    refusal = command("replay", mach2, "--ram", "2G", through=container, status=1)
    assert "this machine or container has only 120" in refusal


def test_no_locked_memory_changes_nothing(mach2, digest):
    def forbid():
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, 0))

    # Root could lock memory all the same.
    as_a_user = ["setpriv", "--bounding-set=-ipc_lock"] if os.geteuid() == 0 else []
    ran = command("replay", mach2, *WORK, *TIGHT, through=as_a_user, preexec_fn=forbid)
    assert ran["digest"] == digest


@pytest.mark.parametrize("call", [IO_URING_SETUP, IO_URING_ENTER])
def test_without_io_uring_threads_read_and_are_named(call, mach2, digest):
    sandbox = refusing(call, errno.EPERM)
    ran = command("replay", mach2, *WORK, *TIGHT, preexec_fn=sandbox)
    assert (ran["digest"], ran["io"]) == (digest, "threads")
    assert command("doctor", preexec_fn=sandbox)["reads"]["detail"].startswith("threads")


def test_no_buffer_needs_registering(mach2, digest):
    sandbox = refusing(IO_URING_REGISTER, errno.ENOMEM)
    assert command("replay", mach2, *WORK, *TIGHT, preexec_fn=sandbox)["digest"] == digest


def test_without_direct_reads_the_pages_are_dropped(tmp_path, digest):
    model = tmp_path / "model.gguf"
    run("synth", "mach2", *SMALL, "-o", model)
    sandbox = refusing(FCNTL, errno.EINVAL, [(1, fcntl.F_SETFL), (2, os.O_DIRECT)])
    assert not command("doctor", model, preexec_fn=sandbox)["direct_io"]["fast"]
    if report("replay", model, *WORK, *TIGHT)["page_cache_bytes"] > 0:
        pytest.skip("this file system keeps files in memory")
    ran = command("replay", model, *WORK, *TIGHT, preexec_fn=sandbox)
    assert ran["digest"] == digest
    assert ran["peak_rss_bytes"] + ran["page_cache_bytes"] <= ran["ram_budget_bytes"]
    assert ran["page_cache_bytes"] <= 2 << 20


def test_a_cpu_older_than_the_builders_gets_kernels_that_it_has(tmp_path):
    if platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"):
        pytest.skip("there is no emulator for an older CPU")
    model = tmp_path / "model.gguf"
    writer = gguf.GGUFWriter(model, "llama")
    values = np.random.default_rng(1).standard_normal((64, 256), np.float32)
    kind = gguf.GGMLQuantizationType.Q8_0
    for name in ("token_embd", "blk.0.attn_q", "output"):
        writer.add_tensor(f"{name}.weight", gguf.quantize(values, kind), raw_dtype=kind)
    finish(writer)
    work = ("replay", model, "--tokens", 1, "--ram", "1G")
    ran = command(*work, through=("qemu-x86_64", "-cpu", "Nehalem"))
    assert ran["isa"] == "scalar"
    assert ran["digest"] == report(*work, "--isa", "scalar")["digest"]


def two_cpus():
    if not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("CPUs 0 and 1 are not both there")


@pytest.mark.parametrize(
    ("layout", "threads"), [("core:1 pu:2", 1), ("package:2 [numa] core:1 pu:1", 2)]
)
def test_workers_follow_the_cores_and_nodes(layout, threads, mach2, digest):
    two_cpus()
    ran = command("replay", mach2, *WORK, *TIGHT, env=os.environ | {"HWLOC_SYNTHETIC": layout})
    assert (ran["digest"], ran["threads"]) == (digest, threads)


def test_efficiency_cores_and_cpusets_limit_the_workers(tmp_path):
    two_cpus()
    sets = 'cpuset="{0}" complete_cpuset="{0}" nodeset="0x1" complete_nodeset="0x1"'.format
    cores = "".join(
        f'<object type="Core" os_index="{index}" {sets(mask)}>'
        f'<object type="PU" os_index="{index}" {sets(mask)}/></object>'
        for index, mask in enumerate(("0x1", "0x2"))
    )
    layout = tmp_path / "layout.xml"

    def cores_with(first_kind):
        kinds = "".join(
            f'<cpukind cpuset="{mask}" forced_efficiency="{rank}">'
            f'<info name="CoreType" value="{kind}"/></cpukind>'
            for rank, (mask, kind) in enumerate((("0x1", first_kind), ("0x2", "IntelCore")))
        )
        layout.write_text(
            f'<?xml version="1.0"?>\n<topology version="2.0">'
            f'<object type="Machine" os_index="0" {sets("0x3")}>'
            f'<object type="NUMANode" os_index="0" {sets("0x3")}/>{cores}</object>'
            f"{kinds}</topology>"
        )
        return command("doctor", env=os.environ | {"HWLOC_XMLFILE": layout})["cores"]["detail"]

    assert (cores_with("IntelCore"), cores_with("IntelAtom")) == ("2", "1")
    assert command("doctor", through=("taskset", "-c", 1))["cores"]["detail"] == "1"


@pytest.mark.parametrize(
    ("slow", "options", "classes"),
    [
        ({"drive": {"gb_s": 0.1}}, ("--pin", "expert=nvme"), ["expert"]),
        ({"cpu": {"ram_gb_s": 0.1}}, (), ["expert", "spine", "head"]),
        ({"gpu": {"vram": "80G", "vram_gb_s": 0.1}}, ("--pin", "spine=vram"), ["spine"]),
        (
            {"gpu": {"link_gb_s": 0.1}, "cpu": {"ram_gb_s": 0.1}},
            ("--pin", "expert=ram"),
            ["expert"],
        ),
    ],
)
def test_no_prediction_is_above_a_tiers_limit(slow, options, classes, tmp_path):
    (tmp_path / "machine.json").write_text(json.dumps({"ram": "64G"} | slow))
    predicted = report("plan", "mach2", "--machine", tmp_path / "machine.json", *options)
    ledger = report("inspect", "mach2")["classes"]
    limit = 0.1e9 / sum(ledger[name]["bytes_per_token"] for name in classes)
    assert predicted["predicted"]["decode_tok_s"] <= limit


def test_a_served_repeat_that_fits_misses_nothing(tmp_path):
    model, counters = write_moe(tmp_path / "model.gguf", "qwen3moe"), tmp_path / "stats.json"
    ram = least_ram(model) + report("inspect", model)["classes"]["expert"]["bytes"]
    with served(model, "--ram", ram, "--stats", counters) as server:
        ask = {"prompt": [1], "n_predict": 1, "cache_prompt": False}
        server.post("/completion", logit_bias=[[65, 1e4]], **ask)
        first = stats(counters)["expert"]
        server.post("/completion", logit_bias=[[65, 1e4]], **ask)
        second = stats(counters)["expert"]
    assert second["hits"] > first["hits"]
    assert second["misses"] == first["misses"] > 0
