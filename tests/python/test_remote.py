import json

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

from conftest import report, run
from file_server import FileServer
from small_gguf import finish


@pytest.fixture(autouse=True)
def no_real_account(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("HF_TOKEN", "secret")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def builds(tmp_path):
    """Two builds of three shards each, the first with a header that takes several requests."""
    for build, dtype in (("F16", np.float16), ("F32", np.float32)):
        (tmp_path / build).mkdir()
        writer = gguf.GGUFWriter(
            tmp_path / build / f"my model-{build}.gguf", "llama", split_max_tensors=2
        )
        writer.add_token_list([f"token {index}" for index in range(50_000)])
        for layer in range(6):
            writer.add_tensor(f"blk.{layer}.attn_q.weight", np.zeros((1024, 1024), dtype))
        finish(writer)
    return tmp_path


def test_a_url_gives_the_local_plan_from_headers_alone(mach2):
    with FileServer(mach2.parent) as server:
        remote = report("plan", f"{server.url}/{mach2.name}?download=true", "--ram", "300M")
    local = report("plan", mach2, "--ram", "300M")
    assert remote["classes"] == local["classes"]
    assert remote["model"] == local["model"] | {"name": f"{server.url}/{mach2.name}"}
    assert server.sent_bytes < mach2.stat().st_size / 100
    assert server.tokens == {None}


def test_any_shard_leads_to_the_others(builds):
    with FileServer(builds) as server:
        url = f"{server.url}/F16/my model-F16-00002-of-00003.gguf"
        assert report("plan", url)["file_bytes"] == 6 << 21
        (builds / "F16/my model-F16-00003-of-00003.gguf").unlink()
        assert "00003-of-00003" in run("plan", url, status=1).stderr


def test_the_token_goes_to_the_hub_and_not_to_where_it_redirects(builds, monkeypatch):
    with FileServer(builds) as store, FileServer(builds, token="secret", redirect=store) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        for name in (
            "owner/model:f32",
            "hf.co/owner/model:F32",
            f"{hub.url}/owner/model/tree/main/F32",
            f"{hub.url}/owner/model/blob/main/F32/my%20model-F32-00001-of-00003.gguf",
        ):
            assert report("plan", name)["file_bytes"] == 6 << 22
        assert (hub.tokens, store.tokens) == ({"Bearer secret"}, {None})
        assert "my model-F16" in run("plan", "owner/model", status=1).stderr
        monkeypatch.setenv("HF_TOKEN", "wrong")
        assert "HF_TOKEN" in run("plan", "owner/model:f32", status=1).stderr


def test_a_checkpoint_by_name(tmp_path, monkeypatch):
    files = {}
    for layer in range(2):
        name = f"model.layers.{layer}.self_attn.q_proj.weight"
        files[name] = f"model-{layer + 1:05}-of-00002.safetensors"
        save_file({name: np.zeros((64, 64), np.float32)}, tmp_path / files[name])
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    config = {"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 4}
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": "llama"}))
    with FileServer(tmp_path) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        plan = report("plan", "owner/model")
    assert (plan["file_bytes"], plan["kv"]["bytes_per_token"]) == (2 * 64 * 64 * 4, 512)


def test_what_a_server_does_wrong_is_named(mach2, tmp_path):
    with FileServer(mach2.parent, takes_ranges=False) as server:
        assert "range requests" in run("plan", f"{server.url}/{mach2.name}", status=1).stderr
    (tmp_path / "page.gguf").write_text("<html>Sign in</html>")
    with FileServer(tmp_path) as server:
        assert "a web page" in run("plan", f"{server.url}/page.gguf", status=1).stderr
        absent = run("plan", server.url.replace("//", "//me:hush@") + "/m.gguf?key=hush", status=1)
    assert "no such file" in absent.stderr
    assert "hush" not in absent.stderr
