"""The manual's examples, run as they are written, and its links."""

import re
import shlex
import subprocess

import pytest

from checkpoints import write_checkpoint
from conftest import ROOT, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# Those of performance.md write tens of gigabytes.
COMMANDS = [
    line
    for page in PAGES
    if page.name != "performance.md"
    for line in re.findall(
        r"(?m)(?:^|`)(?:build/)?tierline ([a-z]+ [a-z][^`\n]* --[^`\n]*)", page.read_text()
    )
]


def examples(language):
    return [
        pytest.param(code, id=f"{page.stem}-{index}")
        for page in PAGES
        for index, code in enumerate(
            re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())
        )
    ]


@pytest.mark.parametrize("code", examples("python"))
def test_a_python_example_runs(code, mach2, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.gguf").symlink_to(mach2)
    write_checkpoint("qwen3_moe", tmp_path / "checkpoint")
    exec(code, {})
    assert capsys.readouterr().out or (tmp_path / "calibrated.gguf").exists()


@pytest.mark.parametrize("code", examples("c"))
def test_a_c_example_compiles(code):
    names = """
        tierline_model* model; tierline_sequence* sequence; void *stream, *rows, *out;
        int64_t state_bytes, tokens, width, *chosen_blocks; int32_t lane, layer, *ids;
        float *x, *y, *weights; void run_shared_expert(float*, void*);
    """
    program = f"#include <tierline/tierline.h>\n{names}\nvoid example(void) {{\n{code}}}\n"
    flags = ("-fsyntax-only", "-Wall", "-Werror", "-I", ROOT / "runtime/include")
    subprocess.run(["cc", *flags, "-xc", "-"], input=program, text=True, check=True)


@pytest.mark.parametrize("code", examples("json"))
def test_a_machine_file_plans(code, tmp_path):
    (tmp_path / "machine.json").write_text(code)
    assert "decode" in run("plan", "mach2", "--machine", tmp_path / "machine.json").stdout


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_runs(line, servable, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.gguf").symlink_to(servable)
    write_checkpoint("qwen3_moe", tmp_path / "checkpoint")
    command, *words = shlex.split(line, comments=True)
    done = run(command, *["--dry-run"] * (command == "serve"), *words)
    assert done.stdout or done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
