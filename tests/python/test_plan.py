import json
import re
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
import transformers
from safetensors.numpy import save_file

import tierline
from conftest import ROOT, SMALL, report, run
from small_gguf import finish

STORED = ROOT / "tests/data"
DESKTOP = ("--gpu", "rtx4070", "--ram", "32G")


def test_the_ledger_adds_up_and_keeps_the_budgets():
    plan = report("plan", "mach2", *DESKTOP, "--ctx", "32k")
    assert plan["kv"]["bytes"] == 32768 * plan["kv"]["bytes_per_token"] == 32768 * 24576
    assert plan["classes"]["table"]["nvme_bytes"] == 102_400_491_520
    for tier, budget in (("vram", 12 << 30), ("ram", 32 << 30)):
        used = [row[f"{tier}_bytes"] for row in plan["classes"].values()]
        assert min(used) >= 0
        assert sum(used) == plan["tiers"][tier]["bytes"] <= budget
    low, high = plan["predicted"]["decode_range"]
    assert low < plan["predicted"]["decode_tok_s"] <= high
    assert "--n-cpu-moe" in plan["llama_cpp"]


def test_an_upgrade_buys_what_a_plan_for_it_says():
    machine = ("gyro-s", "--cpu", "5900x", "--drive", "sata")
    small, large = (report("plan", *machine, "--ram", ram) for ram in ("8G", "16G"))
    assert small["predicted"]["decode_bottleneck"] == "drive"
    _, more_ram, faster_drive = (upgrade["decode_tok_s"] for upgrade in small["upgrades"])
    assert more_ram == large["predicted"]["decode_tok_s"]
    assert faster_drive > 1.2 * small["predicted"]["decode_tok_s"]


def test_a_refusal_names_the_least_that_would_do():
    use = ("mach2", "--gpu", "rtx4070", "--ctx", "128k", "--pin", "kv=vram", "--draft", "mtp")
    message = run("plan", *use, "--vram", "1G", "--ram", "100M", status=1).stderr
    least = [word for pair in re.findall(r"(--v?ram) (\d+M)", message) for word in pair]
    assert least[::2] == ["--vram", "--ram"]
    assert report("plan", *use, *least)["fits"]
    assert report("plan", *use, "--vram", "1G", status=1)["short"] == ["vram"]


def test_the_runtime_follows_a_saved_plan_and_refuses_it_for_another_model(mach2, tmp_path):
    saved, other, moved = (tmp_path / name for name in ("plan.json", "other.gguf", "moved.gguf"))
    plan = report("plan", mach2, "--ram", "200M", "--ctx", 0, "--pin", "head=nvme", "-o", saved)
    replay = report("replay", mach2, "--plan", saved, "--tokens", 1)
    for name, row in replay["classes"].items():
        cache = replay["cache_bytes"] if name == "expert" else 0
        assert row["resident_bytes"] + cache == plan["classes"][name]["ram_bytes"], name
    assert replay["peak_rss_bytes"] <= plan["tiers"]["ram"]["bytes"]

    shutil.copy(mach2, moved)
    tierline.Model(moved, plan=saved).close()
    run("synth", "gyro-s", *SMALL, "-o", other)
    assert "for another model" in run("replay", other, "--plan", saved, status=1).stderr


def test_files_of_version_1_open(mach2, monkeypatch):
    monkeypatch.chdir("/")
    replay = report("replay", mach2, "--plan", STORED / "plan-v1.json", "--tokens", 1)
    assert (replay["ram_budget_bytes"], replay["threads"]) == (256 << 20, 1)
    assert replay["classes"]["head"]["read_bytes"] > 0
    machine = report("plan", "mach2", "--machine", STORED / "machine-v1.json")["machine"]
    stored = json.loads((STORED / "machine-v1.json").read_text())
    assert machine["drive"]["gb_s"] == pytest.approx(stored["drives"]["/"]["gb_s"])
    assert (machine["cpu"]["measured"], machine["threads"]) == (True, stored["cpu"]["cores"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "not version 1"),
        ({"options": {"table": "other.gguf"}}, "no field 'table'"),
        ({"options": {"ram": "lots"}}, "lots"),
        ({"choices": {"spine": {"unpacked_eighths": 9}}}, "from 0 to 8"),
    ],
)
def test_a_damaged_plan_is_refused(change, message, mach2, tmp_path):
    plan = tmp_path / "plan.json"
    plan.write_text(json.dumps(json.loads((STORED / "plan-v1.json").read_text()) | change))
    assert message in run("replay", mach2, "--plan", plan, status=1).stderr


def test_an_output_never_replaces_another_kind_of_file(tmp_path):
    precious = tmp_path / "model.gguf"
    precious.write_text("a long download")
    for line in (("plan", "mach2", "-o"), ("sim", "mach2", "--html"), ("bench", "-o")):
        assert "will not be replaced" in run(*line, precious, status=1).stderr
    assert precious.read_text() == "a long download"


def test_a_machine_file_equals_the_same_names_as_options(tmp_path):
    machine = tmp_path / "machine.json"
    machine.write_text(
        '\ufeff{"gpu": "GeForce RTX 4070",\r\n"cpu": "AMD Ryzen 9 5900X", "ram": "40 GiB"}'
    )
    named = report("plan", "mach2", *DESKTOP, "--cpu", "5900x")
    assert report("plan", "mach2", "--machine", machine)["predicted"] == named["predicted"]
    for text, message in (
        ('{"gpus": "rtx4070"}', "no field 'gpus'"),
        ('{"gpu": "abacus"}', "has no GPU 'abacus'"),
        ('{"ram": 64}', 'such as "64G"'),
        ('{"drive": {"gb_s": -1}}', "must be a number from"),
    ):
        machine.write_text(text)
        assert message in run("plan", "mach2", "--machine", machine, status=1).stderr


def test_bench_is_remembered(mach2, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not report("plan", "mach2")["machine"]["cpu"]["measured"]
    bench = report("bench")
    machine = report("plan", "mach2")["machine"]
    assert machine["cpu"]["gb_s"] == pytest.approx(bench["all_cores"]["ram_gb_s"])
    assert machine["drive"]["gb_s"] == pytest.approx(bench["drive"]["gb_s"])
    assert not any(tmp_path.iterdir())
    Path(bench["profile"]).write_text("damaged")
    assert report("replay", mach2, "--tokens", 1)["tokens"] == 1


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("qwen3_moe", {"num_key_value_heads": 2, "head_dim": 32, "num_experts": 8}),
        ("mixtral", {"num_key_value_heads": 4, "num_local_experts": 4}),
    ],
)
def test_a_checkpoints_kv_is_what_transformers_caches(kind, options, tmp_path):
    sizes = {"vocab_size": 100, "hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 3}
    config = transformers.AutoConfig.for_model(kind, num_attention_heads=4, **sizes, **options)
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.save_pretrained(tmp_path)
    cache = model(model.dummy_inputs["input_ids"][:1, :1], use_cache=True).past_key_values
    cached = sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers)
    assert report("plan", tmp_path, "--kv-type", "f32")["kv"]["bytes_per_token"] == cached


def test_unknown_attention_is_said_to_be_unknown(tmp_path):
    save_file({"w": np.zeros((8, 8), np.float32)}, tmp_path / "model.safetensors")
    assert "no KV is counted" in run("plan", tmp_path).stdout


def test_a_thousand_shards_are_one_model(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama", split_max_tensors=1)
    for index in range(1000):
        writer.add_tensor(f"blk.{index // 4}.w{index % 4}.weight", np.zeros((2, 32), np.float32))
    finish(writer)
    assert report("plan", tmp_path / "m-00500-of-01000.gguf")["file_bytes"] == 1000 * 256
