"""`pilotage as-slurm` from end to end: its tool, the stand-ins, and how it ends."""

import os
import pty
import re
import select
import signal
import subprocess
import sys

import pytest

from commands import COMMAND, PATIENCE
from sites import GATED, here, site  # noqa: F401 (fixtures)
from waiting import wait_until

# ruff: noqa: F811


def as_slurm(place, script, *flags, **options):
    return place("as-slurm", *(flags or ("-j", 2)), "--", "bash", "-ec", script, **options)


def start(place, script, *flags):
    return place.start("as-slurm", *(flags or ("-j", 2)), "--", "bash", "-c", script)


def test_it_ends_after_the_jobs_and_those_that_they_submit_with_the_tools_exit_code(here):
    here.write("first.sh", "#!/bin/sh\nsleep 0.5\nsbatch -o second.out --wrap 'echo second'\n")
    done = as_slurm(here, "sbatch --export=NONE first.sh; exit 7", exit_code=7)
    [number] = re.fullmatch(r"Submitted batch job (\d+)\n", done.stdout).groups()
    assert (here.folder / f"slurm-{number}.out").read_text() == f"Submitted batch job {int(number) + 1}\n"
    assert (here.folder / "second.out").read_text() == "second\n"
    assert (done.stderr, here.states()) == ("", ["Done", "Done"])
    here.assert_nothing_is_left()


def test_a_job_takes_the_folder_variables_and_limits_of_sbatch_and_not_of_as_slurm(here):
    script = r"""
        mkdir sub; cd sub; umask 027; ulimit -Sn 321; sbatch=$(command -v sbatch)
        printf '#!/bin/bash\necho "$PWD $(umask) $(ulimit -n) $ODD ${LC_CTYPE-none} $1"' > job.sh
        env -i ODD=$'\xff' "$sbatch" -Q -o file.out job.sh $'a \xfe'
        ODD=2 sbatch -Q -o stdin.out < job.sh
        ODD=3 sbatch -Q -o pipe.out <(cat job.sh) b
        env -i "$sbatch" -Q -o again.out job.sh; env -i "$sbatch" -Q -o again.out --open-mode=append job.sh
    """
    assert as_slurm(here, script, "-j", 1, env={"LC_CTYPE": None}).stdout == ""
    head = os.fsencode(f"{here.folder}/sub 0027 321 ")
    assert {path.name: path.read_bytes() for path in here.folder.glob("sub/*.out")} == {
        "file.out": head + b"\xff none a \xfe\n",
        "stdin.out": head + b"2 none \n",
        "pipe.out": head + b"3 none b\n",
        "again.out": (head + b" none \n") * 2,
    }


def test_what_does_not_apply_is_named_once_and_not_by_sbatch(here):
    done = as_slurm(here, "for n in 1 2 3; do sbatch --parsable -p gpu --wrap true 2>&1; done")
    assert len(set(map(int, done.stdout.splitlines()))) == 3
    assert done.stderr.count("--partition") == 1


def test_many_callers_wait_at_once_and_each_gets_its_own_exit_code(here):
    script = """for n in $(seq 12); do { sbatch -QW --wrap "exit $n" || echo $n $?; } & done; wait"""
    assert sorted(as_slurm(here, script).stdout.splitlines()) == sorted(f"{n} {n}" for n in range(1, 13))


def test_a_padded_time_is_refused_with_the_flag_that_runs_it(here):
    script = "sbatch -W -t 2:00:00 --wrap true"
    assert "--min-time" in as_slurm(here, script, "--walltime", "10m", exit_code=1).stderr
    as_slurm(here, script, "--walltime", "10m", "--min-time", "0")
    assert here.states() == ["Done"]


def test_a_job_that_no_pilot_fits_fails_and_the_tool_goes_on(here):
    done = as_slurm(here, "sbatch -QW -c 64 --wrap true || echo $?; sbatch -QW --wrap true")
    assert (done.stdout, here.states()) == ("1\n", ["Failed", "Done"])
    assert "no pilot of this run can fit it" in done.stderr


def test_srun_outside_a_job_is_a_job_with_the_callers_streams(here):
    script = """
        seq 400000 | srun tail -n 1
        srun -n 2 -l sh -c 'echo $SLURM_PROCID; echo oops >&2; exit 3' | sort; echo "${PIPESTATUS[0]}"
        yes | srun head -n 1
    """
    done = as_slurm(here, script)
    assert done.stdout.splitlines() == ["400000", "0: 0", "1: 1", "3", "y"]
    assert "1: oops" in done.stderr
    assert list(here.state.glob("srun-*")) == []


def test_srun_takes_its_job_with_it(here):
    as_slurm(here, f"srun bash -c '{GATED}' & until [ -e up.1 ]; do sleep 0.1; done; kill $!; wait")
    assert here.states() == ["Killed"]


@pytest.mark.parametrize("afterwards", ["sleep 600", "touch up.tool"])
def test_ctrl_c_cancels_its_own_jobs_and_no_others(here, afterwards):
    here("submit", "--", "true")
    process = start(here, f"sbatch -a 1-3 --wrap '{GATED}'; {afterwards}")
    here.wait_until_up(2 + ("touch" in afterwards))
    wait_until(lambda: "touch" not in afterwards or not children_named(process, "bash"), PATIENCE, "the tool")
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 130
    assert here.states() == ["Waiting", "Killed", "Killed", "Killed"]
    assert "leave out 1 job queued earlier" in process.log.read_text()
    here.assert_nothing_is_left()


def children_named(process, name):
    with open(f"/proc/{process.pid}/task/{process.pid}/children") as file:
        return [pid for pid in file.read().split() if os.path.realpath(f"/proc/{pid}/exe").endswith(name)]


def test_sigterm_reaches_the_tool_while_the_stand_ins_still_answer(here):
    trap = "trap 'sbatch --test-only --wrap true 2> answer; exit' TERM"
    process = start(here, f"{trap}; sbatch --wrap '{GATED}'; sleep 600 & wait")
    here.wait_until_up(1)
    process.terminate()
    assert process.wait(PATIENCE) == 143
    assert "to start at" in (here.folder / "answer").read_text()
    assert here.states() == ["Waiting"]
    here.assert_nothing_is_left()


def test_nothing_outlives_an_as_slurm_that_is_killed(here):
    process = start(here, f"sbatch --wait --wrap '{GATED}'; sleep 600")
    here.wait_until_up(1)
    process.kill()
    here.assert_nothing_is_left()


def test_a_tool_that_is_missing_is_named(here):
    assert "cannot run no-such-tool" in here("as-slurm", "no-such-tool", "-j", exit_code=127).stderr


def test_with_no_tool_it_is_a_shell_whose_ctrl_c_is_its_own(here):
    here.program("sbatch", "echo the site has its own")
    here.write(".bashrc", f"PATH={here.folder}/bin:$PATH\n")
    terminal, shell_side = pty.openpty()
    take_terminal = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    environ = here.env | {"SHELL": "/bin/bash", "HOME": str(here.folder)}
    process = subprocess.Popen(
        [sys.executable, "-c", take_terminal, *COMMAND, "as-slurm"],
        stdin=shell_side,
        cwd=here.folder,
        env=environ,
    )

    def answer(keys, awaited):
        os.write(terminal, keys.encode())
        seen = b""
        while awaited.encode() not in seen:
            assert select.select([terminal], [], [], PATIENCE)[0], seen
            seen += os.read(terminal, 4096)

    try:
        answer("", "(as-slurm)")
        answer(f"sbatch --wrap '{GATED}'; sh -c 'echo $((6*7))th; exec sleep 600'\n", "42th")
        answer("\x03", "(as-slurm)")
        answer("exit 4\n", "Waiting for 1 job")
        here.release()
        assert (process.wait(PATIENCE), here.states()) == (4, ["Done"])
    finally:
        process.kill()
        os.close(terminal)
        os.close(shell_side)


def test_a_folder_with_a_fleet_runs_no_job_here(here):
    here("matcher", "start", "--detach")
    here("fleet", "add", "--backend", "local", "--walltime", "10m", "--cpus", 1, "--idle-timeout", "1s")
    done = here(
        "as-slurm", "--", "bash", "-c", "sbatch -W --wrap true; sbatch -t 60 --wrap true", exit_code=1
    )
    assert "--min-time" in done.stderr
    assert (here.states(), len(here.pilots())) == (["Done"], 1)
    assert "fleet will run the jobs" in done.stderr


def test_run_also_runs_what_its_batch_script_submits(here):
    here.write(
        "job.sbatch", "#!/bin/sh\n#SBATCH -o log\nsbatch -o next.out --wrap 'pilotage run -- echo nested'\n"
    )
    here("run", "job.sbatch")
    assert "nested\n" in (here.folder / "next.out").read_text()


def test_in_an_allocation_jobs_run_on_every_node_and_pilotage_still_reaches_the_real_slurm(site):
    site.write("job.sh", f"#!/bin/bash\necho $SLURMD_NODENAME\n{GATED}\n")
    site.write(
        "tool.sh",
        """sbatch -a 1-2 -o node.%a job.sh
        until [ -e up.1 -a -e up.2 ]; do sleep 0.1; done; touch release
        srun --jobid=$SLURM_JOB_ID --overlap -N1 -n1 printenv SLURM_JOB_ID > real.id
        sbatch -W -o nested.id --wrap 'pilotage run --dir inner -- printenv SLURM_JOB_ID 2>/dev/null'
        pilotage doctor --dir inner > doctor.txt
        """,
    )
    job_id = site.sbatch("exec pilotage as-slurm -j 1 -- bash -e tool.sh", "-N2", "-t10")
    site.ended(job_id, 0)
    assert len({path.read_text() for path in site.folder.glob("node.*")}) == 2
    assert [(site.folder / name).read_text() for name in ("real.id", "nested.id")] == [f"{job_id}\n"] * 2
    assert f"of job {job_id}" in (site.folder / "doctor.txt").read_text()
    site.assert_nothing_is_left()
