"""Pilots that die, fall silent, come back or keep bad time, and messages that go astray."""

import signal
import time
from typing import get_args

from pilotage.crew import MAX_RESTARTS
from pilotage.harness.enclosure import is_running
from pilotage.harness.faulty import Quirks
from pilotage.harness.relay import Cargo, Mishap, Relay
from pilotage.harness.site import AT_THE_GATE, FOR_EVER, SHORT_LEASE, STALLS_ONCE, Process, Site
from pilotage.harness.story import expect


def pilot_killed(site: Site) -> None:
    """A killed pilot is lost after --pilot-timeout. Its jobs are rescheduled, or fail if at most once."""
    site.matcher(SHORT_LEASE)
    pilot = site.pilot("a", 2)
    job, once = site.submit(STALLS_ONCE), site.submit(STALLS_ONCE, at_most_once=True)
    site.running(job), site.running(once)
    site.pilot("b")
    site.fault("pilot a is killed")
    site.kill(pilot)
    site.pilot_becomes("a", "lost")
    site.recovered()
    site.ends(job, "Done")
    site.ends(once, "Failed", "lost")


def pilot_frozen(site: Site) -> None:
    """A frozen pilot is lost. Thawed, it rejoins; its late result is refused and its stale attempt killed."""
    site.matcher(SHORT_LEASE)
    pilot = site.pilot("a", 2)
    late, stale = _start_two(site)
    site.fault("the agent of pilot a is frozen")
    pilot.send_signal(signal.SIGSTOP)
    _lose(site, late, stale)
    site.note("pilot a thaws")
    pilot.send_signal(signal.SIGCONT)
    _rejoin(site, late, stale)


def pilot_cut_off(site: Site) -> None:
    """A pilot that is cut off is lost. Reconnected, it rejoins, and nothing that it did meanwhile counts."""
    site.matcher(SHORT_LEASE)
    site.pilot("a", 2, via=(relay := site.relay()))
    late, stale = _start_two(site)
    site.fault("pilot a is cut off")
    relay.is_cut = True
    _lose(site, late, stale)
    site.note("the network heals")
    relay.is_cut = False
    _rejoin(site, late, stale)


def _start_two(site: Site) -> tuple[int, int]:
    """One job that will end while its pilot is away, and one that will not."""
    late, stale = site.submit(f"{AT_THE_GATE}; echo $PILOTAGE_ATTEMPT"), site.submit(STALLS_ONCE)
    site.running(late), site.running(stale)
    site.pilot("b", 2)
    return late, stale


def _lose(site: Site, late: int, stale: int) -> None:
    site.open_gate()
    site.pilot_becomes("a", "lost")
    site.recovered()
    site.all_end([late, stale], "Done")


def _rejoin(site: Site, late: int, stale: int) -> None:
    site.pilot_becomes("a", "active")
    payload = site.launches(stale)[0].pid
    site.until(lambda: not is_running(payload), "the stale attempt to be killed")
    site.note(f"the stale attempt of job {stale} is gone")
    site.ends(site.submit(tag="a", cpus=2), "Done")
    expect(site.outcomes(late)[0] == "lost", f"the late result of job {late} was accepted")


def run_restarts_pilot(site: Site) -> None:
    """`run` restarts a pilot that dies, a bounded number of times."""
    run = site.run([AT_THE_GATE], "-j", 1, "--max-reschedules", 100)
    site.fault("the run's pilot is killed whenever it has started the job")
    kills = _kill_pilots_of(site, run, 1, MAX_RESTARTS + 1)
    site.recovered(site.client.job(1).attempts[0].ended_at)
    expect(kills > MAX_RESTARTS, f"the run gave up after only {kills} deaths: {site.said(run)}")
    expect(site.exit_code(run, "the run") == 3, f"the run did not give up: {site.said(run)}")
    site.note(f"the run gave up after {MAX_RESTARTS} restarts; another pilot is started by hand")
    site.open_gate()
    site.matcher()
    site.pilot("a")
    site.ends(1, "Done")


def job_kills_pilot(site: Site) -> None:
    """A job that kills its pilot every time fails after --max-reschedules. Jobs that shared it do not."""
    bystander = f'[ "$PILOTAGE_ATTEMPT" -gt 2 ] || exec {FOR_EVER}'
    run = site.run([FOR_EVER, *[bystander] * 3], "-j", 4, "--max-reschedules", 1)
    site.fault("the pilot dies whenever job 1 runs")
    _kill_pilots_of(site, run, 1, MAX_RESTARTS)
    site.recovered(site.ends(1, "Failed").attempts[-1].ended_at)
    site.all_end([2, 3, 4], "Done")
    expect(site.exit_code(run, "the run") == 1, f"the run did not report a failed job: {site.said(run)}")

    short, killer = [":"] * 50, 55
    run = site.run([*short, f"exec {FOR_EVER}", *short], "-j", 1, "--max-reschedules", 0)
    site.note(f"again with job {killer}, among jobs so short that they are prefetched")
    _kill_pilots_of(site, run, killer, MAX_RESTARTS)
    site.ends(killer, "Failed")
    others = site.all_end(sorted(site.acknowledged - {1, killer}), "Done")
    lost = sum(any(each.outcome == "lost" for each in job.attempts) for job in others if job.id > killer)
    site.note(f"{lost} jobs were in the prefetch of a pilot that died, and are Done")


def _kill_pilots_of(site: Site, run: Process, job: int, at_most: int) -> int:
    """Kill the pilot at each launch of the job, until the run ends. Returns how often."""
    kills = 0

    def has_news() -> bool:
        return run.poll() is not None or len(site.launches(job)) > kills

    while kills < at_most and site.until(has_news, "the run to go on") and run.poll() is None:
        site.signal([each.pid for each in site.client.pilots() if each.ended_at is None], signal.SIGKILL)
        kills += 1
    return kills


def messages_astray(site: Site) -> None:
    """Grants, results and acknowledgements that are lost, doubled or reordered launch nothing twice."""
    site.matcher()
    site.pilot("a", via=(relay := site.relay()))
    for cargo in get_args(Cargo):
        for mishap in get_args(Mishap):
            _survive(site, relay, cargo, mishap)


def _survive(site: Site, relay: Relay, cargo: Cargo, mishap: Mishap) -> None:
    relay.plan = cargo, mishap
    site.fault(f"the next {cargo} is {mishap}")
    site.ran_once(site.submit())
    site.until(lambda: relay.plan is None, f"the {cargo} to pass the relay")
    if cargo == "acknowledgement" or (cargo, mishap) == ("result", "reordered"):
        site.until(lambda: relay.pilot_is_clear, "the pilot to let go of its result")
    site.recovered()


def wrong_clock(site: Site) -> None:
    """Nodes whose clocks are an hour off are not lost, and their jobs' times make sense."""
    site.matcher(SHORT_LEASE)
    site.fault("one node's clock is an hour ahead, and another's an hour behind")
    site.pilot("ahead", quirks=Quirks(clock_error=3600))
    site.pilot("behind", quirks=Quirks(clock_error=-3600))
    began = time.time()
    jobs = [site.submit(f"sleep {SHORT_LEASE + 1}", tag=name) for name in ("ahead", "behind")]
    for job in site.all_end(jobs, "Done", "succeeded"):
        start, end = job.attempts[-1].started_at or 0, job.attempts[-1].ended_at or 0
        expect(began <= start <= end - SHORT_LEASE <= time.time(), f"job {job.id} has the node's false times")
    site.recovery_seconds = 0.0


SCENARIOS = (
    pilot_killed,
    pilot_frozen,
    pilot_cut_off,
    run_restarts_pilot,
    job_kills_pilot,
    messages_astray,
    wrong_clock,
)
