"""Mach-2 and Gyro files against the same models in F32, on the stock host and in transformers."""

import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch

import tierline
from conftest import BUILD, run
from servers import PROMPT, least_ram, served, stock_host
from small_gguf import copy_keys, finish, write_moe

SIZES = ("--layers", 4, "--experts", 4, "--top-k", 2, "--vocab", 300, "--table-rows", 5000)
LENGTHS = (30, 31, 32, 35)
STOCK_NAMES = {
    "ple_ngram_embd": "per_layer_token_embd",
    "_proj.weight": ".weight",
    **{f"ple_{part}_norm": f"ple_norm_{part}" for part in ("key", "query", "conv")},
}


def tiled(matrix, first=0):
    """The rows of 48 value heads, from the checkpoint's order to llama.cpp's."""
    heads = matrix[first:].reshape(16, 3, -1).swapaxes(0, 1)
    return np.concatenate([matrix[:first], heads.reshape(-1, matrix.shape[1])])


def stock_tensor(weight, values):
    name = weight.name
    for own, stock in STOCK_NAMES.items():
        name = name if "indexer" in name else name.replace(own, stock)
    if weight.type == "mach2-spine" and ("attn_qkv" in name or "attn_gate" in name):
        return name, tiled(values[0], weight.rows - 6144)
    if weight.type == "mach2-spine" and "ssm_out" in name:
        return name, tiled(values[0].T).T
    return name, values[0].T if "ple_conv1d" in name and weight.rows == 4 else values


def write_in_f32(model, like, path):
    """Takes the keys of `like`, a stock model of the same sizes."""
    reader = gguf.GGUFReader(like)
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents())
    copy_keys(reader, writer, lambda _: True)
    with (
        tierline.Model(model) as opened,
        subprocess.Popen([BUILD / "decode_weights", model], stdout=subprocess.PIPE) as decoder,
    ):
        for weight in opened.weights.values():
            shape = (weight.matrices, weight.rows, weight.cols)
            values = np.frombuffer(decoder.stdout.read(4 * np.prod(shape)), np.float32)
            name, tensor = stock_tensor(weight, values.reshape(shape))
            writer.add_tensor(name, np.ascontiguousarray(tensor))
    finish(writer)


def error(got, expected):
    got, expected = (each - each.mean(axis=1, keepdims=True) for each in (got, expected))
    return np.linalg.norm(got - expected, axis=1) / np.linalg.norm(expected, axis=1)


def logits_in_transformers(path):
    model = tierline.from_pretrained(path, activations="exact")
    with model.tierline:
        logits = model(torch.tensor([PROMPT[: max(LENGTHS)]])).logits
    return logits[0, [length - 1 for length in LENGTHS]].numpy()


@pytest.mark.parametrize("build", ["mach2", "gyro-s"])
def test_logits_are_those_of_the_model_in_f32(build, tmp_path):
    model, like, decoded = (tmp_path / f"{name}.gguf" for name in ("model", "like", "decoded"))
    run("synth", build, *SIZES, "-o", model)
    run("synth", "q4_0", *SIZES, "-o", like)
    write_in_f32(model, like, decoded)
    with stock_host(decoded) as host:
        expected = host.logits(LENGTHS)
    in_f32 = logits_in_transformers(decoded)
    decoded.unlink()
    assert np.median(error(in_f32, expected)) < 0.02
    assert error(logits_in_transformers(model), in_f32).max() < 1e-4

    with served(model, "--activations", "exact") as server:
        exact = error(server.logits(LENGTHS), expected)
    with served(model) as server:
        roomy = server.logits(LENGTHS)
    least = least_ram(model)
    with served(model, "--ram", least) as server:
        np.testing.assert_array_equal(server.logits(LENGTHS), roomy)
        assert server.peak_bytes() <= least
    # The median, because a small error can change a token's experts.
    assert np.median(exact) < 0.02
    assert np.median(error(roomy, expected)) < 0.08


def test_a_packed_gguf_is_served(tmp_path):
    source, packed = (
        write_moe(tmp_path / "source.gguf", "qwen3moe", kinds=[gguf.GGMLQuantizationType.Q8_0] * 4),
        tmp_path / "packed.gguf",
    )
    run("pack", source, "--type", "Q4G128", "--type", "spine=TQP7", "-o", packed)
    write_in_f32(packed, source, tmp_path / "decoded.gguf")
    with (
        stock_host(tmp_path / "decoded.gguf") as host,
        served(packed, "--activations", "exact") as server,
    ):
        assert np.median(error(server.logits(LENGTHS), host.logits(LENGTHS))) < 0.02


def test_the_stand_in_loads_nowhere_else_and_leaves_nothing(servable, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with served(servable) as server:
        process = Path(f"/proc/{server.process.pid}")
        words = (process / "cmdline").read_text().split("\0")
        stand_in = words[words.index("--model") + 1].replace("/proc/self", str(process))
        assert Path(stand_in).stat().st_nlink == 0
        assert Path(stand_in).stat().st_blocks < 1000
        alone = run("-m", stand_in, program="llama-server", status=1)
        assert "stand-in-for-tierline-serve" in alone.stderr
    assert not any(tmp_path.iterdir())
    assert [file.name for file in servable.parent.iterdir()] == [servable.name]
