"""Runs the snippets of the README and the docs, page by page and in order.

A `python` block is run, and a `text printed` block must be part of what those print. In a `console` block, each
`$ opdef ...` line is run and must print the lines below it. It must succeed, unless it ends in `# exits with 1`.
In what is printed, `...` stands for any text. A block marked `gpu` after its language needs a GPU.
"""

import collections
import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *ROOT.glob("examples/*.md"), *sorted((ROOT / "docs").glob("**/*.md"))]


def page_id(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def python(arguments, folder):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "COLUMNS": "200"}
    return subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)


def assert_shows(printed, shown):
    printed = " ".join(printed.split())
    for line in shown.splitlines():
        assert re.search(".*".join(map(re.escape, " ".join(line.split()).split("..."))), printed), (line, printed)


def run_commands(page, folder):
    for session in blocks(page, "console"):
        for command, shown in re.findall(r"^\$ opdef (.*)\n((?:(?!\$ ).*\n)*)", session, re.MULTILINE):
            result = python(["-m", "opdef", *shlex.split(command, comments=True)], folder)
            printed = result.stdout + result.stderr
            assert result.returncode == (1 if command.endswith("# exits with 1") else 0), printed
            assert_shows(printed, shown)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") or blocks(page, "console")], ids=page_id
)
def test_snippets_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "snippets.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    result = python(["-W", "error", "snippets.py"], tmp_path)
    assert result.returncode == 0, result.stderr
    assert_shows(result.stdout, "".join(blocks(page, "text printed")))
    run_commands(page, tmp_path)


def test_a_command_that_fails_is_noticed(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    plugin = tmp_path / "examples/plugin/opdef_spd_sqrt.py"
    plugin.write_text(plugin.read_text(encoding="utf-8").replace("v.mH / 2", "v.mH / 3"), encoding="utf-8")
    with pytest.raises(AssertionError, match="spd_sqrt failed: gradient"):
        run_commands(ROOT / "docs/reference/checker.md", tmp_path)


def outside_blocks(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


@functools.cache
def anchors(page):
    """As GitHub makes them from the headings: it numbers the repeats."""
    seen, found = collections.Counter(), set()
    for heading in re.findall(r"^#+ (.*)", outside_blocks(page), re.MULTILINE):
        text = re.sub(r"\]\([^)]*\)", "", heading).strip().lower()
        anchor = re.sub(r"[^\w -]", "", text).replace(" ", "-")
        found.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return found


def broken_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)", re.sub(r"`[^`\n]*`", "", outside_blocks(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_somewhere(page):
    assert list(broken_links(page)) == []


def test_a_link_that_leads_nowhere_is_noticed(tmp_path):
    (tmp_path / "a.md").write_text("# `x.y`, and [z](b.md)\n## Twice\n## Twice\n```python\n# comment\n```\n")
    good, bad = ["a.md#xy-and-z", "a.md#twice-1", "#own"], ["a.md#comment", "a.md#twice-2", "#twice", "c.md"]
    (tmp_path / "b.md").write_text("# Own\n" + " ".join(f"[link]({link})" for link in good + bad))
    assert list(broken_links(tmp_path / "b.md")) == bad
