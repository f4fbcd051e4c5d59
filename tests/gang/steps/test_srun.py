"""Steps of real jobs on two pilots: sharing the CPUs, streams, signals and ends."""

import os
import signal

import pytest

from pilotage.client import Client
from pilotage.core.protocol.messages import SignalTarget
from pilotage.core.protocol.requests import SignalJobs
from pool_rig import processes_with
from waiting import wait_until

NODE_NAMES = ("n1", "n2")
AWAIT = 'await() { until eval "$1"; do sleep 0.05; done; }\n'


def signal_job(nodes, job, number, target):
    with Client(nodes.state) as client, client.channel.session():
        assert client.channel.call(SignalJobs([(job, job + 1)], number, target), int) == 1


def await_output(nodes, text, count=1):
    wait_until(lambda: nodes.output.count(text) == count, 90, f"{text!r} {count} times")


def test_steps_in_the_background_share_the_jobs_cpus_and_gpus(nodes):
    output = nodes.run_script(
        "-N1 -n2 --gres=gpu:2",
        AWAIT
        + """
        for step in 1 2 3 4; do
            srun -n1 --exact --gpus=1 sh -c 'mkdir held-$CUDA_VISIBLE_DEVICES || exit
                touch met-$SLURM_STEP_ID
                until [ -e met-0 -a -e met-1 ]; do sleep 0.05; done
                sleep 0.2; rmdir held-$CUDA_VISIBLE_DEVICES; echo $SLURM_STEP_ID' &
        done
        wait""",
    )
    assert sorted(output.split()) == ["0", "1", "2", "3"]


def test_only_an_overlapping_or_nested_step_starts_beside_one_that_holds_the_node(nodes):
    output = nodes.run_script(
        "-c2",
        AWAIT
        + """
        srun sh -c 'srun echo nested; touch holding; exec sleep 600' & holder=$!
        await '[ -e holding ]'
        srun echo waited &
        srun --overlap echo overlapped
        kill -KILL $holder
        wait 2>/dev/null""",
    )
    assert [line for line in output.splitlines() if "Killed" not in line] == [
        "nested",
        "overlapped",
        "waited",
    ]


def test_much_input_reaches_a_task_although_another_never_reads(nodes):
    output = nodes.run_script(
        "-N2",
        """
        seq 300000 | srun sh -c 'if [ $SLURM_PROCID = 1 ]; then cat; touch read; fi
            until [ -e read ]; do sleep 0.05; done' | cmp - <(seq 300000) && echo same
        srun -N1 -n1 yes 2>/dev/null | head -1""",
    )
    assert output == "same\ny\n"


def test_tasks_on_another_node_have_its_scratch_and_the_scripts_limits_and_leave_nothing(nodes):
    output = nodes.run_script(
        "-N2",
        """
        ulimit -S -s 4000
        srun sh -c 'echo $PILOTAGE_PILOT $SLURMD_NODENAME $(ulimit -s) $(ls -d $TMPDIR)
            setsid sleep 600 & echo $! >>daemons'
        for pid in $(cat daemons); do [ ! -e /proc/$pid ] || exit 1; done""",
    )
    first, second = sorted(line.split() for line in output.splitlines())
    assert (first[:3], second[:3]) == (["p1", "n1", "4000"], ["p2", "n2", "4000"])
    assert first[3] != second[3]


def test_signals_reach_the_tasks_or_the_script_and_a_cancel_gives_all_their_grace(nodes):
    listen = (
        """for name in USR1 USR2 TERM; do trap "echo $who $name; [ $name != TERM ] || exit" $name; done"""
    )
    job = nodes.sbatch(
        "-N2",
        f"""
        who=script; {listen}
        srun bash -c 'who=task-61235; {listen}; echo ready; while :; do sleep 1 & wait; done' &
        while :; do sleep 1 & wait $!; done""",
    )
    await_output(nodes, "ready", 2)
    signal_job(nodes, job, signal.SIGUSR1, SignalTarget.STEPS)
    await_output(nodes, "task-61235 USR1", 2)
    signal_job(nodes, job, signal.SIGUSR2, SignalTarget.BATCH)
    await_output(nodes, "script USR2")
    assert "script USR1" not in nodes.output
    assert "task-61235 USR2" not in nodes.output
    signal_job(nodes, job, signal.SIGUSR2, SignalTarget.FULL)
    await_output(nodes, "script USR2", 2)
    wait_until(lambda: nodes.output.count("task-61235 USR2") >= 2, 90, "the tasks to get it too")
    nodes("cancel", job)
    await_output(nodes, "task-61235 TERM", 2)
    wait_until(lambda: not processes_with("task-61235"), 60, "the tasks to be gone")


@pytest.mark.parametrize(("flag", "who"), [("B:USR1@58", "script"), ("USR1@50", "task")])
def test_the_warning_comes_before_the_time_limit(nodes, flag, who):
    listen = 'trap "echo $0; exit" USR1; sleep 600 & wait'
    step = "" if who == "script" else "srun"
    output = nodes.run_script(
        f"--time=1 --signal={flag}", f"exec {step} bash -c '{listen}' {who} 2>/dev/null"
    )
    assert output == f"{who}\n"


def test_a_step_ends_at_its_wait_and_fails_if_it_cannot_write(nodes):
    output = nodes.run_script(
        "-N1 -n2",
        """
        srun --wait=1 sh -c 'exec sleep ${SLURM_PROCID}00'; echo "code $?"
        srun -n1 -o /dev/full echo lost; echo "code $?"
        srun -n1 -D nonesuch true; echo "code $?"
        srun --pty true; echo "code $?" """,
    )
    assert [line for line in output.splitlines() if line.startswith("code")][2:] == ["code 1", "code 1"]
    assert output.count("code 137") == 1
    assert "code 0" not in output
    for cause in ("First task exited 1s ago", "No space left on device", "nonesuch: No such file", "--pty"):
        assert cause in output


def test_a_job_whose_second_node_is_killed_does_not_succeed(nodes):
    job = nodes.sbatch("-N2 --no-requeue", "srun sh -c 'echo $SLURM_PROCID $PPID; exec sleep 600'")
    await_output(nodes, "\n", 2)
    starter = dict(map(str.split, nodes.output.splitlines()))["1"]
    os.kill(int(starter), signal.SIGKILL)
    nodes.wait_for(job, "Failed")
    assert "its tasks could not be started, or were lost" in nodes.output


def test_a_question_among_the_flags_is_answered_and_starts_no_step(nodes):
    assert nodes.run_script("-N1", "srun -n1 --version").startswith("slurm ")
