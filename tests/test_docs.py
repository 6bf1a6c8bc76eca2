"""Runs each page's ```python blocks, and the `pccore` lines of its ```sh blocks, in order."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from pccore.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def run_commands(script):
    for line in script.replace("\\\n", " ").splitlines():
        if line.startswith("pccore "):
            assert "--address" not in line, f"Put an example that needs a cluster in a ```console block: {line}"
            assert main(shlex.split(line, comments=True)[1:]) == 0, line


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "datasets", tmp_path / "datasets")
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        if block[1] == "sh":
            run_commands(block[2])
        else:
            lines_above = "\n" * text.count("\n", 0, block.start(2))  # So that a traceback shows the page's line.
            exec(compile(lines_above + block[2], page, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
