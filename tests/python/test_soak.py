"""Four clients on `serve` at its least budget. TIERLINE_SOAK_MINUTES makes it a long run."""

import json
import os
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from servers import OPENER, least_ram, served, stats

MINUTES = float(os.environ.get("TIERLINE_SOAK_MINUTES", "0"))
# Random weights would otherwise end early, or in the middle of a character.
ASCII_ONLY = {"logit_bias": [[65, 1e4]]}


def converse(server, seed):
    """A prompt, a second turn on it, and a stream that the client leaves."""
    chance = random.Random(seed)
    prompt = [chance.randrange(256) for _ in range(chance.randint(1, 60))]
    for turn in (prompt, prompt + prompt[:9]):
        count = chance.randint(1, 12)
        answer = server.post("/completion", prompt=turn, n_predict=count, **ASCII_ONLY)
        assert answer["tokens_predicted"] == count
    ask = {"prompt": prompt, "n_predict": 30, "stream": True, **ASCII_ONLY}
    with OPENER.open(server.url + "/completion", json.dumps(ask).encode(), timeout=600) as stream:
        assert stream.readline().startswith(b"data: ")


def held(server):
    process = Path(f"/proc/{server.process.pid}")
    resident = int(re.search(r"VmRSS:\s*(\d+)", (process / "status").read_text())[1]) << 10
    return resident, len(list((process / "fd").iterdir()))


def test_memory_stays_flat_and_no_request_fails(servable, tmp_path):
    budget, counters = least_ram(servable), tmp_path / "stats.json"
    end, samples = time.monotonic() + 60 * MINUTES, []
    with (
        served(servable, "--ram", budget, "--stats", counters) as server,
        ThreadPoolExecutor(4) as clients,
    ):
        while not samples or time.monotonic() < end:
            seeds = range(4 * len(samples), 4 * len(samples) + 4)
            list(clients.map(lambda seed: converse(server, seed), seeds))
            samples.append(held(server))
        assert server.peak_bytes() <= budget
        assert stats(counters)["expert"]["evictions"] > 0
    if MINUTES > 0:
        quarters = [samples[len(samples) * i // 4 : len(samples) * (i + 1) // 4] for i in range(4)]
        memory, files = zip(*(map(max, zip(*each, strict=True)) for each in quarters), strict=True)
        print(f"{12 * len(samples)} requests in {budget} bytes; by quarter {memory}, files {files}")
        assert memory[3] <= 1.01 * memory[1]
        assert files[3] <= files[1] + 4
