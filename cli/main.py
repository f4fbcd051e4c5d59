"""The `pilotage` command: sets the process up, runs one command, and turns failures into exit codes."""

import gc
import os
import signal
import sys
from typing import NoReturn

from pilotage.cli.render.console import prepare_streams, say
from pilotage.core.errors import InputError, PilotageError
from pilotage.core.text import printable


def main() -> NoReturn:
    # Imports make many objects and no garbage; looking through them is a tenth of a short command's time.
    gc.set_threshold(100_000)
    prepare_streams()
    _undo_locale_coercion()
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    exit_code = _exit_code_of(sys.argv[1:])
    gc.freeze()  # Spares the interpreter a last collection.
    sys.exit(exit_code)


def _exit_code_of(arguments: list[str]) -> int:
    try:
        from pilotage.cli.command_table import dispatch

        exit_code = dispatch(arguments)
        sys.stdout.flush()
    except PilotageError as error:
        say(f"pilotage: {error}")
        return error.exit_code
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except MemoryError:
        say("pilotage: out of memory; if the input is large, submit it in parts")
        return InputError.exit_code
    except OSError as error:
        place = f"{printable(str(error.filename))}: " if error.filename else ""
        say(f"pilotage: {place}{error.strerror or error}")
        return PilotageError.exit_code
    finally:
        _settle_stdout()
    return exit_code


def _settle_stdout() -> None:
    """Python would complain, as it exits, of output that cannot be written."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _undo_locale_coercion() -> None:
    """In the C locale Python sets LC_CTYPE for itself, and jobs must not inherit that."""
    if "LC_CTYPE" not in os.environ:
        return
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = file.read().split(b"\0")
    except OSError:
        return
    original = next((entry for entry in entries if entry.startswith(b"LC_CTYPE=")), None)
    if original is None:
        del os.environ["LC_CTYPE"]
    else:
        os.environb[b"LC_CTYPE"] = original.removeprefix(b"LC_CTYPE=")
