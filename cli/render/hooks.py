"""What the commands say of `--on-end`."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from pilotage.core.text import printable
from pilotage.records import HookRecord

_TAIL_BYTES, _TAIL_LINES = 8192, 20
_STATES = {
    "due": "has not started yet. It needs a matcher, whose log would say why it cannot",
    "running": "is running",
    "failed": "failed",
}


def hook_lines(hooks: Iterable[HookRecord], *, with_output: bool) -> Iterator[str]:
    """Of one that has succeeded, only its output is worth a word."""
    for hook in hooks:
        title = f"The --on-end of batch {hook.batch}"
        tail = _tail(hook.output) if with_output and hook.output else []
        if hook.state in _STATES:
            reason = f": {printable(hook.reason)}" if hook.reason else ""
            place = f" Its output is in {printable(hook.output)}" if hook.output else ""
            yield f"{title} {_STATES[hook.state]}{reason}.{place}"
        elif tail:
            yield f"{title} printed:"
        yield from (f"    | {printable(os.fsdecode(line).expandtabs(), 300)}" for line in tail)


def _tail(path: str) -> list[bytes]:
    with suppress(OSError), open(path, "rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        return file.read(_TAIL_BYTES).rstrip().splitlines()[-_TAIL_LINES:]
    return []
