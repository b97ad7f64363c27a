"""Starts llama-server on loopback, by itself or through `tierline serve`."""

import contextlib
import json
import re
import socket
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np

from conftest import BUILD, run

PROMPT = list(np.random.default_rng(2).integers(256, size=200).tolist())
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    def __init__(self, process, port, log):
        self.process, self.url, self._log = process, f"http://127.0.0.1:{port}", log

    def log(self):
        return Path(self._log.name).read_text(errors="replace")

    def post(self, path, **body):
        with OPENER.open(self.url + path, json.dumps(body).encode(), timeout=600) as answer:
            return json.load(answer)

    def wait_until_ready(self):
        while self.process.poll() is None:
            with contextlib.suppress(OSError):
                return OPENER.open(self.url + "/health").close()
            time.sleep(0.02)
        raise AssertionError(self.log()[:3000])

    def logits(self, lengths, prompt=PROMPT, words=300):
        """Log-probabilities after each length of one growing prompt, so that batches differ."""
        rows = []
        for length in lengths:
            ask = {"n_predict": 1, "n_probs": words, "temperature": 0, "id_slot": 0}
            # A lone byte of a longer character would be held back, with its probabilities.
            answer = self.post("/completion", prompt=prompt[:length], logit_bias=[[65, 1e4]], **ask)
            top = answer["completion_probabilities"][0]["top_logprobs"]
            rows.append([each["logprob"] for each in sorted(top, key=lambda each: each["id"])])
        return np.array(rows)

    def peak_bytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10


@contextlib.contextmanager
def started(command, after=()):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    words = list(map(str, (*command, "--port", port, *after)))
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(words, stdout=log, stderr=log) as process,
    ):
        try:
            server = Server(process, port, log)
            server.wait_until_ready()
            yield server
        finally:
            process.kill()


def stock_host(model, *options, program=BUILD / "llama-server"):
    first = re.sub(r"-\d{5}-of-", "-00001-of-", str(model))
    usual = ("--no-repack", "-c", 512, "-np", 4, "-kvu", "-ub", 256, "-ctxcp", 2)
    return started((program, "-m", first, *usual, *options))


def serve_line(model, *options):
    return ("serve", model, "--always", "--ctx", 512, *options)


def served(model, *options, host=(), program="tierline"):
    return started((BUILD / program, *serve_line(model, *options)), ("--", "-ub", 256, *host))


def least_ram(model, *options):
    refusal = run(*serve_line(model, *options), "--ram", "1M", "--", "-ub", 256, status=1).stderr
    return int(re.search(r"smallest that can is (\d+) MiB", refusal)[1]) << 20


def serve_plan(model, *options, host=()):
    return json.loads(run("serve", model, "--dry-run", "--json", *options, "--", *host).stdout)


def stats(path):
    """Those from after this call."""
    for _ in range(2):
        before = path.stat().st_mtime_ns
        while path.stat().st_mtime_ns == before:
            time.sleep(0.02)
    return json.loads(path.read_text())["classes"]
