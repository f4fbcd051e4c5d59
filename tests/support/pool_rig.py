"""A real PoolCE in a temporary folder, with a sink and an inner CE that its workers can import."""

import errno
import os
import time
from itertools import count
from pathlib import Path

from pilotage.ce.job import Job
from pilotage.ce.pool import PoolCE
from pilotage.ce.standard import StandardCE


class FolderSink:
    """One file for each stream. While a file named `full` exists, the disk is."""

    def __init__(self, folder, job=None):
        self.folder, self.job, self.size = folder, job, 0

    def open(self, job, attempt, member, batch):
        return FolderSink(self.folder, f"{job}.{member}")

    def write(self, stream, data):
        self._check("full")
        if not (self.folder / "discard").exists():
            with open(self.folder / f"{self.job}.{stream}", "ab") as file:
                file.write(data)
        self.size += len(data)

    def close(self):
        self._check("full-at-close")
        return self.size

    def _check(self, name):
        if (self.folder / name).exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class FaultyCE(StandardCE):
    """Goes wrong as the job's variable FAULT says."""

    def launch(self, attempt):
        fault = attempt.env.get(b"FAULT")
        if fault == b"raise":
            raise RuntimeError("boom")
        if fault == b"hang":
            attempt.spawn(b"/bin/sleep", [b"sleep", b"1000"], attempt.env, attempt.conclude)
            Path("hanging").touch()
            time.sleep(1000)
        if fault in (b"hang later", b"slow"):
            attempt.expect_start(1000)  # As the fetch of an image does.
            attempt.loop.call_later(0.5, lambda: self.go_on(attempt, fault))
        elif fault != b"never":
            super().launch(attempt)

    def go_on(self, attempt, fault):
        if fault == b"slow":
            time.sleep(2)
        attempt.expect_start(attempt.job.launch_timeout)
        if fault == b"hang later":
            time.sleep(1000)
        super().launch(attempt)

    def finish(self, attempt, result):
        if attempt.env.get(b"FAULT") == b"bookkeeping":
            raise OSError(errno.EIO, os.strerror(errno.EIO))


def read_proc(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def processes_with(text):
    """Those with this in their environment or command line."""
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    return [pid for pid in pids if os.fsencode(text) in read_proc(pid, "environ") + read_proc(pid, "cmdline")]


def parent_of(pid):
    return int(read_proc(pid, "stat").rpartition(b")")[2].split()[1])


def is_alive(pid):
    return read_proc(pid, "stat").rpartition(b")")[2].split()[:1] not in ([], [b"Z"])


class Rig:
    def __init__(self, folder, cpus=2, **keywords):
        self.folder = folder
        self.scratch = folder / "scratch"
        self.outputs = folder / "outputs"
        self.outputs.mkdir(exist_ok=True)
        keywords = {
            "scratch": self.scratch,
            "sink": FolderSink(self.outputs),
            "inner": FaultyCE(),
            **keywords,
        }
        self.pool = PoolCE(cpus, **keywords)
        self._ids = count(1)

    def submit(self, command, **keywords):
        job = Job(next(self._ids), command, **{"cwd": self.folder, **keywords})
        self.pool.submit(job)
        self.last = job.key
        return job.key

    def until(self, condition, timeout=90):
        __tracebackhide__ = True
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            assert time.monotonic() < deadline, f"gave up waiting; results: {self.pool.task_results}"
            self.pool.poll(0.01)
        return value

    def until_file(self, name):
        """Its text, once a job has written a whole line to it."""
        path = self.folder / name
        self.until(lambda: path.exists() and path.read_text().endswith("\n"))
        return path.read_text().strip()

    def result(self, key):
        self.until(lambda: key in self.pool.task_results)
        return self.pool.task_results.pop(key)

    def run(self, command, **keywords):
        return self.result(self.submit(command, **keywords))

    def output(self, key=None, stream="stdout"):
        key = key or self.last
        job, member = key if isinstance(key, tuple) else (key, 0)
        path = self.outputs / f"{job}.{member}.{stream}"
        return path.read_bytes() if path.exists() else b""

    def job_processes(self):
        return processes_with(f"{self.scratch}/")

    def job_files(self):
        """All in the scratch space but the workers' own folders, locks and empty spare folders."""
        return sorted(self.scratch.glob("*/*/*"))
