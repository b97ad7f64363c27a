"""The simulator, KV traffic, records of a run, and a table in shards."""

import json
import struct

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file

import tierline
from conftest import report, run


def test_a_recorded_run_replays_simulates_and_starts_warm(mach2, tmp_path):
    trace, hot = tmp_path / "trace.safetensors", tmp_path / "hot"
    workload = ("replay", mach2, "--tokens", 6, "--ram", "140M", "--pin", "spine=nvme")
    cold = report(*workload, "--record", trace, "--hot-set", hot, "--prediction", "off")
    assert load_file(trace)["experts"].shape == (6, 2, 10)
    warm = report(*workload, "--hot-set", hot)
    assert warm["digest"] == cold["digest"]
    assert warm["miss_rate"] < cold["miss_rate"]

    misses = [
        report("sim", "--trace", trace, "--pool", "25 %", "--policy", policy)["misses"]
        for policy in ("optimal", "LRU")
    ]
    assert 0 < misses[0] <= misses[1]
    assert "of 80 accesses" in run("sim", "--trace", trace).stdout
    assert "such as 0.25" in run("sim", "--trace", trace, "--pool", "0,25", status=2).stderr


def test_a_timeline_has_reads_and_kernels_that_never_overlap_in_a_row(mach2, tmp_path):
    run("replay", mach2, "--tokens", 3, "--ram", "200M", "--timeline", tmp_path / "timeline.json")
    events = json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]
    ends = {}
    for event in (event for event in events if event["ph"] == "X"):
        assert event["ts"] >= ends.get(event["tid"], 0) - 1e-3
        ends[event["tid"]] = event["ts"] + event["dur"]
    assert {"read", "matmul", "experts", "rows"} <= {event["name"] for event in events}


def test_kv_traffic_keeps_its_digest_and_its_budget_on_the_drive(tmp_path):
    model = tmp_path / "model.gguf"
    size = ("--layers", 4, "--experts", 12, "--vocab", 512, "--table-rows", 0)
    run("synth", "mach2", *size, "-o", model)
    workload = ("replay", model, "--tokens", 6, "--ctx", 65536)
    in_ram = report(*workload, "--ram", "2G")
    spilled = report(*workload, "--ram", "120M", "--kv-ram", "32M")
    assert in_ram["classes"]["kv"]["read_bytes"] == 0
    assert spilled["classes"]["kv"]["read_bytes"] > 0
    assert spilled["digest"] == in_ram["digest"] != report("replay", model, "--tokens", 6)["digest"]
    assert spilled["peak_rss_bytes"] <= 120 << 20
    assert list(tmp_path.iterdir()) == [model]


def test_a_checkpoints_table_in_shards_gives_the_rows_of_transformers(tmp_path):
    config = transformers.AutoConfig.for_model(
        "qwen4_exp_text",
        vocab_size=300,
        hidden_size=64,
        num_hidden_layers=2,
        layer_types=["linear_attention"] * 2,
        num_experts=4,
        num_experts_per_tok=2,
        moe_intermediate_size=16,
        ple_layer_ids=[2],
        ngram_vocab_size_base=500,
        split_ngram_parts=16,
        eos_token_id=7,
    )
    plain = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    plain.save_pretrained(tmp_path, max_shard_size="2MB")
    tokens = torch.tensor([[5, 299, 7, 0, 11, 7, 7, 42, 42, 42]])
    expected = plain.model.layers[1].ple.ple_embedding(tokens, None)[0].detach().float().numpy()
    for tier in ("nvme", "ram"):
        with tierline.Model(tmp_path, pin={"table": tier}) as model:
            assert model.table.name not in model.weights
            rows = model.rows(model.table.name, model.ngram_rows(tokens[0].numpy()))
            np.testing.assert_array_equal(rows.reshape(expected.shape), expected)


def write_sparse_shards(folder, numbers, marked):
    """The real table's 128 shards, each in a file of its own, and holes but for `marked` rows."""
    rows = 2_500_012
    for number in numbers:
        entry = {"dtype": "BF16", "shape": [rows, 160], "data_offsets": [0, rows * 320]}
        header = json.dumps({f"model.layers.1.ple.ngram_embedding.shard_{number}.weight": entry})
        with (folder / f"part{number}.safetensors").open("wb") as file:
            start = file.write(struct.pack("<Q", len(header)) + header.encode())
            file.truncate(start + rows * 320)
            for position, row in enumerate(marked):
                if row // rows == number:
                    file.seek(start + row % rows * 320)
                    file.write(struct.pack("<f", position + 1)[2:] * 160)


def test_rows_are_addressed_across_the_shards_of_a_full_size_table(tmp_path):
    marked = [0, 2_500_011, 2_500_012, 25_000_120, 300_984_276, 320_001_535]
    write_sparse_shards(tmp_path, [n for n in range(128) if n != 77], marked)
    with pytest.raises(tierline.Error, match=r"lacks .*shard_77"):
        tierline.Model(tmp_path, ram="64M")
    write_sparse_shards(tmp_path, [77], marked)
    with tierline.Model(tmp_path, ram="64M") as model:
        assert model.table.rows == 320_001_536
        rows = model.rows(model.table.name, [*marked, 1])
        np.testing.assert_array_equal(rows, np.outer([1, 2, 3, 4, 5, 6, 0], np.ones(160)))
