"""Pilots, matchers and allocations that come and go."""

import os
import re
import shutil
import signal

from histories import histories
from sites import GATED
from waiting import wait_until

FOUR_GATED = ("--array", "1-4", "--", "sh", "-c", GATED)


def test_a_dead_pilot_is_restarted_on_its_node_and_the_others_go_on(site):
    job = site.sbatch_run("--nodelist=n1,n2 --ntasks-per-node=2", "--pilot-timeout", "5s", *FOUR_GATED)
    site.wait_until_up(4)
    before = site.live_pilots()
    os.kill(before["n2"], signal.SIGKILL)
    site.wait_until_up(2)

    after = site.live_pilots()
    assert (after["n1"], after["n2"] == before["n2"]) == (before["n1"], False)
    site.release()
    assert "The pilot on n2 is lost" in site.ended(job, 0).output
    assert sorted(histories(site)) == [["lost", "succeeded"]] * 2 + [["succeeded"]] * 2
    site.assert_nothing_is_left()


def test_a_dead_srun_is_replaced_by_one_step(site):
    job = site.sbatch_run("--nodelist=n1,n2 --ntasks-per-node=2", *FOUR_GATED)
    site.wait_until_up(4)
    step = site.cluster.run("scontrol", "show", "step", f"{job}.0")
    os.kill(int(re.search(r"SrunHost:Pid=\S+:(\d+)", step)[1]), signal.SIGKILL)
    site.wait_until_up(4)
    site.release()
    assert "The pilot on n1, n2 is lost" in site.ended(job, 0).output
    assert histories(site) == [["lost", "succeeded"]] * 4
    site.assert_nothing_is_left()


def test_jobs_do_not_run_again_while_the_pilots_of_a_dead_srun_live(site):
    real = shutil.which("scontrol")
    site.program("scontrol", f'{real} "$@" || exit; [[ $* != *step* ]] || echo >> {site.folder}/asked')
    site.write("asked", "")
    job = site.sbatch_run("--nodelist=n1,n2 --ntasks-per-node=2", *FOUR_GATED)
    site.wait_until_up(4)
    srun = re.search(r"SrunHost:Pid=\S+:(\d+)", site.cluster.run("scontrol", "show", "step", f"{job}.0"))[1]
    for number in (signal.SIGSTOP, signal.SIGKILL):  # Neither srun nor its helper gets to tell Slurm.
        os.killpg(int(srun), number)
    wait_until(lambda: (site.folder / "asked").stat().st_size >= 8, 60, "Slurm to be asked for a while")
    site.release()
    site.ended(job, 0)
    assert histories(site) == [["succeeded"]] * 4
    site.assert_nothing_is_left()


def test_a_wide_job_is_not_failed_when_the_only_pilot_that_fits_it_leaves(site):
    job = site.sbatch_run("--nodelist=n3,n4 --exclusive", "--cpus", 4, *FOUR_GATED)
    site.wait_until_up(1)
    os.kill(site.live_pilots()["n3"], signal.SIGTERM)
    said = site.ended(job, 3).output
    assert "on n3, it received SIGTERM" in said
    assert "the pilots that could fit them are gone" in said
    assert site.states() == ["Waiting"] * 4


def test_pilots_of_several_allocations_join_before_and_after_the_matcher(site):
    script = "srun pilotage pilot"
    early = site.sbatch(script, "--nodelist=n1,n2", "--ntasks-per-node=1")
    wait_until(lambda: len(list(site.state.glob("logs/pilot-*"))) == 2, 60)
    site.start_matcher()
    late = site.sbatch(script, "--nodelist=n3", "--cpus-per-task=2")
    site.submit(*FOUR_GATED)
    site.wait_until_up(4)
    site.release()
    site("wait")

    assert sorted(job["attempts"][0]["pilot"] for job in site.jobs()) == ["n1", "n2", "n3", "n3"]
    for name in site.live_pilots():
        site("drain", name)
    site.ended(early, 0)
    site.ended(late, 0)


def test_a_run_takes_over_when_the_allocation_of_the_matcher_ends(site):
    host = site.sbatch_run("--nodelist=n1", "--", "sh", "-c", "touch up.host; sleep 600")
    site.wait_until_up(1)
    first_matcher = site.status()["matcher"]["pid"]
    guest = site.sbatch_run("--nodelist=n2,n3", *FOUR_GATED)
    site.wait_until_up(2)
    site.cluster.scancel(host)
    site.ended(host, None)
    wait_until(lambda: (now := site.status()["matcher"])["alive"] and now["pid"] != first_matcher, 60)

    site.release()
    site.ended(guest, 0)
    assert histories(site) == [["interrupted"]] + [["succeeded"]] * 4
    site.assert_nothing_is_left()


def test_a_run_that_finishes_first_takes_its_matcher_out_of_its_allocation(site):
    host = site.sbatch_run("--nodelist=n1", "--", "sh", "-c", GATED.replace("release", "host-may-go"))
    site.wait_until_up(1)
    guest = site.sbatch_run("--nodelist=n2,n3", *FOUR_GATED)
    site.wait_until_up(2)
    first_matcher = site.status()["matcher"]["pid"]
    site.write("host-may-go", "")
    site.ended(host, 0)
    wait_until(lambda: (now := site.status()["matcher"])["alive"] and now["pid"] != first_matcher, 60)

    site.release()
    site.ended(guest, 0)
    assert histories(site) == [["succeeded"]] * 5
    site.assert_nothing_is_left()
