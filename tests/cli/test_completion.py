"""Tab, pressed in real shells that were set up as docs/reference/commands.md says."""

import os
import re
import select
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from commands import COMMAND, PATIENCE

PAGE = (Path(__file__).resolve().parents[2] / "docs/reference/commands.md").read_text()
SHELLS = {
    "bash": (["--norc", "-i"], ""),
    "zsh": (["-f", "-i"], "autoload -Uz compinit && compinit -uD; bindkey -e; "),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_flags_and_files(shell, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}: run tests/testbed/install as root")
    flags, preamble = SHELLS[shell]
    (tmp_path / "tasks.txt").touch()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/pilotage").write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n')
    (tmp_path / "bin/pilotage").chmod(0o755)
    env = os.environ | {
        "PATH": f"{tmp_path}/bin:{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "TERM": "vt100",
    }
    keyboard, terminal = os.openpty()
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    process = subprocess.Popen(["setsid", "--ctty", shell, *flags], env=env, cwd=tmp_path, **streams)

    def type_line(keys):
        """Returns once the next prompt shows. Keys typed earlier would meet the terminal's own editing."""
        os.write(keyboard, keys.encode() + b"\n")
        shown = b""
        while not re.search(rb"<42>.*\x1b\[\?2004h|\x1b\[\?2004h.*<42>", shown.rpartition(b"\n")[2]):
            assert select.select([keyboard], [], [], PATIENCE)[0], shown
            shown += os.read(keyboard, 4096)

    try:
        setup = re.search(rf'^eval "\$\(_PILOTAGE_COMPLETE={shell}.*\)"', PAGE, re.MULTILINE)[0]
        type_line(f'{preamble}{setup}; PS1="<$((6 * 7))>"')
        # Ctrl-A goes to the start of the line, so that it is written down instead of run.
        for keys in ("pilotage fleet resu\t", "pilotage run --fre\t tas\t"):
            type_line(f"{keys}\x01echo >> typed ")
    finally:
        process.kill()
        process.wait()
        os.close(keyboard)
        os.close(terminal)
    assert (tmp_path / "typed").read_text() == "pilotage fleet resume\npilotage run --fresh tasks.txt\n"
