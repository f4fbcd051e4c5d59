"""`--mpi srun`, on a real Slurm."""

import json
import os
import signal
import subprocess

from gang_rig import FAMILIES, check_allreduce, members_processes
from waiting import wait_until


def workflow(site, jobs, **defaults):
    return site.write("mpi.yaml", json.dumps({"defaults": defaults, "jobs": jobs}))


def mpi_steps(site, job):
    """The nodes of each step but the batch script's and the pilots'."""
    lines = site.cluster.run(
        "squeue", "--noheader", "--steps", f"--jobs={job}", "--format=%j %N"
    ).splitlines()
    return [line.split()[1] for line in lines if line.startswith("pilotage-mpi ")]


def test_each_mpi_forms_one_world_and_never_lone_ranks(site, built):
    names = [*FAMILIES, "openmpi5"]
    jobs = {name: {"run": [f"{built}/allreduce.{name}"]} for name in names}
    jobs["told"] = {"run": "$P", "env": {"P": f"{built}/allreduce.mpich", "SLURM_MPI_TYPE": "pmi2"}}
    jobs["abort"] = {"run": [f"{built}/misbehave.openmpi", "abort"]}
    for family in FAMILIES:
        jobs[f"hidden-{family}"] = {"run": "$P", "env": {"P": f"{built}/allreduce.{family}"}, "ranks": 1}
    site.ended(site.sbatch_run("-N3 -c2", workflow(site, jobs, mpi="srun", ranks=3, ranks_per_node=2)), 1)

    found = {job["name"]: job for job in site.jobs()}
    for name in [*names, "told"]:
        ranks = check_allreduce(site("logs", found[name]["id"]).stdout, 3)
        assert ranks[0]["pilot"] == ranks[1]["pilot"] != ranks[2]["pilot"]
        assert found[name]["state"] == "Done"
    assert found["abort"]["state"] == "Failed"
    for family, plugin in (("mpich", "pmi2"), ("openmpi", "pmix")):
        hidden = found[f"hidden-{family}"]
        assert hidden["state"] == "Failed"
        assert f"add --env SLURM_MPI_TYPE={plugin}" in site("logs", hidden["id"], "--stderr").stdout
    site.assert_nothing_is_left()


def test_a_program_with_crays_library_gets_its_task_of_a_step_unasked(site):
    """An empty library has that name. Slurm's plugin for Cray is the real one."""
    script = 'echo "$PILOTAGE_RANK $PALS_RANKID $SLURM_NTASKS $SLURM_CPUS_PER_TASK"; test -r "$PALS_APINFO"'
    site.write("main.c", f"#include <stdlib.h>\nint main(void) {{ return !!system({json.dumps(script)}); }}")
    build = "gcc -shared -xc /dev/null -o libmpi_cray.so.12; "
    build += 'gcc main.c -L. -Wl,--no-as-needed,-rpath,"$PWD" -l:libmpi_cray.so.12'
    subprocess.run(build, shell=True, check=True, cwd=site.folder)
    flags = ("--ranks", 2, "--cpus", 2, "--env", "SLURM_MPI_TYPE=cray_shasta")
    site.ended(site.sbatch_run("-N2 -c2", *flags, "--", "./a.out"), 0)
    assert sorted(site("logs", 1).stdout.splitlines()) == ["0 0 2 2", "1 1 2 2"]


def test_the_step_has_the_gangs_nodes_and_ends_however_the_job_does(site, built):
    site.start_matcher("--pilot-timeout", "10s")
    job = site.sbatch("srun --kill-on-bad-exit=0 --wait=0 pilotage pilot", "-N3", "-n3", "-c1")
    wait_until(lambda: len(site.live_pilots()) == 3, 60)

    def hanging_job(*flags):
        number = site.submit("--mpi", "srun", "--ranks", 2, *flags, "--", built / "misbehave.mpich", "hang")[
            "first"
        ]
        wait_until(lambda: "will hang" in site("logs", number, "--stderr").stdout, 120)
        nodes = [member["pilot"] for member in site.job(number)["attempts"][0]["members"]]
        (step,) = mpi_steps(site, job)
        assert set(site.cluster.run("scontrol", "show", "hostnames", step).split()) == set(nodes)
        return number, nodes

    def leaves_nothing():
        wait_until(lambda: not mpi_steps(site, job) and not members_processes(site), 60, "the ranks to end")

    site("cancel", hanging_job()[0])
    leaves_nothing()

    limited = site.submit("--mpi", "srun", "--ranks", 2, "--time", "3s", "--", "sleep", 600)["first"]
    assert "time limit" in site.wait_for(limited, "Failed")[0]["reason"]
    leaves_nothing()

    lost, nodes = hanging_job("--at-most-once")
    os.kill(site.live_pilots()[nodes[1]], signal.SIGKILL)
    site.wait_for(lost, "Failed")
    assert site.outcomes()[lost - 1] == ["lost"]
    leaves_nothing()
    site.cluster.scancel(job)
    site.cluster.wait(job)


def test_the_ranks_may_be_in_a_later_component_of_a_heterogeneous_job(site, built):
    flags = ("--mpi", "srun", "--ranks", 3, "--time", "60s")
    site.ended(site.sbatch_run("-c1 : -N2 -n2 -c2", *flags, "--", built / "allreduce.mpich"), 0)
    assert len({rank["pilot"] for rank in check_allreduce(site("logs", 1).stdout, 3)}) == 2


def test_outside_slurm_it_is_refused(pilotage):
    done = pilotage("run", "--mpi", "srun", "--ranks", 1, "--", "true", exit_code=None)
    assert done.returncode and "no pilot is in a Slurm allocation" in done.stderr
