"""What jobs learn of the allocation: its time, its GPUs and Slurm's variables."""

import shutil

from sites import GATED
from waiting import wait_until


def test_slurms_variables_describe_the_job_and_its_own_srun_works(site):
    site.write("tasks", "env; srun echo nested step\n" * 2)
    site.ended(site.sbatch_run("-w n1,n2 --ntasks-per-node=2", "tasks", "--cpus", 2, "--mem", "1G"), 0)
    for job in site.jobs():
        lines = site("logs", job["id"]).stdout.splitlines()
        expected = ["SLURM_CPUS_PER_TASK=2", "SLURM_NTASKS=1", "SLURM_PROCID=0", "SLURM_MEM_PER_NODE=1024"]
        assert {*expected, "OMP_NUM_THREADS=2", f"SLURMD_NODENAME={job['attempts'][0]['pilot']}"} <= set(
            lines
        )
        assert not [line for line in lines if line.startswith(("PMI", "SLURM_STEP"))]
        assert lines.count("nested step") == 1


def test_each_job_gets_its_own_gpu_of_the_allocation(site):
    payload = f"echo $SLURMD_NODENAME:$CUDA_VISIBLE_DEVICES; {GATED}"
    options = "-w n1,n2 --exclusive --gres=gpu:2"
    job = site.sbatch_run(options, "--gpus", 1, "--array", "1-4", "--", "sh", "-c", payload)
    site.wait_until_up(4)
    site.release()
    assert "GPUs stay idle" not in site.ended(job, 0).output
    assert sorted(site("logs", "all").stdout.split()) == ["n1:0", "n1:1", "n2:0", "n2:1"]


def test_gpus_that_would_stay_idle_are_pointed_out(site):
    job = site.sbatch_run("--gres=gpu:1", "--", "sh", "-c", 'echo "sees [${CUDA_VISIBLE_DEVICES-all}]"')
    said = site.ended(job, 0).output
    assert "GPUs stay idle" in said
    assert "sees []" in said


def test_one_pilot_asks_for_the_end_and_all_follow_it_when_it_moves(site):
    site.program(
        "squeue", f'echo $SLURMD_NODENAME >> {site.folder}/asked; exec {shutil.which("squeue")} "$@"'
    )
    payload = f"echo $PILOTAGE_DEADLINE; {GATED}"
    job = site.sbatch_run("-N3 --time=1", "--array", "1-3", "--", "sh", "-c", payload)
    site.wait_until_up(3)
    end = int(site.cluster.run("squeue", "-h", f"-j{job}", "-o%e", env={"SLURM_TIME_FORMAT": "%s"}))
    site.cluster.run("scontrol", "update", f"job={job}", "TimeLimit=60")
    wait_until(lambda: all((pilot["seconds_left"] or 0) > 3000 for pilot in site.pilots()), 50)
    assert len(set((site.folder / "asked").read_text().split())) == 1  # Another takes over when it leaves.
    site.release()
    site.ended(job, 0)

    deadlines = [int(word) for word in site("logs", "all").stdout.split()]
    assert deadlines
    assert all(end - 15 < deadline < end for deadline in deadlines)


def test_a_run_stops_before_the_end_of_its_allocation_and_exits_5(site):
    site.program(
        "squeue", "[ -e end.set ] || date -d '+8 sec' +%s > end.set; echo $SLURM_JOB_ID 1:00 $(cat end.set)"
    )
    job = site.sbatch_run("-N2", "--array", "1-2", "--", "sleep", "600")
    assert "time is up, with 2 jobs left" in site.ended(job, 5).output
    assert site.states() == ["Waiting"] * 2
    site.assert_nothing_is_left()


def test_doctor_reads_the_site(site):
    def findings(*arguments):
        return {each["check"]: (each["level"], each["detail"]) for each in site.records("doctor", *arguments)}

    assert findings()["kill-wait"] == ("ok", "KillWait is 5s")
    assert findings("--grace", "20s")["kill-wait"][0] == "warning"
    said = site.ended(site.sbatch("pilotage doctor", "--nodelist=n3,n4", "--exclusive"), 0).output
    assert "uses the 2 nodes and 6 CPUs of job" in said
