"""A user's program in a process of its own, and whatever it leaves behind."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from commands import PATIENCE
from waiting import wait_until


class Programs:
    """Runs them in `folder`, with `folder/tmp` for temporary files."""

    def __init__(self, folder):
        self.folder, self.tmp = folder, folder / "tmp"
        self.tmp.mkdir()
        self.env = dict(os.environ, TMPDIR=str(self.tmp), PROGRAM_UNDER_TEST=str(folder))
        self._started = []

    def start(self, *argv, **env):
        log = self.folder / f"program-{len(self._started)}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                list(map(str, argv)),
                cwd=self.folder,
                env=self.env | env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        process.log = log
        self._started.append(process)
        return process

    def run(self, *argv, exit_code=0, **env):
        """What it printed."""
        process = self.start(*argv, **env)
        assert process.wait(2 * PATIENCE) == exit_code, process.log.read_text()
        return process.log.read_text()

    def wait_for_file(self, process, name):
        wait_until(lambda: (self.folder / name).exists() or process.poll() is not None, PATIENCE, name)
        assert (self.folder / name).exists(), process.log.read_text()

    def descendants(self):
        """The command lines of all that inherited the programs' environment."""
        mark, found = b"PROGRAM_UNDER_TEST=" + os.fsencode(self.folder), []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if mark in (process / "environ").read_bytes().split(b"\0"):
                    found.append((process / "cmdline").read_bytes()[:80])
        return found

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()


@pytest.fixture
def programs(tmp_path):
    started = Programs(tmp_path)
    yield started
    started.close()
