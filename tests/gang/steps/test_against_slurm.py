"""One script runs on Slurm and on two pilots, and must print and write the same."""

import re
import shlex
from difflib import unified_diff

from commands import COMMAND
from gang_rig import check_allreduce

NODE_NAMES = ("n1", "n2")
FLAGS = "--nodes=2 --ntasks=5 --gres=gpu:2 --job-name=both"
SCRIPT = r"""
show='for name in PROCID LOCALID NODEID NTASKS NNODES JOB_NUM_NODES GTIDS TASKS_PER_NODE CPUS_ON_NODE \
    CPUS_PER_TASK STEP_ID STEP_NUM_NODES STEP_NUM_TASKS STEP_TASKS_PER_NODE JOB_CPUS_PER_NODE \
    GPUS_ON_NODE JOB_NAME
do eval "line=\"\$line $name=\$SLURM_$name\""; done; echo $line GPUS=$CUDA_VISIBLE_DEVICES'
step() { echo "srun $*"; srun "$@" sh -c "$show" 2>&1 | sed "s/job $SLURM_JOB_ID/job ID/" | sort; }
sh -c "$show"
step
step -n3 --label
step --distribution=cyclic
step -n1
step -N1 -n2 -c1 -J other
step -N1 -n2 --gpus-per-task=1
step -N1 -n1 -r1 --gres=gpu:1
step -N1
step -N3
umask 027; ulimit -S -n 500
printf 'in\nput' | srun -n2 -o '%x-%s-%n-%2t.out' -e %t.err \
    sh -c 'cat; umask; echo error >&2; exit $SLURM_PROCID' 2>/dev/null
echo "exit code $?"
printf '0 echo first\n* echo %%t %%o\n' >programs
srun -N1 -n3 -l --multi-prog programs more | sort
srun -N1 -n2 -l printf 'no end of line' | sort
srun -N1 -n2 -K sh -c '[ $SLURM_PROCID = 0 ] && exit 3; exec sleep 100' 2>/dev/null
echo "exit code $?"
srun -N1 -n1 nonesuch 2>/dev/null
echo "exit code $?"
env -u SLURM_JOB_USER -u SLURM_JOB_NAME -u SLURM_NODELIST -u SLURMD_NODENAME \
    srun -N1 -n1 sh -c 'echo $SLURM_JOB_USER $SLURM_JOB_NAME ${SLURM_NODELIST:+list} ${SLURMD_NODENAME:+name}'
export KEPT=1 DROPPED=2
srun -N1 -n1 --export=KEPT,NEW=3 -D / /bin/sh -c 'echo "$KEPT/$DROPPED/$NEW" "$(pwd)"'
srun -N1 -n2 -o shared.out sh -c 'echo output; echo error >&2'
grep '' *.out *.err | sort
"""


def test_steps_have_slurms_ranks_variables_files_and_exit_codes(nodes, slurm, tmp_path):
    theirs = slurm.sbatch(SCRIPT, *FLAGS.split(), cwd=tmp_path)
    ours = nodes.run_script(FLAGS, SCRIPT)
    expected = slurm.wait(theirs).output
    assert not (differences := [*unified_diff(_plain(expected), _plain(ours))]), "\n".join(differences)
    assert "PROCID=4 LOCALID=0 NODEID=1" in expected


def _plain(output):
    """Releases of Slurm word their warnings differently."""
    return [re.sub(r"(?i)^srun: warning:", "warning:", line) for line in output.splitlines()]


def test_in_an_allocation_a_step_spans_its_nodes_under_their_own_names(slurm, built, pilotage):
    script = f"""#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=2 --output=out
srun {built}/allreduce.mpich >world
srun sh -c 'echo $SLURM_PROCID $SLURMD_NODENAME' | sort
scontrol show hostnames
"""
    line = shlex.join([*COMMAND, "run", pilotage.write("job.sbatch", script)])
    allocation = slurm.sbatch(
        line, "-N2", "-c2", cwd=pilotage.folder, env={"PILOTAGE_CONFIG_HOST": "127.0.0.1"}
    )
    assert (ended := slurm.wait(allocation)).exit_code == 0, ended.output
    check_allreduce((pilotage.folder / "world").read_text(), 4)
    *tasks, first, second = (pilotage.folder / "out").read_text().splitlines()
    assert {first, second} == {"n1", "n2"}
    assert tasks == [f"0 {first}", f"1 {first}", f"2 {second}", f"3 {second}"]
