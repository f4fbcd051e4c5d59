"""Faults between a job's grant and its result."""

import os
import signal
import time

from pilotage.harness.audit import expect
from pilotage.harness.faults import REFUSAL, JobFault, PilotFaults
from pilotage.harness.processes import is_running
from pilotage.harness.site import STALLS_ONCE, UNTIL_RELEASED, Site
from pilotage.inputs.work import array_work


def founding_story(site: Site) -> None:
    """A failed launch leaves its job Matched if results go unread, and is rescheduled if they are read."""
    (bug := site.folder / "bug").touch()
    site.pilot("unread", faults=PilotFaults(unread_while=str(bug)))
    site.note("first, an agent that leaves its pool's results unread")
    stuck = site.submit(fault=JobFault.REFUSE, tag="unread")
    site.await_job_fault(f"the pool accepts job {stuck}, and then its launch fails")
    time.sleep(2)
    expect(site.outcomes(stuck) == [None], "the original bug did not show")
    site.note(f"job {stuck} is STUCK in {site.client.job(stuck).state}, on a pilot that looks healthy")

    site.note("now the same fault, with the agent that ships")
    site.pilot("reconciling")
    saved = site.submit(fault=JobFault.REFUSE, tag="reconciling")
    site.await_job_fault(f"the pool accepts job {saved}, and then its launch fails")
    site.recovered(site.ends(saved, "Done", "launch_failed", "succeeded").attempts[0].ended_at)

    site.note(f"job {stuck} is still {site.client.job(stuck).state}; its agent is now made to read results")
    bug.unlink()
    site.ends(stuck, "Done", "launch_failed", "succeeded")


def launch_fails(site: Site) -> None:
    """With an empty queue, a failed launch is rescheduled at once, elsewhere, and spends no retry."""
    site.pilot("big", 2)
    site.pilot("small")
    site.all_end([site.submit(tag="big"), site.submit(tag="small")], "Done")
    job = site.submit(fault=JobFault.REFUSE, retries=0)
    site.await_job_fault(f"the pool accepts job {job}, and then its launch fails")
    first, *_, last = site.ends(job, "Done", "launch_failed", "succeeded").attempts
    site.recovered(first.ended_at)
    expect(first.pilot != last.pilot, f"job {job} went back to the pilot that had failed it")


def launch_hangs(site: Site) -> None:
    """A launch that hangs is killed at --launch-timeout, and rescheduled."""
    site.pilot("a")
    job = site.submit(fault=JobFault.HANG, launch_timeout="2s", max_reschedules=20)
    site.await_job_fault("the launch hangs")
    first = site.ends(job, "Done").attempts[0]
    site.recovered(first.ended_at)
    expect("launch timeout" in (first.reason or ""), f"the reason does not name the timeout: {first.reason}")


def worker_killed(site: Site) -> None:
    """A killed worker costs only its own job an attempt, and is replaced."""
    site.pilot("a", 2)
    victim, neighbour = site.submit(STALLS_ONCE), site.submit(UNTIL_RELEASED)
    launch, _ = site.running(victim), site.running(neighbour)
    site.fault(f"the worker of job {victim} is killed")
    site.signal([launch.worker], signal.SIGKILL)
    site.recovered(site.ends(victim, "Done", "lost", "succeeded").attempts[0].ended_at)
    expect(not is_running(launch.pid), "the dead worker's payload is still running")
    site.release_jobs()
    site.ran_once(neighbour)


def inner_ce_raises(site: Site) -> None:
    """An exception in the inner CE costs only that job an attempt."""
    site.pilot("a", 2)
    site.running(neighbour := site.submit(UNTIL_RELEASED))
    job = site.submit(fault=JobFault.RAISE)
    site.await_job_fault("the inner CE raises")
    site.recovered(site.ends(job, "Done", "launch_failed", "succeeded").attempts[0].ended_at)
    site.release_jobs()
    site.ran_once(neighbour)


def bookkeeping_fails(site: Site) -> None:
    """A job whose bookkeeping fails after it succeeded is Done with a warning, and not run again."""
    site.pilot("a")
    job = site.submit(fault=JobFault.BOOKKEEPING)
    site.await_job_fault("the payload will succeed, and its bookkeeping fail")
    site.ran_once(job)
    record = site.client.job(job)
    site.recovered(record.attempts[-1].ended_at)
    expect("accounting database" in (record.reason or ""), f"job {job} carries no warning")


def bad_node(site: Site) -> None:
    """A node that fails every launch is quarantined, costs no job, and returns after a probe."""
    (broken := site.folder / "broken").touch()
    site.pilot("good")
    site.pilot("bad", 4, faults=PilotFaults(broken_while=str(broken)))
    site.ran_once(site.submit(tag="good"))
    site.fault("every launch on pilot bad fails")
    jobs = site.submit_many(40, "sleep 0.02")
    record = site.pilot_becomes("bad", "quarantined")
    site.recovered()
    expect(REFUSAL in (record.reason or ""), f"the quarantine does not give the cause: {record.reason}")
    site.all_end(jobs, "Done")
    site.note("the node is mended")
    broken.unlink()
    site.pilot_becomes("bad", "active")
    site.ends(site.submit(tag="bad"), "Done")


def broken_jobs(site: Site) -> None:
    """A thousand jobs that start nowhere fail with the reason; no node is blamed, and healthy jobs go on."""
    site.pilot("a", 8)
    site.pilot("b", 8)
    site.fault("a thousand jobs name a program that does not exist")
    broken = site.submit_work(array_work("1-1000", ["no-such-program"], site.options()))
    site.all_end(site.submit_many(10), "Done", "succeeded")
    site.until(lambda: site.client.status().jobs["Failed"] == len(broken), "the broken jobs to fail")
    site.recovered()
    for job in site.client.jobs():
        expect(job.state == "Done" or "no-such-program" in (job.reason or ""), f"job {job.id} has no reason")
    expect("quarantined" not in site.state.matcher_log.read_text(), "a healthy node was quarantined")


def broken_runtime(site: Site) -> None:
    """A node whose container runtime is broken costs no job, and goes on with jobs that need none."""
    (tools := site.folder / "bin").mkdir()
    (tools / "apptainer").write_text("#!/bin/sh\necho 'FATAL: no loop devices available' >&2\nexit 255\n")
    (tools / "apptainer").chmod(0o700)
    (image := site.folder / "image.sif").touch()
    env = {"PATH": f"{tools}:{site.environ.get('PATH', os.defpath)}"}
    site.pilot("good", env=env, faults=PilotFaults(ignores_images=True))
    site.pilot("bad", 4, env=env)
    site.ran_once(site.submit(tag="good"))
    site.fault("the container runtime on pilot bad fails to start anything")
    jobs = site.submit_many(20, "sleep 0.02", image=os.fsencode(image))
    reason = site.until(lambda: site.pilot_record("bad").reason, "pilot bad to be barred from container jobs")
    site.recovered()
    site.note(f"pilot bad {reason}")
    expect("no loop devices" in reason, f"the runtime's message is missing from: {reason}")
    site.all_end(jobs, "Done")
    site.ran_once(site.submit(tag="bad"))


def job_kills_worker(site: Site) -> None:
    """A job that kills its worker every time fails after --max-reschedules, and its neighbours do not."""
    site.pilot("a", 2)
    site.fault("a job kills its worker every time")
    killer = site.submit("kill -KILL $PPID; sleep 60", max_reschedules=2)
    others = site.submit_many(20, max_reschedules=0)
    site.recovered(site.ends(killer, "Failed", "lost", "lost", "lost").attempts[-1].ended_at)
    site.ran_once(*others)
