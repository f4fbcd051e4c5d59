"""Progress on stderr, between jobs' output: a bar on a terminal, else a line each minute."""

import os
import stat
import sys
import threading
import time
from contextlib import suppress
from typing import Self

from pilotage.cli.render.console import STDERR, STDOUT, allows_colour, say, shown_counts
from pilotage.cli.render.summary import resume_lines
from pilotage.core.process.streams import write_all
from pilotage.core.units import format_duration
from pilotage.progress import Progress
from pilotage.records import Submission

LINE_SECONDS = 60.0
_REDRAW_SECONDS = 0.1
_OPEN_LINE_SECONDS = 1.0
_ERASE_LINE = b"\r\x1b[K"
_WIDEST_BAR, _NARROWEST_BAR = 30, 8
_STATES_SHOWN = ("Failed", "Killed", "Skipped", "Running", "Waiting", "Blocked")


class Display:
    """All that a waiting command prints. `output` may be called from another thread."""

    def __init__(self, *, prints_output: bool) -> None:
        # What goes down a pipe may come out on this terminal at any moment, in the middle of the bar.
        piped = prints_output and stat.S_ISFIFO(os.fstat(STDOUT).st_mode)
        self._animated = allows_colour(STDERR) and not piped
        self._shares_stdout = os.isatty(STDOUT) and os.isatty(STDERR)
        self._lock = threading.Lock()
        self._bar_is_shown = False
        self._line_open_since: float | None = None
        self._finished_before: int | None = None
        self._due = 0.0 if self._animated else LINE_SECONDS

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.notice(None)

    def output(self, data: bytes, stderr: bool) -> None:
        if not stderr and not self._shares_stdout:
            write_all(STDOUT, data)
        elif data:
            with self._lock:
                self._erase_bar()
                write_all(STDERR if stderr else STDOUT, data)
                self._line_open_since = None if data.endswith(b"\n") else time.monotonic()

    def submitted(self, submission: Submission) -> None:
        for line in resume_lines(submission, offer_fresh=True):
            self.notice(line)

    def notice(self, message: str | None) -> None:
        # The lock may be held for as long as a reader does not read, and the run must go on.
        if not self._lock.acquire(timeout=1):
            return
        try:
            self._clear_line()
            if message is not None:
                say(message)
        finally:
            self._lock.release()

    def progress(self, progress: Progress) -> None:
        finished = progress.total - progress.unfinished
        if self._finished_before is None:
            self._finished_before = finished
        if progress.seconds < self._due or not progress.unfinished:
            return
        text = describe(progress, finished - self._finished_before)
        if not self._animated:
            self._due = progress.seconds + LINE_SECONDS
            self.notice(text)
        elif (progress.total > 1 or progress.seconds > 3 * _REDRAW_SECONDS) and _in_foreground():
            self._due = progress.seconds + _REDRAW_SECONDS
            self._draw(_bar_line(text, finished / progress.total))

    def _draw(self, line: bytes) -> None:
        if not self._lock.acquire(blocking=False):
            return
        try:
            # An open line may be a job's output between two of its pieces.
            if self._line_open_since is None or time.monotonic() - self._line_open_since > _OPEN_LINE_SECONDS:
                self._clear_line()
                _show(line)
                self._bar_is_shown = True
        finally:
            self._lock.release()

    def _clear_line(self) -> None:
        self._erase_bar()
        if self._line_open_since is not None:
            _show(b"\n")
            self._line_open_since = None

    def _erase_bar(self) -> None:
        if self._bar_is_shown:
            _show(_ERASE_LINE)
            self._bar_is_shown = False


def describe(progress: Progress, finished_now: int) -> str:
    """`finished_now` leaves out what was final before the waiting began, which would inflate the rate."""
    parts = [f"{progress.total - progress.unfinished:,}/{progress.total:,}"]
    if finished_now > 0 and progress.seconds > 0:
        rate = finished_now / progress.seconds
        parts.append(_shown_rate(rate))
        if to_run := progress.unfinished - min(progress.held, progress.counts["Blocked"]):
            parts.append(f"{format_duration(max(round(to_run / rate), 1))} left")
    counts = {name: progress.counts[name] for name in _STATES_SHOWN}
    return ", ".join(parts + ([shown_counts(counts)] if any(counts.values()) else []))


def _shown_rate(per_second: float) -> str:
    unit, seconds = ("s", 1) if per_second >= 1 else ("min", 60) if per_second >= 1 / 60 else ("h", 3600)
    rate = per_second * seconds
    return f"{rate:,.{0 if rate >= 100 else 1}f} jobs/{unit}"


def _bar_line(text: str, fraction: float) -> bytes:
    from rich.console import Console
    from rich.progress_bar import ProgressBar

    console = Console(stderr=True)
    room = console.width - 1  # A line that wraps cannot be erased.
    width = min(max(room - len(text) - 1, _NARROWEST_BAR), _WIDEST_BAR, room)
    with console.capture() as bar:
        console.print(ProgressBar(total=1, completed=fraction, width=width), end="")
    return (bar.get() + f" {text}"[: room - width]).encode(sys.stderr.encoding, "replace")


def _in_foreground() -> bool:
    try:
        return os.tcgetpgrp(STDERR) in (0, os.getpgrp())
    except OSError:  # It is not our controlling terminal, so there is no prompt to overwrite.
        return True


def _show(data: bytes) -> None:
    with suppress(OSError):  # The terminal has gone, which is no reason to stop.
        write_all(STDERR, data)
