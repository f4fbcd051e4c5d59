"""State folders for a tool that needs a new one for each run, of which only the latest are kept."""

import re
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from pilotage.core.errors import PilotageError
from pilotage.store.faults import folder_error
from pilotage.store.folder import StateFolder
from pilotage.store.ownership import last_beat, read_claim

_KEPT = 5
_NAME = re.compile(r"\d{4}-\d\d-\d\dT\d{6}-\w{8}")
_TIME_TO_START = 600.0
_LONGEST_SILENCE = 24 * 3600.0


def new_run_folder(parent: Path) -> Path:
    """Also removes those of earlier runs, but for the last few to end."""
    try:
        parent.mkdir(parents=True, exist_ok=True)
        _remove_old(parent)
        return Path(tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%dT%H%M%S-"), dir=parent))
    except OSError as error:
        raise folder_error(f"cannot make a state folder in {StateFolder(parent)}", error) from None


def _remove_old(parent: Path) -> None:
    ended = []
    for path in parent.iterdir():
        with suppress(OSError, PilotageError):  # One that cannot be examined stays.
            if _NAME.fullmatch(path.name) and not path.is_symlink():
                folder = StateFolder(path.absolute())
                if (ended_at := _ended_at(folder)) is not None:
                    ended.append((folder.has_store(), ended_at, path))
    for *_, path in sorted(ended)[:-_KEPT]:
        shutil.rmtree(path, ignore_errors=True)


def _ended_at(folder: StateFolder) -> float | None:
    """None if the run may still be going on."""
    claim, changed_at = read_claim(folder), folder.path.stat().st_mtime
    if claim is None:
        patience = 0.0 if folder.has_store() else _TIME_TO_START
    elif claim.alive:
        return None
    else:  # A dead matcher may be about to be restarted, and of another host's only its beats can be seen.
        changed_at = max(changed_at, (last_beat(folder, claim) or 0) / 1e9)
        patience = _LONGEST_SILENCE if claim.may_be_alive else _TIME_TO_START
    return changed_at if time.time() - changed_at >= patience else None
