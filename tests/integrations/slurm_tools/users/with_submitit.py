"""Plays one use of submitit, named by the argument, and saves what it found."""

import json
import subprocess
import sys
import time
from pathlib import Path

import submitit


def executor(**parameters):
    chosen = submitit.AutoExecutor(folder="logs/%j")
    chosen.update_parameters(timeout_min=5, mem_gb=0.5, slurm_partition="short", **parameters)
    return chosen


def wait_until(condition):
    while not condition():
        time.sleep(0.1)


def final_state(job):
    wait_until(lambda: job.get_info(mode="force").get("State") not in (None, "PENDING", "RUNNING"))
    return job.state.split()[0]


def square(number):
    print(f"squaring {number}")
    return number**2


def who():
    job = submitit.JobEnvironment()
    return [job.job_id, job.global_rank, job.num_tasks]


def stay():
    Path("began").touch()
    time.sleep(600)


class Resumable(submitit.helpers.Checkpointable):
    starts = 0

    def __call__(self):
        self.starts += 1
        if self.starts == 1:
            stay()
        return self.starts


def results():
    array = executor(slurm_array_parallelism=2).map_array(square, [1, 2, 3])
    with submitit.helpers.clean_env():
        ranks = executor(tasks_per_node=2).submit(who)
    failing = executor().submit(divmod, 1, 0)
    return {
        "cluster": executor().cluster,
        "squares": [job.result() for job in array],
        "printed": [f"squaring {number}" in job.stdout() for number, job in enumerate(array, 1)],
        "ranks": [[job_id == ranks.job_id, *rest] for job_id, *rest in ranks.results()],
        "error is passed on": "ZeroDivisionError" in str(failing.exception()),
        "states": [final_state(job) for job in (*array, ranks, failing)],
    }


def cancelled():
    job = executor().submit(stay)
    wait_until(Path("began").exists)
    job.cancel()
    return final_state(job)


def preempted():
    job = executor().submit(Resumable())
    wait_until(Path("began").exists)
    subprocess.run(["scancel", job.job_id, "--signal", "USR2"], check=True)
    # Between its two starts, Slurm may show the job in a state that submitit takes for final.
    wait_until(job.paths.result_pickle.exists)
    return {"starts": job.result(), "state": final_state(job)}


if __name__ == "__main__":
    Path("found.json").write_text(json.dumps(globals()[sys.argv[1]]()))
