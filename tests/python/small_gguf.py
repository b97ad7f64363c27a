"""Small stock models with random weights, for a real llama.cpp."""

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from conftest import SMALL, run

WIDTH, HIDDEN, EXPERTS, LAYERS, VOCABULARY = 256, 256, 64, 4, 300
MIXED = (Type.Q4_0, Type.Q4_K, Type.Q8_0, Type.Q4_K)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def copy_keys(reader, writer, wanted):
    for key, field in reader.fields.items():
        if key.startswith("GGUF.") or key == "general.architecture" or not wanted(key):
            continue
        # The package cannot write an empty array. This merge makes no token, and so never applies.
        value = ["< >"] if key.endswith(".merges") else field.contents()
        writer.add_key_value(
            key, value, field.types[0], None if key.endswith(".merges") else field.types[-1]
        )


def tokenizer_of_synth(folder, writer):
    source = folder / "tokenizer.gguf"
    sizes = ("--layers", 1, "--experts", 1, "--vocab", VOCABULARY, *SMALL[6:])
    run("synth", "q4_0", *sizes, "-o", source)
    copy_keys(gguf.GGUFReader(source), writer, lambda key: key.startswith("tokenizer."))
    source.unlink()


def write_moe(path, architecture, *, tied=False, shards=False, kinds=MIXED):
    """Returns the path to open. qwen3moe's layers differ in type, as published builds' do."""
    random = np.random.default_rng(1)
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=11 if shards else 0)
    tokenizer_of_synth(path.parent, writer)
    keys = {
        "block_count": LAYERS,
        "context_length": 4096,
        "embedding_length": WIDTH,
        "feed_forward_length": HIDDEN,
        "expert_feed_forward_length": HIDDEN,
        "expert_count": EXPERTS,
        "expert_used_count": 4,
        "attention.head_count": 4,
        "attention.head_count_kv": 2,
    }
    has_biases = architecture == "gpt-oss"
    for key, value in (keys | ({"attention.sliding_window": 16} if has_biases else {})).items():
        writer.add_uint32(f"{architecture}.{key}", value)
    writer.add_layer_norm_rms_eps(1e-6)

    def add(name, *shape, kind=Type.F32):
        if kind == Type.Q4_K:
            blocks = random.integers(256, size=(*shape[:-1], shape[-1] // 256, 144), dtype=np.uint8)
            blocks[..., :4] = np.array([3e-4, 2.25e-3], np.float16).view(np.uint8)
            data = blocks.reshape(*shape[:-1], -1)
        else:
            values = random.standard_normal(shape, np.float32) / np.float32(shape[-1] ** 0.5)
            data = gguf.quantize(values + ("norm" in name), kind)
        writer.add_tensor(name, data, raw_dtype=kind)

    add("token_embd.weight", VOCABULARY, WIDTH, kind=Type.Q8_0)
    add("output_norm.weight", WIDTH)
    if not tied:
        add("output.weight", VOCABULARY, WIDTH, kind=Type.Q8_0)
    for layer in range(LAYERS):
        kind = Type.MXFP4 if has_biases else kinds[layer]
        matrices = {
            "attn_q": (WIDTH, WIDTH),
            "attn_k": (WIDTH // 2, WIDTH),
            "attn_v": (WIDTH // 2, WIDTH),
            "attn_output": (WIDTH, WIDTH),
            "ffn_gate_inp": (EXPERTS, WIDTH),
            "ffn_gate_exps": (EXPERTS, HIDDEN, WIDTH),
            "ffn_up_exps": (EXPERTS, HIDDEN, WIDTH),
            "ffn_down_exps": (EXPERTS, WIDTH, HIDDEN),
        }
        for name, shape in matrices.items():
            add(f"blk.{layer}.{name}.weight", *shape, kind=kind if len(shape) == 3 else Type.F32)
            if has_biases:
                add(f"blk.{layer}.{name}.bias", *shape[:-1])
        vectors = {"attn_norm": WIDTH}
        if has_biases:
            vectors |= {"post_attention_norm": WIDTH, "attn_sinks": 4}
        else:
            vectors |= {"ffn_norm": WIDTH, "attn_q_norm": 64, "attn_k_norm": 64}
        for name, size in vectors.items():
            add(f"blk.{layer}.{name}.weight", size)
    finish(writer)
    return max(path.parent.glob(f"{path.stem}*.gguf"))


def write_qwen4exp(path, *, fused=False):
    sizes = ("--layers", 4, "--experts", 24, "--vocab", VOCABULARY, "--table-rows", 50_000)
    source = path.with_suffix(".separate") if fused else path
    run("synth", "q4_0", *sizes, "-o", source)
    if not fused:
        return path
    reader, writer = gguf.GGUFReader(source), gguf.GGUFWriter(path, "qwen4exp")
    copy_keys(reader, writer, lambda _: True)
    tensors = {tensor.name: tensor for tensor in reader.tensors}
    for name, tensor in tensors.items():
        if "ffn_gate_exps" in name:
            both = np.concatenate([tensor.data, tensors[name.replace("gate", "up")].data], axis=1)
            writer.add_tensor(name.replace("gate", "gate_up"), both, raw_dtype=tensor.tensor_type)
        elif "ffn_up_exps" not in name:
            writer.add_tensor(name, tensor.data, raw_dtype=tensor.tensor_type)
    finish(writer)
    source.unlink()
    return path


def add_mtp_layer(source, path):
    """A copy of the fourth layer, with what joins it to the others."""
    reader, writer = gguf.GGUFReader(source), gguf.GGUFWriter(path, "qwen4exp")
    copy_keys(reader, writer, lambda key: not key.endswith(("block_count", "compress_ratios")))
    writer.add_block_count(5)
    writer.add_uint32("qwen4exp.nextn_predict_layers", 1)
    writer.add_array("qwen4exp.attention.compress_ratios", [0, 0, 0, 4, 4])
    for tensor in reader.tensors:
        copy = tensor.name.replace("blk.3.", "blk.4.").replace("output_hc", "blk.4.nextn.hc_head")
        for name in {tensor.name, copy}:
            writer.add_tensor(name, tensor.data, raw_dtype=tensor.tensor_type)
    for name, shape in (("eh_proj", (2560, 5120)), ("enorm", 2560), ("hnorm", 10240)):
        writer.add_tensor(f"blk.4.nextn.{name}.weight", np.full(shape, 0.01, np.float32))
    finish(writer)
    return path
