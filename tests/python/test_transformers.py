"""from_pretrained against plain transformers, on small models with random weights."""

import copy
import json
import sys
import threading

import openai
import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

import tierline
from checkpoints import END, FAMILIES, tokens_with_an_end, write_checkpoint
from servers import started
from tierline.hf import StoreCache

GREEDY = {"max_new_tokens": 12, "min_new_tokens": 12, "do_sample": False}


def assert_close(got, expected):
    torch.testing.assert_close(got, expected, atol=1e-4, rtol=0)


def stepwise_logits(model, tokens, cache, prompt=9):
    pieces = (tokens[:, :prompt], *tokens[:, prompt:].split(1, dim=1))
    return torch.cat([model(piece, cache=cache).logits for piece in pieces], dim=1)


@pytest.fixture(scope="module")
def qwen4(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen4")
    return folder, write_checkpoint("qwen4_exp_text", folder)


@pytest.mark.parametrize("kind", FAMILIES)
def test_logits_match_with_each_class_on_the_drive(kind, tmp_path):
    tokens = tokens_with_an_end()
    expected = write_checkpoint(kind, tmp_path)(tokens).logits
    with tierline.Model(tmp_path) as store:
        classes = {weight.weight_class for weight in store.weights.values()}
    assert len(classes) == 8 or kind != "qwen4_exp_text"
    for on_drive in classes:
        model = tierline.from_pretrained(
            tmp_path, activations="exact", kv_ram="16M", pin={on_drive: "nvme"}
        )
        assert all(parameter.ndim != 2 for parameter in model.parameters())
        assert_close(model(tokens).logits, expected)
        assert_close(stepwise_logits(model, tokens, StoreCache(model)), expected)
        counts = model.tierline.counts()[on_drive]
        assert counts.read_bytes > 0, on_drive
        model.tierline.close()


def test_attention_gathers_only_the_chosen_blocks(tmp_path):
    folder = tmp_path / "model"
    plain = write_checkpoint(
        "qwen4_exp_text", folder, head_dim=1024, indexer_head_dim=1024, indexer_n_heads=4
    )
    tokens = tokens_with_an_end(1204)
    model = tierline.from_pretrained(folder, kv_ram="16M", kv_folder=tmp_path)
    cache = StoreCache(model)
    model(tokens[:, :1200], cache=cache)
    before = model.tierline.counts()["kv"]
    logits = stepwise_logits(model, tokens[:, 1200:], cache, prompt=1)
    after = model.tierline.counts()["kv"]
    assert_close(logits, plain(tokens).logits[:, 1200:])
    # Four steps of two layers. Each takes 3 blocks of the 300, and the tail unless it is empty.
    blocks = 2 * (4 + 4 + 4 + 3)
    assert after.hits + after.misses - before.hits - before.misses == blocks
    assert 0 < after.read_bytes - before.read_bytes <= blocks * 4 * (2 * 2 * 1024 * 4)


@pytest.mark.parametrize("kv_ram", [None, "16M"])
@pytest.mark.parametrize("kind", ["qwen4_exp_text", "qwen3_moe"])
def test_generate_with_padding_beams_and_drafts(kind, kv_ram, tmp_path):
    plain = write_checkpoint(kind, tmp_path)
    model = tierline.from_pretrained(tmp_path, kv_ram=kv_ram)
    batch = tokens_with_an_end(42).view(2, 21)
    batch[1, :6] = 0
    for tokens, options in (
        (batch, {}),
        (batch, {"num_beams": 2}),
        (batch[:1, :7].repeat(1, 3), {"prompt_lookup_num_tokens": 3}),
    ):
        ask = {"attention_mask": tokens != 0, **GREEDY, **options}
        assert model.generate(tokens, **ask).equal(plain.generate(tokens, **ask)), options
    assert (model.tierline.counts()["kv"].hits > 0) == bool(kv_ram)


def test_a_copied_cache_shares_its_prefix(qwen4):
    folder, plain = qwen4
    model, tokens = tierline.from_pretrained(folder, kv_ram="16M"), tokens_with_an_end()
    cache = StoreCache(model)
    model(tokens[:, :30], cache=cache)
    held = model.tierline.counts()["kv"].resident_bytes
    other = copy.deepcopy(cache)
    assert model.tierline.counts()["kv"].resident_bytes == held > 0
    model(tokens[:, :10], cache=other)
    assert_close(model(tokens[:, 30:], cache=cache).logits, plain(tokens).logits[:, 30:])


def test_tokens_stream_from_another_thread_and_their_rows_come_early(qwen4):
    folder, plain = qwen4
    model, tokens = tierline.from_pretrained(folder, pin={"table": "nvme"}), tokens_with_an_end()
    streamer = transformers.TextIteratorStreamer(word_tokenizer(), skip_prompt=True, timeout=300)
    thread = threading.Thread(
        target=model.generate, args=(tokens,), kwargs={"streamer": streamer, **GREEDY}
    )
    thread.start()
    pieces = list(streamer)
    thread.join()
    assert len(pieces) >= 12
    assert "".join(pieces) == word_tokenizer().decode(plain.generate(tokens, **GREEDY)[0, 40:])
    assert model.tierline.counts()["table"].guesses_used > 0


def test_the_published_layout_with_a_vision_tower_and_a_draft_layer(qwen4, tmp_path):
    folder, plain = qwen4
    tensors = {"model.visual.blocks.0.attn.qkv.weight": torch.ones(2048, 1024)}
    for shard in folder.glob("*.safetensors"):
        for name, tensor in load_file(shard).items():
            tensors[name.replace("model.", "model.language_model.", 1)] = tensor
            if "layers.1." in name:
                tensors[name.replace("model.layers.1", "mtp.layers.0")] = -tensor
    save_file(tensors, tmp_path / "model.safetensors")
    text = json.loads((folder / "config.json").read_text())
    (tmp_path / "config.json").write_text(
        json.dumps({"model_type": "qwen4_exp", "text_config": text})
    )
    model, tokens = tierline.from_pretrained(tmp_path), tokens_with_an_end()
    assert_close(model(tokens).logits, plain(tokens).logits)
    assert not [name for name in model.tierline.weights if "visual" in name or "mtp" in name]


@pytest.mark.parametrize(
    ("kind", "changes", "cause"),
    [
        (
            "gpt_oss",
            {"num_local_experts": 4, "intermediate_size": 32, "num_experts_per_tok": 2},
            "does not compute",
        ),
        ("mixtral", {"hidden_act": "gelu"}, "does not compute"),
    ],
)
def test_experts_that_compute_something_else_are_refused(kind, changes, cause, tmp_path):
    write_checkpoint(kind, tmp_path, **changes)
    with pytest.raises(tierline.Error, match=cause):
        tierline.from_pretrained(tmp_path)


def test_other_mistakes_are_named(qwen4, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.gguf"):
        tierline.from_pretrained("absent.gguf")
    with pytest.raises(tierline.Error, match="smallest that can"):
        tierline.from_pretrained(qwen4[0], ram="1M")
    with pytest.raises(tierline.Error, match="no tensor"):
        tierline.from_pretrained(qwen4[0], classes="expert,spine")
    model = tierline.from_pretrained(qwen4[0])
    with pytest.raises(ValueError, match="kv_ram"):
        StoreCache(model)
    with pytest.raises(tierline.Error, match="without them"):
        model.save_pretrained(tmp_path)


def word_tokenizer():
    inner = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({f"w{i}": i for i in range(500)}, "w1")
    )
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token=f"w{END}", chat_template="{{ messages[0].content }}"
    )


def test_transformers_serve_streams_from_a_packed_file(qwen4, tmp_path):
    packed = tmp_path / "packed.gguf"
    tierline.pack(qwen4[0], packed, {"expert": "Q4G128"})
    word_tokenizer().save_pretrained(tmp_path)
    tokens = tierline.from_pretrained(packed).generate(
        torch.tensor([[20, 21, 22]]), max_new_tokens=8, do_sample=False
    )
    launcher = (sys.executable, "-m", "tierline.hf.serve", packed, "--tokenizer", tmp_path)
    with started((*launcher, "--kv-ram", "16M", "--", "--host", "127.0.0.1")) as server:
        client = openai.OpenAI(
            base_url=f"{server.url}/v1",
            api_key="none",
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )
        chunks = client.chat.completions.create(
            model=str(packed),
            messages=[{"role": "user", "content": "w20 w21 w22"}],
            max_tokens=8,
            temperature=0,
            stream=True,
        )
        text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)
    assert text.split() == word_tokenizer().decode(tokens[0, 3:], skip_special_tokens=True).split()
