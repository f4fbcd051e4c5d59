"""Pilots that die or lose touch. Two attempts of a job never run at once, and none runs needlessly."""

import signal
import time

from pilotage.harness.audit import expect
from pilotage.harness.processes import is_running, live_descendants
from pilotage.harness.site import FOR_EVER, SHORT_LEASE, STALLS_ONCE, UNTIL_RELEASED, Site

_LONG_LEASE = 600.0
_TICK = "echo $PILOTAGE_ATTEMPT >> ticks; sleep 0.05"
_TICKS_ONCE_FOR_EVER = (
    f"for _ in 1 2 3 4 5; do {_TICK}; done; while [ $PILOTAGE_ATTEMPT = 1 ]; do {_TICK}; done"
)


def _expect_no_overlap(site: Site) -> None:
    ticks = site.read_numbers("ticks")
    expect(ticks == sorted(ticks), "two attempts of a job ran at once")
    site.note("the first attempt had stopped before the second began")


def pilot_killed(site: Site) -> None:
    """A killed pilot is lost at once. Its jobs are rescheduled, or fail if at most once."""
    site.matcher(_LONG_LEASE)
    pilot = site.pilot("a", 2)
    job, once = site.submit(_TICKS_ONCE_FOR_EVER), site.submit(STALLS_ONCE, at_most_once=True)
    site.running(job), site.running(once)
    site.pilot("b")
    site.fault("pilot a is killed")
    site.kill(pilot)
    site.recovered(site.pilot_becomes("a", "lost").ended_at)
    site.ends(job, "Done")
    site.ends(once, "Failed", "lost")
    _expect_no_overlap(site)


def workers_killed(site: Site) -> None:
    """When an agent and its workers are killed together, their payloads die with them."""
    site.matcher(_LONG_LEASE)
    pilot = site.pilot("a")
    job = site.submit(
        f'[ $PILOTAGE_ATTEMPT != 1 ] || {{ trap "" HUP TERM; {FOR_EVER} & touch armed; wait; }}'
    )
    root = site.running(job).pid
    site.until((site.folder / "armed").exists, "the job to start its child")
    payloads = [root, *live_descendants(root)]
    site.fault("the agent and its workers are killed")
    ours = [pid for pid in (pilot.pid, *live_descendants(pilot.pid)) if pid not in payloads]
    for number in (signal.SIGSTOP, signal.SIGKILL):  # So that none cleans up after another.
        site.signal(ours, number)
    site.until(lambda: not any(map(is_running, payloads)), "the payload to die")
    site.recovered(site.pilot_becomes("a", "lost").ended_at)
    site.pilot("b")
    site.ends(job, "Done", "lost", "succeeded")


def result_unheard(site: Site) -> None:
    """A job that has finished does not run again because its pilot is killed before the matcher hears."""
    site.matcher(_LONG_LEASE)
    pilot = site.pilot("a", via=(proxy := site.proxy()))
    payload = site.running(job := site.submit(UNTIL_RELEASED)).pid
    site.pilot("b")
    proxy.is_cut = True
    site.release_jobs()
    site.until(lambda: not is_running(payload), "the payload to end")
    site.fault("pilot a is killed, with a result that has not reached the matcher")
    site.kill(pilot)
    site.ran_once(job)
    site.recovered()


def pilot_frozen(site: Site) -> None:
    """A frozen pilot's jobs are paused before they run elsewhere. Thawed, it kills them and rejoins."""
    site.matcher(SHORT_LEASE)
    pilot = site.pilot("a", 2)
    jobs = _start_two(site)
    site.fault("the agent of pilot a is frozen")
    pilot.send_signal(signal.SIGSTOP)
    _lose(site, *jobs)
    site.note("pilot a thaws")
    pilot.send_signal(signal.SIGCONT)
    _rejoin(site, jobs[1])


def pilot_cut_off(site: Site) -> None:
    """A pilot that is cut off pauses its jobs before they run elsewhere. Reconnected, it kills them."""
    site.matcher(SHORT_LEASE)
    site.pilot("a", 2, via=(proxy := site.proxy()))
    jobs = _start_two(site)
    site.fault("pilot a is cut off")
    proxy.is_cut = True
    _lose(site, *jobs)
    site.note("the network heals")
    proxy.is_cut = False
    _rejoin(site, jobs[1])


def _start_two(site: Site) -> tuple[int, int]:
    """One job that will end while its pilot is away, and one that will not."""
    ending, stale = site.submit(UNTIL_RELEASED), site.submit(_TICKS_ONCE_FOR_EVER)
    site.running(ending), site.running(stale)
    site.pilot("b", 2)
    return ending, stale


def _lose(site: Site, ending: int, stale: int) -> None:
    site.release_jobs()
    site.recovered(site.pilot_becomes("a", "lost").ended_at)
    site.ends(stale, "Done")
    _expect_no_overlap(site)
    site.ran_once(ending)


def _rejoin(site: Site, stale: int) -> None:
    site.pilot_becomes("a", "active")
    payload = site.launches(stale)[0].pid
    site.until(lambda: not is_running(payload), "the stale attempt to be killed")
    site.note(f"the stale attempt of job {stale} is gone")
    site.ends(site.submit(tag="a", cpus=2), "Done")
    expect(site.outcomes(stale)[0] == "lost", f"the late result of job {stale} was accepted")
    _expect_no_overlap(site)


def no_matcher(site: Site) -> None:
    """With no matcher a job runs on, for longer than its pilot's lease, and `cancel` still reaches it."""
    matcher = site.matcher(SHORT_LEASE)
    site.pilot("a")
    payload = site.running(job := site.submit(_TICKS_ONCE_FOR_EVER)).pid
    site.fault("the matcher is killed")
    site.kill(matcher)
    time.sleep(1.5 * SHORT_LEASE)
    before = len(site.read_numbers("ticks"))
    site.until(lambda: len(site.read_numbers("ticks")) > before, "the job to run on")
    site.fault("the job is cancelled, with no matcher")
    site.expect_exit(site.command("cancel", job), 0, "`cancel`")
    site.until(lambda: not is_running(payload), "the payload to end")
    site.recovered()
    site.matcher()
    site.ends(job, "Killed", "cancelled")
