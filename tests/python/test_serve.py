"""`tierline serve` as its users meet it."""

import os
import shutil
import signal
import subprocess
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest

from conftest import BUILD, run
from servers import PROMPT, least_ram, serve_plan, served, started, stats
from small_gguf import add_mtp_layer, write_moe, write_qwen4exp

# Random weights would write bytes that are no text.
LETTERS = {"logit_bias": [[letter, 100] for letter in range(ord("a"), ord("z"))]}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_moe(tmp_path_factory.mktemp("served") / 'a "model" \\ here.gguf', "qwen3moe")


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def chat(server, messages, **options):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)
    ask = {"model": "any", "max_tokens": 12, "temperature": 0, "extra_body": LETTERS}
    return client.chat.completions.create(messages=messages, **ask, **options)


def test_four_clients_stream_at_once_and_a_second_turn_reuses_its_prefix(servable):
    def stream(number):
        chunks = chat(server, [{"role": "user", "content": f"Question {number}"}], stream=True)
        return [
            chunk.choices[0].delta.content for chunk in chunks if chunk.choices[0].delta.content
        ]

    with served(servable, "--ram", least_ram(servable)) as server:
        with ThreadPoolExecutor(4) as clients:
            assert [len(answer) for answer in clients.map(stream, range(4))] == [12] * 4
        turn = [{"role": "user", "content": "Tell me about tiers. " * 4}]
        first = chat(server, turn)
        turn += [first.choices[0].message.to_dict(), {"role": "user", "content": "More."}]
        reused = chat(server, turn).usage.prompt_tokens_details.cached_tokens
    assert reused >= first.usage.prompt_tokens - 8


def test_a_failed_read_fails_one_request_and_not_the_next(model, tmp_path):
    copy = tmp_path / "copy.gguf"
    shutil.copy(model, copy)
    with served(copy, "--pin", "expert=nvme") as server:
        expected = server.logits((30,))
        os.truncate(copy, copy.stat().st_size // 2)
        with pytest.raises(urllib.error.HTTPError, match="500"):
            server.logits((30,), PROMPT[50:])
        assert "copy.gguf is truncated" in server.log()
        with copy.open("r+b") as file:
            file.write(model.read_bytes())
        np.testing.assert_array_equal(server.logits((30,)), expected)


def test_statistics_grow_while_it_runs(model, tmp_path):
    counters = tmp_path / 'my "stats".json'
    with served(model, "--pin", "expert=nvme", "--stats", counters) as server:
        before = stats(counters)["expert"]["read_bytes"]
        server.logits((30,))
        assert stats(counters)["expert"]["read_bytes"] > before
    assert "will not be replaced" in run("serve", model, "--stats", model, status=1).stderr


@pytest.mark.parametrize("kind", ["file", "mtp"])
def test_a_draft_passes_through_and_changes_no_text(kind, model, tmp_path):
    if kind == "mtp":
        model = add_mtp_layer(write_qwen4exp(tmp_path / "plain.gguf"), tmp_path / "mtp.gguf")
    ask = {"prompt": PROMPT[:20], "n_predict": 8, "temperature": 0, **LETTERS}
    with served(model, "--pin", "expert=nvme") as server:
        plain = server.post("/completion", **ask)
    draft = ("--draft", model if kind == "file" else "mtp")
    with served(model, "--pin", "expert=nvme", *draft) as server:
        drafted = server.post("/completion", **ask)
    assert drafted["timings"]["draft_n"] > 0
    assert drafted["content"] == plain["content"]


def test_signals_and_the_exit_status_are_the_hosts(model):
    with served(model) as server:
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait() == 0
    assert "--no-such" in run("serve", model, "--always", "--", "--no-such", status=1).stderr


def test_a_stock_model_that_fits_is_left_to_the_host(model, servable):
    alone = serve_plan(model, "--ram", "4G", host=("--no-mmap",))
    assert (alone["tiered"], alone["environment"]) == (False, {})
    assert alone["command"][alone["command"].index("--host") + 1] == "127.0.0.1"
    assert serve_plan(servable, "--ram", "4G")["tiered"]


def test_what_is_passed_to_the_host_is_counted(servable):
    usual = serve_plan(servable, "--ram", "4G")
    passed = serve_plan(servable, "--ram", "4G", host=("-cram", 1024, "-ub", 64, "-np", 8))
    assert passed["host"]["saved_bytes"] == 2 * usual["host"]["saved_bytes"] + (1 << 30)
    assert passed["micro_batch"] == 64 < usual["micro_batch"]
    assert "--cache-ram" in run("serve", servable, "--", "-cram", -1, status=1).stderr


def test_options_that_defeat_tiering_are_named(servable, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_CPU_MOE", "1")
    refusal = run(
        "serve", servable, "--", "--no_mmap", "-lm", "mlock", "-ot", "x=CPU", status=1
    ).stderr
    assert all(name in refusal for name in ("--no_mmap", "-lm", "-ot", "LLAMA_ARG_CPU_MOE"))


def test_a_model_that_would_abort_the_host_is_refused(mach2):
    assert "at least 4 layers" in run("serve", mach2, status=1).stderr


def test_the_plug_in_works_without_serve(model, tmp_path, monkeypatch):
    monkeypatch.setenv("GGML_BACKEND_PATH", str(BUILD / "libggml-tierline.so"))
    monkeypatch.setenv("TIERLINE", f"ram=48M stats={tmp_path / 'stats.json'}")
    line = (BUILD / "llama-server", "-m", model, "-ot", ".=TIERLINE", "--no-warmup", "--fit", "off")
    with started(line) as server:
        server.logits((30,))
        assert stats(tmp_path / "stats.json")["expert"]["misses"] > 0
    for settings, more, message in (
        ("ram=1M", (), "the smallest that can"),
        ("lots", (), "such as ram=11G"),
        ("ram=1G", ("--load-mode", "none"), "must map its model"),
    ):
        monkeypatch.setenv("TIERLINE", settings)
        assert message in run(*line[1:], *more, program="llama-server", status=1).stderr


def test_a_host_of_another_version_gets_a_message(servable):
    other = os.environ | {"LD_PRELOAD": str(BUILD / "libother_version.so")}
    done = subprocess.run([BUILD / "tierline", "serve", servable], env=other, capture_output=True)
    assert (done.returncode, b"this host has 0.0.1" in done.stderr) == (1, True)
