"""A child's exit as something to poll for. Linux 4.18 and conda's Python have no `pidfd_open`."""

import os
import signal
import threading
from contextlib import suppress


def exit_descriptor(pid: int) -> int:
    """A descriptor that turns readable when the child has exited. The child is left to be reaped."""
    exited, inlet = os.pipe()

    def watch() -> None:
        with suppress(ChildProcessError):  # It has been reaped already.
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        os.write(inlet, b".")
        os.close(inlet)

    # The thread inherits the mask. A signal that it took would not wake the main thread.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        threading.Thread(target=watch, daemon=True).start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return exited
