"""`tierline pack`, on random weights."""

import enum
import re
import signal
import struct
import subprocess
import time
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import tierline
from checkpoints import tokens_with_an_end, write_checkpoint
from conftest import BUILD, DATA, ROOT, report, run
from embedding_index import report as recall_report
from small_gguf import write_moe
from tierline.calibration import InputSketch
from tierline.hf import calibrate

BITS = {
    "TQK4": 1,
    "TQK5": 1.25,
    "TQK6": 1.5,
    "TQK7": 1.75,
    "TQ2_T": 2,
    "TQP5": 2.5,
    "TQP6": 3,
    "TQP7": 3.5,
}


def normal(*shape, seed=1):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def error(got, expected):
    return float(np.linalg.norm(got - expected) / np.linalg.norm(expected))


def source_of(folder, **matrices):
    save_file(
        {f"{name}.weight": values for name, values in matrices.items()},
        folder / "source.safetensors",
    )
    return folder / "source.safetensors"


@pytest.mark.parametrize("name", BITS)
def test_each_gyro_type_nears_its_bound_on_heavy_tails(name):
    values = normal(40, 384) ** 3
    packed = tierline.pack_matrix(values, name, activations="exact")
    assert packed.nbytes == values.size * (BITS[name] + 0.125) / 8
    assert error(packed.matmul(np.eye(384)).T, values) ** 2 < 1.25 * 4 ** -BITS[name]


@pytest.mark.parametrize("shape", [(1, 5), (3, 200), (2100, 128)])
def test_a_matrix_of_any_shape_is_kept_and_opened_again(shape, tmp_path):
    values, x = normal(*shape), normal(2, 9, shape[1], seed=2)
    first = tierline.pack_matrix(torch.from_numpy(values), "tqp7", tmp_path / "m.gguf").matmul(x)
    assert error(first, x @ values.T) < 0.15
    again = tierline.PackedMatrix(tmp_path / "m.gguf")
    np.testing.assert_array_equal(again.matmul(x), first)
    assert [path.name for path in tmp_path.iterdir()] == ["m.gguf"]
    with pytest.raises(ValueError, match=f"takes {shape[1]} inputs"):
        again.matmul(np.ones(shape[1] + 1))


def test_q4g128_has_the_published_size_and_unpacks_exactly(tmp_path):
    shapes = [(384, 128), (128, 128), (512, 128), (128, 512)] * 6
    matrices = {
        f"m{i}": normal(*shape, seed=i).astype(np.float16) for i, shape in enumerate(shapes)
    }
    done = tierline.pack(source_of(tmp_path, **matrices), tmp_path / "out.gguf", "Q4G128")
    assert done["classes"]["spine"]["bytes"] == 626_688
    with tierline.Model(tmp_path / "out.gguf") as model:
        for name, values in matrices.items():
            groups = values.astype(np.float32).reshape(-1, 128)
            scales = np.abs(groups).max(axis=1, keepdims=True) / np.float32(7)
            expected = (np.round(groups / scales) * scales).reshape(values.shape)
            np.testing.assert_array_equal(
                model.rows(f"{name}.weight", range(len(values))), expected
            )


def test_another_reader_decodes_it_from_the_specification(tmp_path, monkeypatch):
    if not (DATA / "gyro-codebook.f16").exists():
        pytest.skip("the reference data is absent")
    values = normal(3, 256)
    run("pack", source_of(tmp_path, m=values), "--type", "TQK6", "-o", tmp_path / "out.gguf")
    types = enum.IntEnum("Types", {**gguf.GGMLQuantizationType.__members__, "TQK6": 145})
    monkeypatch.setattr(gguf.gguf_reader, "GGMLQuantizationType", types)
    monkeypatch.setitem(gguf.GGML_QUANT_SIZES, 145, (128, 26))
    reader = gguf.GGUFReader(tmp_path / "out.gguf")
    keys = {
        name.removeprefix("prism.hadamard."): (field.types[-1].name, field.contents())
        for name, field in reader.fields.items()
    }
    assert keys["agention.trellis.state_bits"] == ("UINT32", 15)
    assert keys["sign_mode"] == ("STRING", "explicit")
    assert keys["sign_widths"] == ("INT32", [256])
    assert keys["weight_names"] == ("STRING", ["m.weight"])

    points = np.fromfile(DATA / "gyro-codebook.f16", np.float16).reshape(-1, 2).astype(np.float32)
    decoded = []
    for block in reader.tensors[0].data.reshape(-1, 26):
        ring = int.from_bytes(2 * block[2:].tobytes(), "little")
        hashes = [(ring >> (31 - step) * 6) % 2**15 * 0x9E3779B1 % 2**32 for step in range(32)]
        decoded.append(
            block[:2].view(np.float16) * points[[(h >> 21, (h >> 10) % 2048) for h in hashes]]
        )
    hadamard = (-1.0) ** np.bitwise_count(np.arange(128)[:, None] & np.arange(128)) / 128**0.5
    restored = (np.reshape(decoded, (-1, 128)) @ hadamard).reshape(3, 256) * keys["sign_values"][1]
    assert error(restored, values) ** 2 < 0.16


@pytest.mark.parametrize("kind", ["qwen4_exp_text", "mixtral", "gpt2"])
def test_a_packed_checkpoint_runs_by_itself_with_and_without_calibration(kind, tmp_path):
    source, tokens = tmp_path / "source", tokens_with_an_end()
    expected = write_checkpoint(kind, source, initializer_range=0.03)(tokens).logits.numpy()
    calibrate(tierline.from_pretrained(source), [tokens.flip(1)], tmp_path / "sums")
    types = {"expert": "Q4G128", "spine": "TQP7", "embedding": "Q4G128", "head": "TQP7"}
    for name, calibration in (("plain.gguf", None), ("scaled.gguf", tmp_path / "sums")):
        done = tierline.pack(source, tmp_path / name, types, calibration=calibration)
        assert (done["classes"]["spine"]["calibrated"] > 0) == bool(calibration)
        assert any("rows of 48" in each["reason"] for each in done["kept"]) == ("qwen4" in kind)
        assert (
            0.01
            < error(tierline.from_pretrained(tmp_path / name)(tokens).logits.numpy(), expected)
            < 0.35
        )


def test_calibration_helps_and_is_declared_so_that_other_readers_refuse(tmp_path):
    values, sizes = normal(64, 256), np.exp(1.5 * normal(256, seed=2))
    samples, x = sizes * normal(200, 256, seed=3), sizes * normal(50, 256, seed=4)
    scaled = tierline.pack_matrix(values, "TQK6", tmp_path / "m.gguf", inputs=samples)
    assert error(scaled.matmul(x), x @ values.T) < 0.6 * error(
        tierline.pack_matrix(values, "TQK6").matmul(x), x @ values.T
    )
    assert scaled.model.metadata("prism.hadamard.sign_mode") not in ("explicit", "identity")
    data = (tmp_path / "m.gguf").read_bytes()
    (tmp_path / "other.gguf").write_bytes(data.replace(b"tierline-scaled", b"unknown-variant"))
    (tmp_path / "nan.gguf").write_bytes(data[:-4] + struct.pack("f", np.nan))
    assert "does not implement" in run("inspect", tmp_path / "other.gguf", status=1).stderr
    assert "not finite" in run("inspect", tmp_path / "nan.gguf", status=1).stderr


@pytest.mark.parametrize("name", ["TQK6", "Q4G128"])
def test_errors_are_steered_away_from_strong_inputs_in_a_file_that_any_reader_takes(name, tmp_path):
    values, strong = normal(64, 768), normal(8, 768, seed=2)
    samples, x = np.split(normal(700, 8, seed=3) @ strong + normal(700, 768, seed=4), [600])
    sketch = InputSketch(768)
    sketch.add(samples)
    save_file(sketch.tensors("m.weight"), tmp_path / "sketch")
    tierline.pack(
        source_of(tmp_path, m=values),
        tmp_path / "m.gguf",
        name,
        calibration=tmp_path / "sketch",
        alpha=0,
    )
    with tierline.Model(tmp_path / "m.gguf") as model:
        assert model.metadata("prism.hadamard.sign_mode") == "explicit"
        steered = error(model.matmul("m.weight", x), x @ values.T)
    assert steered < 0.7 * error(tierline.pack_matrix(values, name).matmul(x), x @ values.T)


def test_a_file_of_the_first_release_gives_the_same_products():
    with tierline.Model(ROOT / "tests/data/packed-v1.gguf", activations="exact") as model:
        products = model.matmuls(["spine.weight", "lm_head.weight"], np.cos(np.arange(256)))
    np.testing.assert_allclose(products, [[9.564117, -0.120124], [10.795522, 1.032687]], atol=1e-4)


def test_a_gguf_keeps_its_tokenizer_and_what_cannot_be_packed(tmp_path):
    source = write_moe(tmp_path / "moe.gguf", "qwen3moe", shards=True)
    done = run(
        "pack", source, "--type", "Spine = keep", "--type", "q4g128", "-o", tmp_path / "out.gguf"
    )
    assert "Q4_K cannot be packed again" in done.stdout
    packed = gguf.GGUFReader(tmp_path / "out.gguf")
    assert len(packed.fields["tokenizer.ggml.tokens"].contents()) == 300
    with tierline.Model(source) as before, tierline.Model(tmp_path / "out.gguf") as after:
        changed = [
            name
            for name, weight in before.weights.items()
            if after.weights[name].type != weight.type
        ]
        assert changed == [f"blk.2.ffn_{role}_exps.weight" for role in ("gate", "up", "down")]
        x, chosen = normal(2, 256), [[0, 63], [5, 6]]
        assert error(after.experts(2, x, chosen), before.experts(2, x, chosen)) < 0.25
        views = [
            [view.parts[0].tobytes() for view in tierline.lease_experts(each, 1, [63])]
            for each in (before, after)
        ]
        assert views[0] == views[1]


def test_a_killed_run_leaves_no_output_and_resumes_to_the_same_bytes(tmp_path):
    source, output = source_of(tmp_path, m=normal(8192, 256)), tmp_path / "out.gguf"
    partial = tmp_path / "out.gguf.partial"
    line = ("pack", source, "--type", "TQK5", "-o", output)
    refusal = run(*line, "--ram", "1M", status=1).stderr
    least = int(re.search(r"smallest that can is (\d+)", refusal)[1])
    with subprocess.Popen(
        [BUILD / "tierline", *line, "--ram", f"{least}M"], stdout=subprocess.DEVNULL
    ) as process:
        while not (partial.exists() and any(partial.read_bytes()[24:32])):
            assert process.poll() is None
            time.sleep(0.001)
        process.send_signal(signal.SIGSTOP)
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1])
        second = subprocess.run([BUILD / "tierline", *line], capture_output=True, text=True)
        process.kill()
    assert peak <= least << 10
    assert "another process" in second.stderr
    assert not output.exists()
    run("inspect", partial, status=1)
    assert "was not begun from this source" in run(*line, "--seed", 2, status=1).stderr
    assert 0 < report(*line)["share_resumed"] < 1
    assert not partial.exists()
    run(*line[:-1], tmp_path / "whole.gguf")
    assert output.read_bytes() == (tmp_path / "whole.gguf").read_bytes()


def test_bad_input_is_named_and_nothing_is_replaced(tmp_path, mach2):
    output = tmp_path / "out.gguf"

    def refusal(source, *options, status=1, to=output):
        return run("pack", source, "--type", "TQ2_T", *options, "-o", to, status=status).stderr

    source = source_of(tmp_path, m=normal(4, 128))
    assert "exists" in refusal(source, to=source)
    assert "TQK4" in refusal(source, "--type", "Q4_0", status=2)
    assert "expert, spine" in refusal(source, "--type", "ffn=TQK4", status=2)
    assert "cannot write" in refusal(source, to=tmp_path / "absent/out.gguf")
    assert "names none" in refusal(source, "--calibration", source)
    assert "already packed" in refusal(mach2)
    assert "rows of 100" in refusal(source_of(tmp_path, m=normal(4, 100)))
    assert "'m.weight' holds a value that is not finite" in refusal(
        source_of(tmp_path, m=normal(4, 128) * np.nan)
    )
    assert "too large" in refusal(source_of(tmp_path, m=normal(4, 128) * 1e9))
    assert [path.name for path in tmp_path.iterdir()] == [source.name]
    with pytest.raises(ValueError, match="TQK4"):
        tierline.pack_matrix(normal(4, 4), "int4")


def test_the_embedding_index_finds_more_with_more_bits():
    results = recall_report(normal(600, 16) @ normal(16, 128, seed=2), ["TQK4", "TQP7"])
    assert [size for size, _, _ in results.values()] == [18, 58]
    assert 0.5 < results["TQK4"][1] < results["TQP7"][1] <= results["TQP7"][2]
