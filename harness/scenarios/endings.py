"""Every way in which a job can end must leave no process and no scratch file."""

import os
import shlex
import signal
import sys
from contextlib import suppress

from pilotage.harness.audit import BrokenPromise, expect
from pilotage.harness.processes import descends_from, is_running, live_descendants
from pilotage.harness.site import FOR_EVER, SHORT_LEASE, STALLS_ONCE, UNTIL_RELEASED, Site
from pilotage.selection import selector


def _littering(then: str, disguise: str = "env -i") -> str:
    """A payload that leaves a locked folder, and a daemon that ignores SIGTERM in a session of its own."""
    return (
        'mkdir -p "$PILOTAGE_SCRATCH/litter/deep"; chmod 000 "$PILOTAGE_SCRATCH/litter"; '
        f"(trap '' TERM; setsid {disguise} {FOR_EVER} & echo $! >> daemons); {then}"
    )


def _start_littering(site: Site, then: str) -> int:
    site.running(job := site.submit(_littering(then)))
    _await_daemon(site)
    return job


def _await_daemon(site: Site) -> None:
    site.until(
        lambda: any(map(_leads_a_session, site.read_numbers("daemons"))), "the job to leave its daemon"
    )


def _leads_a_session(pid: int) -> bool:
    """Until a daemon does, it is in its payload's process group, and ends with that."""
    with suppress(ProcessLookupError):
        return os.getsid(pid) == pid
    return False


def _leftovers(site: Site) -> list[str]:
    daemons = filter(is_running, site.read_numbers("daemons"))
    return [*(f"process {pid}" for pid in daemons), *map(str, site.scratch.glob("*/*/litter"))]


def _expect_nothing_left(site: Site) -> None:
    left = _leftovers(site)
    expect(not left, f"left behind: {', '.join(left)}")
    site.note("no process and no scratch file is left")


def daemons_left(site: Site) -> None:
    """Jobs that succeed or fail take their daemons and their scratch files with them."""
    site.pilot("a", 2)
    site.fault("two jobs exit, leaving daemons and unreadable folders")
    good, bad = site.submit(_littering("exit 0")), site.submit(_littering("exit 1"))
    site.ends(good, "Done", "succeeded")
    site.ends(bad, "Failed", "failed")
    site.recovered()
    expect(len(site.read_numbers("daemons")) == 2, "the jobs started no daemons")
    _expect_nothing_left(site)


def cancelled(site: Site) -> None:
    """A cancelled job that ignores SIGTERM is killed after the grace, and leaves nothing."""
    site.pilot("a")
    job = _start_littering(site, f"trap '' TERM; {FOR_EVER}")
    site.fault("the job is cancelled")
    site.client.cancel(selector(job))
    site.ends(job, "Killed", "cancelled")
    site.recovered()
    _expect_nothing_left(site)


def time_limit(site: Site) -> None:
    """A job that outlasts its --time is ended, and leaves nothing."""
    site.pilot("a")
    job = site.submit(_littering(f"trap '' TERM; {FOR_EVER}"), time="2s")
    attempt = site.ends(job, "Failed", "timed_out").attempts[-1]
    site.fault("the job passes its time limit", (attempt.started_at or 0) + 2)
    site.recovered()
    _expect_nothing_left(site)


def out_of_memory(site: Site) -> None:
    """A job that outgrows its --mem is ended and leaves nothing, and its neighbour is unharmed."""
    site.pilot("a", 2)
    site.running(neighbour := site.submit(UNTIL_RELEASED))
    site.fault("a job that asked for 40M takes 80M")
    hog = shlex.join([sys.executable, "-I", "-c", "import time; held = b'x' * (80 << 20); time.sleep(3600)"])
    site.ends(site.submit(_littering(hog), mem="40M"), "Failed", "out_of_memory")
    site.recovered()
    _expect_nothing_left(site)
    site.release_jobs()
    site.ran_once(neighbour)


def pilot_terminated(site: Site) -> None:
    """SIGTERM to all of a pilot's processes, as from Slurm, interrupts a job even if it then exits 0."""
    pilot = site.pilot("a")
    line = f"trap 'exit 0' TERM; {_littering(f'[ -e released ] || {{ {FOR_EVER} & touch armed; wait; }}')}"
    job = site.submit(line, max_reschedules=0)
    site.until((site.folder / "armed").exists, "the job to start")
    site.fault("every process of the pilot gets SIGTERM, the payload first")
    for number in (signal.SIGCONT, signal.SIGTERM):
        site.signal([*reversed(live_descendants(pilot.pid)), pilot.pid], number)
    site.exit_code(pilot, "the pilot")
    site.recovered()
    _expect_nothing_left(site)
    site.release_jobs()
    site.pilot("b")
    site.ends(job, "Done", "interrupted", "succeeded")


def agent_killed(site: Site) -> None:
    """When an agent is killed outright, its workers end their jobs and clean up."""
    matcher = site.matcher(SHORT_LEASE)
    pilot = site.pilot("a")
    job = _start_littering(site, STALLS_ONCE)
    site.fault("the agent is killed")
    site.kill(pilot)
    site.until(
        lambda: site.processes() == [matcher.pid] and not any(site.scratch.iterdir()),
        "the workers to clean up",
    )
    site.recovered()
    _expect_nothing_left(site)
    site.pilot("b")
    site.ends(job, "Done")


def all_killed(site: Site) -> None:
    """When a whole pilot is killed, the next one on the node sweeps what was left, and only that."""
    site.matcher(SHORT_LEASE)
    site.pilot("neighbour")
    kept = '"$PILOTAGE_SCRATCH/kept"'
    site.running(neighbour := site.submit(f"touch {kept}; {UNTIL_RELEASED}; test -e {kept}"))
    pilot = site.pilot("a")
    late = f"until [ -e stopped ]; do sleep 0.1; done; {_littering(STALLS_ONCE, disguise='')}"
    payload = site.running(job := site.submit(late)).pid
    everyone = [*reversed(live_descendants(pilot.pid)), pilot.pid]
    killed = [pid for pid in everyone if pid != payload and not descends_from(pid, payload)]
    # Stopped, none cleans up after another. The kernel would also kill a daemon that the worker had seen.
    site.signal(killed, signal.SIGSTOP)
    (site.folder / "stopped").touch()
    _await_daemon(site)
    site.fault("the agent and its workers are killed")
    site.signal(killed, signal.SIGKILL)
    site.until(lambda: not any(map(is_running, [*killed, payload])), "the killed processes to end")
    abandoned = set(_leftovers(site))
    site.note(f"left behind: {', '.join(sorted(abandoned))}")
    expect(len(abandoned) == 2, "the kill left nothing to sweep")
    site.pilot("b")
    site.until(lambda: abandoned.isdisjoint(_leftovers(site)), "the next pilot to sweep")
    site.recovered()
    site.release_jobs()
    site.all_end([neighbour, job], "Done")
    _expect_nothing_left(site)


def walltime(site: Site) -> None:
    """Before its pilot's time is up a job is warned, saves its work, and is finished by the next pilot."""
    site.matcher()
    too_long = site.submit(time="1h")
    saving = "trap 'touch saved; exit 0' USR1; " + _littering(f"[ -e saved ] || {{ {FOR_EVER} & wait; }}")
    job = site.submit(saving, checkpoint_signal="USR1@1s", max_reschedules=0)
    for seconds in (4, 8, 16, 32):  # On a loaded machine the shorter ones may end before the job is ready.
        site.exit_code(site.launch_pilot("short", walltime=seconds), "the pilot")
        if (site.folder / "saved").exists():
            break
        expect(seconds < 8 or not site.read_numbers("daemons"), "the job got no warning")
    else:
        raise BrokenPromise("no pilot started the job in time")
    site.fault("the pilot's walltime is up")
    _expect_nothing_left(site)
    expect(not site.launches(too_long), f"job {too_long} was started where its --time could not fit")
    site.pilot("long")
    site.ran_once(too_long)
    site.ends(job, "Done")
    site.recovered()
    expect(set(site.outcomes(job)[:-1]) == {"interrupted"}, f"job {job} was not interrupted")
