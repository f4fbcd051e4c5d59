"""A matcher that a command starts. It says "up", or why not, and then lets go of its output."""

import os
import sys
from pathlib import Path

import msgspec

from pilotage.core.errors import PilotageError
from pilotage.core.model.settings import Settings
from pilotage.core.protocol.messages import Refusal
from pilotage.core.protocol.requests import Attach
from pilotage.matcher.main import serve
from pilotage.store.ownership import Purpose


def _say_up(_: object) -> None:
    try:
        os.write(1, b"\nup\n")
    finally:
        nothing = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nothing, 1)
        os.dup2(nothing, 2)


def main() -> int:
    order = msgspec.json.decode(sys.argv[1], type=tuple[bytes, Settings, Purpose, Attach | None])
    try:
        return serve(Path(os.fsdecode(order[0])), *order[1:], on_ready=_say_up)
    except PilotageError as error:
        os.write(1, b"\n" + msgspec.json.encode(Refusal(str(error), error.kind)))
        return error.exit_code


if __name__ == "__main__":
    os._exit(main())  # All is closed by now, and the command that waits for this need not wait for more.
