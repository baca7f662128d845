"""Runs the snippets of the README and the docs, page by page and in order.

A `python` block is run. In a `console` block, each `$ opdef ...` line is run and must print the lines
below it, where `...` stands for any text. It must succeed, unless it ends in `# exits with 1`. A block
marked `gpu` after its language needs a GPU.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("**/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def python(arguments, folder):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "COLUMNS": "200"}
    return subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)


def run_commands(page, folder):
    for session in blocks(page, "console"):
        for command, shown in re.findall(r"^\$ opdef (.*)\n((?:(?!\$ ).*\n)*)", session, re.MULTILINE):
            result = python(["-m", "opdef", *shlex.split(command, comments=True)], folder)
            printed = " ".join((result.stdout + result.stderr).split())
            assert result.returncode == (1 if command.endswith("# exits with 1") else 0), printed
            for line in shown.splitlines():
                assert re.search(".*".join(map(re.escape, " ".join(line.split()).split("..."))), printed), printed


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") or blocks(page, "console")], ids=lambda page: page.name
)
def test_snippets_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "snippets.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    result = python(["-W", "error", "snippets.py"], tmp_path)
    assert result.returncode == 0, result.stderr
    run_commands(page, tmp_path)


def test_a_command_that_fails_is_noticed(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    plugin = tmp_path / "examples/plugin/opdef_spd_sqrt.py"
    plugin.write_text(plugin.read_text(encoding="utf-8").replace("v.mH / 2", "v.mH / 3"), encoding="utf-8")
    with pytest.raises(AssertionError, match="spd_sqrt failed: gradient"):
        run_commands(ROOT / "docs/reference/checker.md", tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
