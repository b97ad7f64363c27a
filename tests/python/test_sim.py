import shutil

import pytest
from playwright.sync_api import sync_playwright

from conftest import DATA, SMALL, report, run

DESKTOP = ("--gpu", "rtx4070", "--ram", "16G")


def counts(result):
    return result["misses"], result["evictions"], result["miss_rate"]


@pytest.mark.parametrize("build", ["mach2", "gyro-s"])
def test_misses_are_the_runtimes(build, tmp_path):
    model = tmp_path / "model.gguf"
    run("synth", build, *SMALL, "-o", model)
    for ram, prompt, seed in (("100M", 0, 1), ("220M", 0, 2), ("220M", 70, 3), ("260M", 20, 4)):
        line = (model, "--ram", ram, "--prompt", prompt, "--tokens", 40, "--seed", seed)
        real = report("replay", *line, "--prediction", "off")
        simulated = report("sim", *line)
        assert counts(simulated) == counts(real), line
        assert simulated["expert_read_bytes"] == real["classes"]["expert"]["read_bytes"]
        assert real["evictions"] > 0


def test_misses_are_the_runtimes_on_a_recorded_trace(tmp_path):
    trace, model = DATA / "traces/gpt-oss-20b.safetensors", tmp_path / "model.gguf"
    if not trace.exists():
        pytest.skip(f"{trace} is absent")
    run("synth", "mach2", "--like-trace", trace, *SMALL[4:], "-o", model)
    line = (model, "--trace", trace, "--tokens", 24, "--ram", "1500M", "--form", "packed")
    real = report("replay", *line, "--prediction", "off")
    assert counts(report("sim", *line)) == counts(real)
    assert real["evictions"] > 0


def test_footprints_grow_to_the_plan_and_no_further():
    result = report("sim", "mach2", *DESKTOP, "--ctx", 512, "--sequences", 2, "--tokens", 512)
    assert result["samples"][-1]["token"] == 1024
    for tier in ("vram", "ram"):
        sizes = [sample[f"{tier}_bytes"] for sample in result["samples"]]
        assert sizes[0] < 0.6 * sizes[-1]
        assert 0.9 < max(sizes) / result["tiers"][tier]["bytes"] <= 1


def test_the_simulated_speed_is_near_the_plans():
    for machine in (DESKTOP, ("--cpu", "5900x", "--ram", "8G")):
        result = report("sim", "mach2", *machine, "--tokens", 1500)
        assert result["decode_tok_s"] == pytest.approx(
            result["predicted"]["decode_tok_s"], rel=0.15
        )


def test_a_sweep_shows_where_a_class_moves():
    result = report("sim", "gyro-m", "--cpu", "5900x", "--tokens", 1, "--sweep")
    points = {point["at"] >> 30: point for point in result["sweeps"]["ram"]}
    assert points[2]["bottleneck"] == "drive"
    assert points[max(points)]["decode_tok_s"] > 4 * points[2]["decode_tok_s"]
    assert any("expert" in point["change"] for point in points.values())


def test_the_page_in_a_browser(mach2, tmp_path):
    hostile = tmp_path / "<img src=x onerror=alert(1)>&amp;.gguf"
    hostile.symlink_to(mach2)
    file = tmp_path / "page.html"
    line = ("mach2", "gyro-s", hostile, *DESKTOP, "--ctx", "8k", "--tokens", 60)
    models = report("sim", *line, "--html", file)["models"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(file.as_uri())
        assert (requests, complaints) == ([file.as_uri()], [])
        assert page.locator("img, script").count() == 0
        assert str(hostile) in page.title()

        for tier in ("VRAM", "RAM"):
            chart = page.get_by_role("img", name=f"Decode tok/s against {tier}")
            assert chart.locator("polyline").count() == 3
            assert all(
                line.bounding_box()["width"] > 40 for line in chart.locator("polyline").all()
            )
        section = page.locator("section").first
        assert section.get_by_role("img", name="Footprint by tier").is_visible()
        vram = models[0]["classes"]["expert"]["vram_bytes"] / 2**30
        assert f"{vram:.2f} GiB" in section.get_by_role("row", name="expert").first.inner_text()
        ledger = section.locator(".table").first
        assert ledger.evaluate("table => table.scrollWidth <= table.clientWidth")
        for width in (1400, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
