"""What a job takes from its submitter, and what it passes on to the jobs that it submits."""

import os
import resource
import stat

import pytest

from commands import PATIENCE
from pilotage.backends.slurm.environment import propagated_limits
from pilotage.submit.inheritance import inherited

DUMP = "env -0 >env"
OF_BASH = (b"PWD", b"OLDPWD", b"SHLVL", b"_")


def passed_on(project):
    pairs = (project.folder / "env").read_bytes().split(b"\0")[:-1]
    return without_bash(inherited(dict(pair.split(b"=", 1) for pair in pairs)))


def without_bash(variables):
    return {name: value for name, value in variables.items() if name not in OF_BASH}


def printed(project):
    return [job.logs().split() for job in project.batch]


@pytest.mark.parametrize(
    "work",
    [
        ("array", "3", DUMP),
        ("each", ["a"], DUMP + "; : {}"),
        ("file", "tasks.txt"),
        ("workflow", {"gang": {"gang": {"only": {"run": DUMP}}, "time": "1h"}}),
    ],
    ids=lambda work: work[0],
)
def test_a_job_passes_on_just_what_its_submitter_had(project, monkeypatch, work):
    for name in ("OMP_NUM_THREADS", "TMPDIR", "PILOTAGE_DIR"):
        monkeypatch.delenv(name, raising=False)
    project.write("tasks.txt", f"# LAUNCHER_JID LAUNCHER_NJOBS DISBATCH_TASKID_ZP DISBATCH_JOBID\n{DUMP}")
    project.run(*work)
    assert passed_on(project) == without_bash(inherited(os.environb))


def test_a_number_of_threads_that_the_user_chose_passes_on(project, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    project.run("many", [DUMP], env={"OMP_NUM_THREADS": "1"})
    assert passed_on(project)[b"OMP_NUM_THREADS"] == b"1"
    project.run("many", [f"OMP_NUM_THREADS=3 {DUMP}"])
    assert passed_on(project)[b"OMP_NUM_THREADS"] == b"3"
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    project.run("many", [DUMP])
    assert passed_on(project)[b"OMP_NUM_THREADS"] == b"1"


def test_an_array_has_slurms_variables(project):
    line = "echo " + " ".join(
        f"$SLURM_ARRAY_{name}"
        for name in ("TASK_ID", "TASK_COUNT", "TASK_MIN", "TASK_MAX", "TASK_STEP", "JOB_ID")
    )
    project.run("array", "0-7:3", line)
    stepped = printed(project)
    assert [each[:5] for each in stepped] == [[index, "3", "0", "6", "3"] for index in "036"]
    project.run("workflow", {"a": {"run": line, "array": "2,5-6"}, "b": {"run": line}})
    *listed, single = printed(project)
    assert ([each[:5] for each in listed], single) == ([[index, "3", "2", "6", "1"] for index in "256"], [])
    [first], [second] = ({int(each[5]) for each in jobs} for jobs in (stepped, listed))
    assert 2**26 < first < second < 2**32


def test_a_limited_run_describes_the_whole_array(here):
    line = "echo $SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT"
    assert here("run", "--array", "1-9", "--limit", 1, "--", "bash", "-c", line).stdout == "1/9\n"


def test_a_job_has_its_submitters_umask_and_soft_limits(project):
    line = "touch made; ulimit -Ss; ulimit -Sn; umask"
    usual = project.client.submit(line)
    usual.wait(PATIENCE)
    (project.folder / "made").unlink()
    before = {
        number: resource.getrlimit(number) for number in (resource.RLIMIT_STACK, resource.RLIMIT_NOFILE)
    }
    umask = os.umask(0o007)
    try:
        for (number, (_, hard)), soft in zip(before.items(), (7 * 2**20, 700), strict=True):
            resource.setrlimit(number, (soft, hard))
        project.start("many", [line], stdout="new/out")
    finally:
        os.umask(umask)
        for number, limits in before.items():
            resource.setrlimit(number, limits)
    project.finish()
    assert project.read("new/out").split() == ["7168", "700", "0007"]
    modes = [stat.S_IMODE(os.stat(name).st_mode) for name in ("made", "new", "new/out")]
    assert modes == [0o660, 0o770, 0o660]
    assert project.run("many", [line], stdout="new/out") == []
    project.run("many", [line] * 4, resume=False)
    assert printed(project) == [usual.logs().split()] * 4


@pytest.mark.parametrize(
    ("lines", "left_out"),
    [
        ("#PropagateResourceLimits=NONE\n", ""),
        ("ClusterName=c\n propagateresourcelimitsexcept=MEMLOCK,RLIMIT_CPU # Why.\n", "CPU MEMLOCK"),
        ("PropagateResourceLimits=CORE,STACK\n", "AS CPU DATA FSIZE MEMLOCK NOFILE NPROC RSS"),
        ("PropagateResourceLimits=NONE\n", "AS CORE CPU DATA FSIZE MEMLOCK NOFILE NPROC RSS STACK"),
    ],
)
def test_limits_that_the_site_keeps_from_sbatch_are_left_out(tmp_path, lines, left_out):
    (tmp_path / "slurm.conf").write_text(lines)
    every, chosen = (
        propagated_limits({"SLURM_CONF": str(tmp_path / name)}) for name in ("none", "slurm.conf")
    )
    assert (len(every), sorted(every - chosen)) == (10, left_out.split())


def test_other_jobs_have_the_index_of_the_sbatch_array_that_submitted_them(project, monkeypatch):
    for index in "78":
        monkeypatch.setenv("SLURM_ARRAY_TASK_ID", index)
        assert [project.run("many", [f"echo $SLURM_ARRAY_TASK_ID; {DUMP}"]) for _ in range(2)] == [[1], []]
        assert printed(project) == [[index]]
        assert passed_on(project)[b"SLURM_ARRAY_TASK_ID"] == index.encode()
    project.run("array", "2", "echo $SLURM_ARRAY_TASK_ID")
    assert printed(project) == [["2"]]
