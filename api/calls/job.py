"""The program of a call's job. The result is synced before it exits, and so before the job is Done."""

import os
import pickle
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from pilotage.calls import files
from pilotage.core.pickling import Pickler, Raised, dumps


class _ResultPickler(Pickler):
    """A class of the script or notebook comes back as the reader's class of that name, if it has one.

    Otherwise `except MyError` and `isinstance` would fail in the next morning's program.
    """

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value.__module__ == "__main__" and "." not in value.__qualname__:
            return readers_class, (value.__qualname__, dumps(value))
        return super().reducer_override(value)


def readers_class(name: str, copy: bytes) -> object:
    own = getattr(sys.modules["__main__"], name, None)
    return own if isinstance(own, type) and own.__module__ == "__main__" else pickle.loads(copy)


def _load(pickles: Path, key: bytes) -> tuple[Any, Any]:
    with open(pickles, "rb") as file:
        sys.path[:] = dict.fromkeys([*pickle.loads(files.read_pickle(file, files.IMPORT_PATH)), *sys.path])
        function = pickle.loads(files.read_pickle(file, files.FUNCTION))
        return function, pickle.loads(files.read_pickle(file, key))


def _save(path: Path, mark: bytes, value: object) -> None:
    with files.create(path) as file:
        file.write(mark)
        _ResultPickler(file).dump(value)
        files.sync(file, path.parent)


def main() -> None:
    pickles, key, own_pid = Path(os.environ.pop(files.VARIABLE)), bytes.fromhex(sys.argv[1]), os.getpid()
    result = files.result_path(pickles.parent, os.environ["PILOTAGE_JOB_ID"], os.environ["PILOTAGE_ATTEMPT"])
    del sys.argv[1:]
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    try:
        function, (args, kwargs) = _load(pickles, key)
        value = function(*args, **kwargs)
        if os.getpid() == own_pid:  # A call that forks returns twice.
            _save(result, files.RETURNED, value)
    except BaseException as error:
        if os.getpid() != own_pid:
            raise
        raised = Raised.of(error, _ResultPickler)
        with suppress(OSError, ValueError):  # The call may have closed it.
            print(raised.traceback, end="", file=sys.stderr)
        _save(result, files.RAISED, raised)
        # A call's own exit code is kept for `requeue_on_exit`.
        code = error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else 0
        sys.exit(code % 256 or 1)
