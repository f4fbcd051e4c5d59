"""The manual's pages, their code blocks, and a shell that follows a page as its reader would.

CONTRIBUTING.md describes the marks, which are HTML comments on the lines before a block.
"""

import os
import re
import signal
import socket
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import click

from pilotage.cli import command_table

ROOT = Path(__file__).resolve().parents[2]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text()
    for path in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
SHELL = {"sh", "bash", "shell", "zsh", "console"}
PYTHON = {"python", "py", "pycon"}

_BLOCK = re.compile(r"^((?:<!-- .* -->\n)*)( *)```(\w*).*\n((?:.*\n)*?)\2```$", re.MULTILINE)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_VARYING = {
    r".*consider a lower --cpus\.\n": "",  # A busy machine stretches a short job until this is said.
    r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d)?": "DATE",
    r"\b\d+(\.\d+)?(ms|[smhd])(\d+[smh])*\b": "DURATION",
    r"\b(pid|batch job|Slurm job) \d+": r"\1 ID",
    r"\b(n[1-4]|laptop|login)\b": "HOST",
    r"\b\d+(\.\d)?[KM]\b": "MEMORY",
    r"[ \t]+": " ",  # A column is as wide as its widest time.
}


@dataclass(frozen=True)
class Command:
    line: str
    output: str
    span: tuple[int, int]  # Where the output stands in the page.

    @property
    def exit_code(self):
        said = re.search(r"# exits with (\d+)$", self.line)
        return int(said[1]) if said else 0


@dataclass(frozen=True)
class Block:
    page: str
    language: str
    text: str
    start: int
    marks: dict[str, str]

    def __str__(self):
        line = PAGES[self.page].count("\n", 0, self.start)
        return f"{self.page}:{line}"

    @property
    def is_followed(self):
        """Whether the test of its page saves or runs it."""
        if self.marks.keys() & {"not run", "run by"}:
            return False
        return "file" in self.marks or self.language == "console"

    @property
    def commands(self):
        return [
            Command(found[1], found[2], (self.start + found.start(2), self.start + found.end(2)))
            for found in _COMMAND.finditer(self.text)
        ]


def blocks(page):
    return [
        Block(
            page, found[3], found[4], found.start(4), dict(re.findall(r"<!-- (.+?)(?:: (.*))? -->", found[1]))
        )
        for found in _BLOCK.finditer(PAGES[page])
    ]


def every_command(group=command_table.pilotage, path="pilotage"):
    for name in group.list_commands(None):
        yield f"{path} {name}", (command := group.get_command(None, name))
        if isinstance(command, click.Group):
            yield from every_command(command, f"{path} {name}")


def is_same_output(shown, printed, any_order=False):
    """Apart from times, hosts, IDs and measured memory. A line `...` stands for any lines."""

    def lines(text):
        for pattern, word in _VARYING.items():
            text = re.sub(pattern, word, text)
        found = [line.strip() for line in text.splitlines()]
        return sorted(found) if any_order else found

    pattern = "".join(r"(?:.*\n)*" if line == "..." else re.escape(line + "\n") for line in lines(shown))
    return re.fullmatch(pattern, "".join(line + "\n" for line in lines(printed))) is not None


class Shell:
    """One bash, so that `cd` and `export` last from one command to the next."""

    def __init__(self, folder, env, host):
        self._home, self._host = env["HOME"], host
        self._screen = Path(self._home, ".screen")
        self._bash = subprocess.Popen(
            ["bash", "--norc"],
            cwd=folder,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def run(self, line):
        """The exit code, and what the reader would see on `host`, with /home/you as their home."""
        self._screen.unlink(missing_ok=True)
        # Pilotage prints to a file that is appended to what it prints to a terminal, less the progress bar.
        print(f"{{ {line}\n}} </dev/null >>{self._screen} 2>&1; echo $?", file=self._bash.stdin, flush=True)
        exit_code = self._bash.stdout.readline()
        printed = self._screen.read_text().replace(self._home, "/home/you")
        assert exit_code, f"the shell ended at `{line}`:\n{printed}"
        for name in (socket.gethostname(), socket.gethostname().partition(".")[0]):
            printed = re.sub(rf"\b{re.escape(name)}\b", self._host, printed)
        return int(exit_code), printed

    def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self._bash.pid, signal.SIGTERM)
        self._bash.communicate()
