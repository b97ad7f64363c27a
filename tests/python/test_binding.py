from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

import tierline
from small_gguf import finish

RANDOM = np.random.default_rng(1)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def write_gguf(path, tensors):
    writer = gguf.GGUFWriter(path, "test")
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    finish(writer)
    return path


@pytest.mark.parametrize(
    ("name", "scale_offsets"), [("Q8_0", [0]), ("IQ4_NL", [0]), ("Q5_K", [0, 2]), ("Q6_K", [208])]
)
def test_stock_types_decode_as_the_gguf_package_does(name, scale_offsets, tmp_path):
    kind = gguf.GGMLQuantizationType[name]
    block_cols, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = RANDOM.integers(0, 256, (37, 512 // block_cols, block_bytes), np.uint8)
    for offset in scale_offsets:
        blocks[..., offset : offset + 2] = (
            normal(*blocks.shape[:2], 1).astype(np.float16).view(np.uint8)
        )
    packed = blocks.reshape(37, -1)
    expected = gguf.dequantize(packed, kind)
    x = normal(5, 512)
    with tierline.Model(write_gguf(tmp_path / "m.gguf", {"w": (packed, kind)})) as model:
        np.testing.assert_array_equal(model.rows("w", range(37)), expected)
        assert np.linalg.norm(model.matmul("w", x) - x @ expected.T) < 1e-2 * np.linalg.norm(
            x @ expected.T
        )


def test_every_stock_type_is_sized_as_the_gguf_package_does(tmp_path):
    # The package's Q8_1 has F32 scales, where ggml's has F16. No file stores that type.
    sizes = {kind: size for kind, size in gguf.GGML_QUANT_SIZES.items() if kind.name != "Q8_1"}
    tensors = {
        kind.name: (np.zeros((3, 2 * size[1]), np.uint8), kind) for kind, size in sizes.items()
    }
    with tierline.Model(write_gguf(tmp_path / "m.gguf", tensors)) as model:
        found = {w.name: (w.type, w.cols, w.bytes) for w in model.weights.values()}
    assert found == {
        kind.name: (kind.name, 2 * size[0], 6 * size[1]) for kind, size in sizes.items()
    }


def test_q4g128_follows_its_definition(tmp_path):
    groups = normal(10, 2, 128)
    scales = np.abs(groups).max(axis=2, keepdims=True) / np.float32(7)
    codes = (np.round(groups / scales) + 7).astype(np.uint8).reshape(10, 256)
    packed = (codes[:, ::2] | codes[:, 1::2] << 4).view(np.int8)
    save_file(
        {"w.q4g128_codes": packed, "w.q4g128_scales": scales.reshape(10, 2)},
        tmp_path / "model.safetensors",
    )
    with tierline.Model(tmp_path) as model:
        expected = (np.round(groups / scales) * scales).reshape(10, 256)
        np.testing.assert_array_equal(model.rows("w.weight", range(10)), expected)


def test_shapes_follow_the_inputs(mach2):
    with tierline.Model(mach2, ram="64M", pin={"router": "ram"}) as model:
        x = normal(2, 3, 2560)
        chosen = RANDOM.integers(0, 48, (2, 3, 4))
        weights = normal(2, 3, 4)
        slots = model.experts(1, x, chosen)
        summed = (slots * weights[..., None]).sum(axis=2)
        np.testing.assert_allclose(model.experts(1, x, chosen, weights), summed, atol=1e-5)
        qkv, router = model.matmuls(["blk.0.attn_qkv.weight", "blk.0.ffn_gate_inp.weight"], x)
        assert (qkv.shape, router.shape) == ((2, 3, 10240), (2, 3, 48))
        strided = np.asfortranarray(x, np.float64)[1, 2]
        np.testing.assert_array_equal(model.matmul("blk.0.attn_qkv.weight", strided), qkv[1, 2])
        assert model.matmul("output.weight", np.empty((0, 2560))).shape == (0, 1000)
        rows = model.ngram_rows([5, 6, 7, 8])
        np.testing.assert_array_equal(model.ngram_rows([5, 6, 7, 8], context=3), rows[3:])
        model.prefetch_rows("ple_ngram_embd.weight", rows)
        assert model.rows("ple_ngram_embd.weight", rows).shape == (4, 16, 160)
        assert model.counts()["table"].misses == 0 < model.counts()["expert"].misses


def test_two_models_and_many_threads_agree(mach2):
    x = normal(2560)
    with tierline.Model(mach2, ram="48M") as tight, tierline.Model(mach2, ram="1G") as roomy:
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda expert: tight.experts(0, x, [expert]), range(48)))
        np.testing.assert_array_equal(np.concatenate(results), roomy.experts(0, x, range(48)))


def test_errors_are_exceptions(mach2, tmp_path):
    with pytest.raises(tierline.Error, match="No such file"):
        tierline.Model(tmp_path / "absent.gguf")
    with pytest.raises(tierline.Error, match="the smallest that can"):
        tierline.Model(mach2, ram=1000)
    with pytest.raises(ValueError, match="unknown option 'rma'"):
        tierline.Model(mach2, rma="1G")
    with tierline.Model(mach2, ram="64M") as model:
        with pytest.raises(ValueError, match="2560 inputs"):
            model.matmul("output.weight", normal(7))
        with pytest.raises(ValueError, match="one row per token"):
            model.experts(0, normal(2, 2560), [[1]])
        for ids in ([1 << 32], [0.5]):
            with pytest.raises(ValueError, match="must be integers"):
                model.experts(0, normal(2560), ids)
    with pytest.raises(ValueError, match="closed"):
        model.rows("token_embd.weight", 0)
