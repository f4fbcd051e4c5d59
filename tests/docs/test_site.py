"""MkDocs builds the manual in strict mode, which also checks its links and their anchors."""

import html
import re
import subprocess
import sys

import pytest

from manual import ROOT, every_command


@pytest.fixture
def site(tmp_path):
    folder = tmp_path / "site"
    command = [sys.executable, "-P", "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    return folder


def test_the_site_has_every_command_and_flag_and_loads_nothing_from_other_hosts(site):
    page = html.unescape((site / "reference/options.html").read_text())
    sections = re.split(r"<h\d", page)
    for path, command in every_command():
        [section] = [text for text in sections if f'<code class="language-text">{path} [OPTIONS]' in text]
        shown = [option for option in command.params if not getattr(option, "hidden", True)]
        assert [flag for option in shown for flag in option.opts if flag not in section] == [], path
        assert "\b" not in section and "```" not in section, path

    loads = r"""(?:<link\b[^>]*\bhref=|\bsrc=|url\(|@import\s)\s*["']?(?:https?:)?//[^\s"')]*"""
    files = [*site.rglob("*.html"), *site.rglob("*.css")]
    assert [(file.name, url) for file in files for url in re.findall(loads, file.read_text())] == []
