"""The same calls of `sbatch` and `srun`, outside any job, on real Slurm and under `as-slurm`."""

import re
import subprocess

from commands import PATIENCE
from sites import site  # noqa: F401 (a fixture)

CALLS = [
    "sbatch --wrap true",
    "sbatch --parsable --wrap true",
    "sbatch -Q --wrap true",
    "sbatch -Q --parsable --wrap true",
    "sbatch --pars ../job.sh",
    "sbatch < ../job.sh",
    "sbatch /dev/stdin < ../job.sh",
    "sbatch --wrap true <&- >&-",
    "sbatch --version",
    "sbatch --test-only ../job.sh",
    "sbatch --wait ../job.sh 5",
    "sbatch --wait --parsable -a 1-3 --wrap 'exit $((SLURM_ARRAY_TASK_ID % 3))'",
    "sbatch --wait --wrap 'kill -9 $$'",
    "sbatch --wait --wrap 'scancel $SLURM_JOB_ID; sleep 60'",
    "sbatch",
    "sbatch <&-",
    "sbatch missing.sh",
    "sbatch ..",
    "echo true | sbatch",
    "sbatch --wrap true ../job.sh",
    "sbatch --no-such-flag ../job.sh",
    "sbatch --array=5-1 ../job.sh",
    "sbatch --time=soon ../job.sh",
    "sbatch -d afterlunch:1 ../job.sh",
    "srun",
    "srun --no-such-flag true",
    "srun --jobid=60000000 true",
    "srun sh -c 'exit 9'",
    "srun sh -c 'kill -9 $$'",
    "srun no-such-program",
    "echo hello | srun -n2 cat",
    "mkdir sub; srun -D sub -o out pwd; basename $(cat sub/out out 2>/dev/null)",
    "A=1 B=2 srun --export=A -J name /bin/sh -c 'echo $A-$B $SLURM_JOB_NAME'",
]
# Slurm exits with 255 for some mistakes, and with 1 for others.
REFUSED = {"255": "1"}


def outcomes(folder, run):
    """Each call's stdout with its numbers masked, whether it wrote to stderr, and its exit code."""
    folder.mkdir()
    (folder / "job.sh").write_text("#!/bin/sh\nexit ${1-0}\n")
    line = "(mkdir {0}; cd {0}; ({1}) </dev/null >../{0}.out 2>../{0}.err; echo -n $? >../{0}.code) &\n"
    run(["bash", "-c", "".join(line.format(*each) for each in enumerate(CALLS)) + "wait"], folder)
    found = {}
    for number, call in enumerate(CALLS):
        out, err, code = ((folder / f"{number}.{kind}").read_text() for kind in ("out", "err", "code"))
        # The real srun says so if its job has to wait, and Debian's Slurm calls itself slurm-wlm.
        err = re.sub(r"srun: job \d+ (queued|has been allocated).*\n", "", err)
        found[call] = re.sub(r"\d[\d.]*$", "N", out.replace("-wlm", "")), bool(err), REFUSED.get(code, code)
    return found


def test_output_and_exit_codes_are_slurms(site):  # noqa: F811
    real = outcomes(
        site.folder / "real", lambda argv, cwd: subprocess.run(argv, cwd=cwd, env=site.env, timeout=PATIENCE)
    )
    ours = outcomes(site.folder / "ours", lambda argv, cwd: site("as-slurm", "-j", 8, "--", *argv, cwd=cwd))
    assert ours == real
