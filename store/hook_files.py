"""The folder of each run of a hook. Whoever makes it runs the line, so the line never runs twice."""

import re
import shutil
import time
from pathlib import Path
from zlib import crc32

from msgspec import Struct

from pilotage.core.model.hooks import HookRow
from pilotage.core.process.identity import ProcessIdentity
from pilotage.store.folder import StateFolder, encode_json, load_json, replace_file

_SLACK_SECONDS = 60.0


class HookRun(Struct, frozen=True):
    """What the process that runs a hook says of it."""

    process: ProcessIdentity
    is_over: bool = False
    exit_code: int | None = None
    problem: str | None = None
    """Why it did not succeed."""


class HookFiles:
    """Those of a hook's latest end."""

    def __init__(self, folder: StateFolder, row: HookRow) -> None:
        assert row.end is not None
        self._path = folder.hooks / f"{row.batch}-{crc32(row.token.encode()):08x}" / str(row.end.number)
        self._state, self.output = self._path / "state.json", self._path / "output"
        self._timeout = row.hook.timeout

    def claim(self) -> bool:
        """False if another process has. Only the state folder itself is not made, should it be gone."""
        for parent in (self._path.parents[1], self._path.parent):
            parent.mkdir(mode=0o700, exist_ok=True)
        try:
            self._path.mkdir(mode=0o700)
        except FileExistsError:
            return False
        return True

    def release(self) -> None:
        """For a claim under which nothing was run."""
        shutil.rmtree(self._path, ignore_errors=True)

    def write(self, run: HookRun) -> None:
        replace_file(self._state, encode_json(run), durable=True)

    def read(self) -> HookRun | None:
        """None until it is claimed. One whose process has vanished is over, with no exit code."""
        try:
            age = time.time() - self._path.stat().st_mtime
        except FileNotFoundError:
            return None
        run = load_json(self._state, HookRun)
        patience = _SLACK_SECONDS + (self._timeout if run else 0)
        run = run or HookRun(ProcessIdentity("", 0))
        is_alive = run.process.is_alive()
        if run.is_over or is_alive or (is_alive is None and age < patience):
            return run
        last_word = load_json(self._state, HookRun)  # It may have ended in good order since the first look.
        if last_word and last_word.is_over:
            return last_word
        return HookRun(run.process, True, problem="its process vanished, so it may not have run to its end")


def hook_folders(folder: StateFolder) -> dict[Path, int]:
    """Each with the number of its batch."""
    named = ((path, re.fullmatch(r"([0-9]+)-[0-9a-f]{8}", path.name)) for path in folder.hooks.glob("*"))
    return {path: int(match[1]) for path, match in named if match}
