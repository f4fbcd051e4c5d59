"""The files of one job on the node: its wrapper, its proxy, and its entry in the pilot's configuration."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from DIRAC.Core.Utilities.ThreadScheduler import gThreadScheduler
from diraccfg import CFG


def remove_later(paths: Iterable[str], cleanup: ExitStack) -> None:
    for path in map(os.path.abspath, paths):
        with suppress(OSError):
            cleanup.callback(_remove_unless_rewritten, path, os.stat(path).st_mtime_ns)


def _remove_unless_rewritten(path: str, written: int) -> None:
    # A job that is matched again has its new wrapper under the same name.
    with suppress(OSError):
        if os.stat(path).st_mtime_ns == written:
            os.unlink(path)


def keep_proxy(proxy: str, period: int, renew: Callable[[str], object], cleanup: ExitStack) -> str:
    """A private file, renewed for as long as the job runs. Its folder takes what a renewal leaves."""
    folder = tempfile.mkdtemp(prefix="pilotage-proxy-")
    cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
    path = Path(folder, "proxy")
    path.touch(0o600)
    path.write_text(proxy)
    renewal = gThreadScheduler.addPeriodicTask(period, renew, taskArgs=(str(path),))
    if not renewal["OK"]:
        raise OSError(f"cannot schedule the renewal of its proxy: {renewal['Message']}")
    cleanup.callback(gThreadScheduler.removeTask, renewal["Value"])
    return str(path)


def publish_processors(configuration: str, job_id: str, processors: int) -> None:
    """Where a payload's `getNumberOfJobProcessors` looks. Running wrappers never see half a file."""
    path = os.path.realpath(configuration)
    limits = {"Resources": {"Computing": {"JobLimits": {job_id: {"NumberOfProcessors": str(processors)}}}}}
    merged = CFG().loadFromFile(path).mergeWith(CFG().loadFromDict(limits))
    draft = Path(f"{path}.new")
    draft.touch(0o600)
    draft.write_text(str(merged))
    shutil.copymode(path, draft)
    draft.replace(path)
