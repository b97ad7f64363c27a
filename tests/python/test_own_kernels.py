"""Hosts that take a part of a model: leases, slots, subsets and the KV store, from Python."""

import os
import subprocess
import sys

import gguf
import numpy as np
import pytest
import torch

import tierline
from conftest import ROOT, SMALL, run
from own_kernels import SlottedExperts, table_rows


@pytest.fixture(scope="module")
def q4_0(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "q4_0.gguf"
    run("synth", "q4_0", *SMALL[:2], "--experts", 8, "--top-k", 2, *SMALL[4:], "-o", path)
    return path


def test_slot_tensors_give_the_files_experts_and_rows(q4_0):
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(q4_0).tensors}

    def expert(layer, index, x):
        gate, up, down = (
            torch.from_numpy(
                gguf.dequantize(
                    tensors[f"blk.{layer}.ffn_{role}_exps.weight"].data[index],
                    gguf.GGMLQuantizationType.Q4_0,
                )
            )
            for role in ("gate", "up", "down")
        )
        return down @ (torch.nn.functional.silu(gate @ x) * (up @ x))

    with tierline.Model(q4_0, classes="expert, table", pin={"expert": "nvme"}) as model:
        assert {weight.weight_class for weight in model.weights.values()} == {"expert", "table"}
        assert not model.weights["blk.0.ffn_up_exps.weight"].computable
        experts, x = SlottedExperts(model, 3), torch.linspace(-1, 1, 2560)
        for layer, chosen in ((0, [1, 2]), (0, [2, 1]), (1, [1, 7]), (0, [2, 3])):
            y = experts(layer, x, torch.tensor(chosen), torch.tensor([0.25, 0.75]))
            expected = 0.25 * expert(layer, chosen[0], x) + 0.75 * expert(layer, chosen[1], x)
            torch.testing.assert_close(y, expected, atol=1e-4, rtol=1e-4)
        assert model.counts()["expert"].vram_hits >= 2
        rows = tensors[model.table.name].data[model.ngram_rows([4, 5, 6])[-1]]
        assert table_rows(model, [4, 5, 6]).numpy().tobytes() == rows.tobytes()


def test_a_view_outlives_its_lease_and_its_model(q4_0):
    with tierline.Model(q4_0, layers="1", experts="6-7", classes="expert") as model:
        part = next(tierline.lease_experts(model, 1, [1])).parts[0]
        with pytest.raises(ValueError, match="layer 0 has no"):
            tierline.lease_experts(model, 0, [1])
        with pytest.raises(ValueError, match="no expert 2"):
            tierline.lease_experts(model, 1, [2])
    gate = next(t for t in gguf.GGUFReader(q4_0).tensors if t.name == "blk.1.ffn_gate_exps.weight")
    assert part.tobytes() == gate.data[7].tobytes()
    assert not part.flags.writeable


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ({"classes": "experts"}, "one of the classes"),
        ({"layers": "1-2"}, "no layer 2"),
        ({"layers": "1-0"}, "not a range"),
        ({"experts": "-1"}, "not a range"),
        ({"experts": "4-8"}, "no expert 8"),
    ],
)
def test_a_subset_that_is_not_there_is_named(q4_0, option, cause):
    with pytest.raises(ValueError, match=cause):
        tierline.Model(q4_0, **option)


def test_the_table_alone_needs_little(mach2):
    with tierline.Model(mach2, classes="table", ram="32M") as alone, tierline.Model(mach2) as whole:
        rows = alone.ngram_rows([1, 2, 3])
        np.testing.assert_array_equal(rows, whole.ngram_rows([1, 2, 3]))
        np.testing.assert_array_equal(
            alone.rows(alone.table.name, rows), whole.rows(whole.table.name, rows)
        )


def test_a_budget_changes_and_no_result(mach2):
    with tierline.Model(mach2, classes="expert", ram="100M") as model:
        x, before = np.ones(2560), model.info.cache_bytes
        expected = model.experts(0, x, range(10))
        model.set_ram_budget(60 << 20)
        assert model.info.cache_bytes <= before - (39 << 20)
        np.testing.assert_array_equal(model.experts(0, x, range(10)), expected)
        with pytest.raises(tierline.Error, match="smallest that can"):
            model.set_ram_budget(1)
        with pytest.raises(ValueError, match="uses no GPU"):
            model.set_vram_budget(1 << 30)


def test_two_ranks_match_one(mach2, tmp_path):
    launch = (
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    )
    done = subprocess.run(
        [
            sys.executable,
            *launch,
            ROOT / "tools/examples/expert_parallel.py",
            mach2,
            "--experts=48",
        ],
        capture_output=True,
        text=True,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "TMPDIR": str(tmp_path)},
    )
    assert done.returncode == 0, done.stderr
    assert "holds 24 experts" in done.stdout


def test_a_sequence_forks_rolls_back_and_is_restored(mach2, tmp_path):
    rows = np.arange(40, dtype=np.float32).reshape(10, 4)
    with tierline.Model(mach2, classes="small", kv_ram="16M") as model:
        store = tierline.KvStore(model, [tierline.Lane(16, 4)], state_bytes=8)
        sequence = store.create()
        sequence.append(0, rows[:6])
        sequence.save_state(6, np.int64([99]))
        sequence.append(0, torch.from_numpy(rows[6:]))
        other = sequence.fork()
        assert (other.roll_back(8), other.rows(0), sequence.rows(0)) == (6, 6, 10)
        sequence.park(tmp_path / "chat.kv")
        restored = store.restore(tmp_path / "chat.kv")
        np.testing.assert_array_equal(restored.gather(0, [1]).view(np.float32), rows[4:8])
        tokens, state = restored.load_state()
        assert (tokens, state.view(np.int64)) == (6, 99)
        for cause, call in {
            "whole rows": lambda: sequence.append(0, rows[0, :3]),
            "no such lane": lambda: sequence.append(1, rows),
            "wrong size": lambda: sequence.save_state(10, rows),
            "closed": lambda: (sequence.close(), sequence.rows(0)),
        }.items():
            with pytest.raises(ValueError, match=cause):
                call()
