"""A child's exit as something to poll for. Linux 4.18 and conda's Python have no `pidfd_open`."""

import os
import threading
from contextlib import suppress

from pilotage.core.process.signals import start_without_signals


def exit_descriptor(pid: int) -> int:
    """A descriptor that turns readable when the child has exited. The child is left to be reaped."""
    exited, inlet = os.pipe()

    def watch() -> None:
        with suppress(ChildProcessError):  # It has been reaped already.
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        os.write(inlet, b".")
        os.close(inlet)

    start_without_signals(threading.Thread(target=watch, daemon=True))
    return exited
