"""A folder from which `pilotage` is run, here or in batch jobs, and what is left there afterwards."""

import os
import shlex
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from commands import COMMAND, PATIENCE, Pilotage
from waiting import wait_until

# Ignores every polite signal, leaves a disguised daemon, and makes its scratch folder hard to remove.
STUBBORN = """\
[ -e release ] && exit 0
trap '' TERM INT HUP USR1
mkdir -p "$TMPDIR/a/b" && touch "$TMPDIR/a/b/c" && chmod 000 "$TMPDIR/a/b" && chmod 500 "$TMPDIR/a"
(setsid env -i /bin/sleep 600 &)
touch "up.$PILOTAGE_JOB_ID"
sleep 600
"""
# Says that it runs, and succeeds once the file `release` is there.
GATED = 'touch "up.$PILOTAGE_JOB_ID"; until [ -e release ]; do sleep 0.2; done'


class Site(Pilotage):
    """`folder/bin` is first on PATH, and holds `pilotage`."""

    def __init__(self, folder, cluster=None):
        super().__init__(folder)
        self.cluster = cluster
        self.scratch = self.folder / "scratch"
        (self.folder / "bin").mkdir()
        self.program("pilotage", f'exec {shlex.join(COMMAND)} "$@"')
        self.env |= {
            "PATH": f"{self.folder}/bin:{cluster.path if cluster else os.environ['PATH']}",
            "PILOTAGE_CONFIG_SCRATCH": str(self.scratch),
        }
        if cluster:
            self.env["SLURM_CONF"] = str(cluster.conf)

    def program(self, name, script):
        path = self.folder / "bin" / name
        path.write_text(f"#!/bin/bash\n{script}\n")
        path.chmod(0o755)

    def sbatch(self, script, *options, arguments=()):
        return self.cluster.sbatch(script, *options, cwd=self.folder, env=self.env, arguments=arguments)

    def sbatch_run(self, options, *arguments):
        """A batch job that is one `pilotage run`. `options` are sbatch's, in one string."""
        return self.sbatch(f"exec pilotage run {shlex.join(map(str, arguments))}", *options.split())

    def ended(self, job_id, exit_code):
        __tracebackhide__ = True
        job = self.cluster.wait(job_id)
        assert exit_code in (None, job.exit_code), job.output
        assert "Traceback" not in job.output, job.output
        return job

    def wait_until_up(self, count):
        """For that many files `up.*`, which are then removed."""
        wait_until(lambda: len(list(self.folder.glob("up.*"))) >= count, PATIENCE, f"{count} jobs to start")
        for path in self.folder.glob("up.*"):
            path.unlink()

    def release(self):
        self.write("release", "")

    def live_pilots(self):
        """Their pids, by name."""
        return {pilot["name"]: pilot["pid"] for pilot in self.pilots() if pilot["state"] == "active"}

    def outcomes(self):
        return [[attempt["outcome"] for attempt in job["attempts"]] for job in self.jobs()]

    def assert_nothing_is_left(self):
        __tracebackhide__ = True
        assert_nothing_is_left(self.folder)
        if self.cluster:
            wait_until(lambda: set(self.cluster.node_states().values()) == {"idle"}, 30, "idle nodes")

    def close(self):
        super().close()
        for pid in processes_in(self.folder):  # Only after a failure.
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def assert_nothing_is_left(folder):
    __tracebackhide__ = True
    try:
        wait_until(lambda: not processes_in(folder), 30, "every process to end")
    except AssertionError as error:
        error.add_note(str(processes_in(folder)))
        raise
    assert list(folder.glob("scratch/*")) == []


def processes_in(folder):
    """The command lines, by pid, of the processes that work in `folder` or have a file of it open."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            links = [process / "cwd", *(process / "fd").iterdir()]
            inside = any(f"{_target(link)}/".startswith(f"{folder}/") for link in links)
            if inside and int(process.name) != os.getpid():
                found[int(process.name)] = (process / "cmdline").read_bytes()[:100]
    return found


def _target(link):
    with suppress(OSError):
        return os.readlink(link)


@pytest.fixture
def here(tmp_path):
    with Site(tmp_path) as site:
        yield site


@pytest.fixture
def site(tmp_path, slurm):
    with Site(tmp_path, slurm) as site:
        yield site
