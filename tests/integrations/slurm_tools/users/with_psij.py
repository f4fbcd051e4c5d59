"""Submits jobs through PSI/J's Slurm executor, and saves how each ended."""

import json
from pathlib import Path

from psij import Job, JobExecutor, JobSpec, JobState, ResourceSpecV1
from psij.executors.batch.slurm import SlurmExecutorConfig

HERE = Path.cwd()


def submit(name, line, **more):
    output = HERE / f"{name}.txt"
    job = Job(JobSpec("/bin/sh", ["-c", line], name=name, directory=HERE, stdout_path=output, **more))
    executor.submit(job)
    return job


config = SlurmExecutorConfig(work_directory=HERE / "psij", queue_polling_interval=1)
executor = JobExecutor.get_instance("slurm", config=config)
two = ResourceSpecV1(node_count=1, processes_per_node=2)
jobs = [
    submit("plain", "echo $GREETING", environment={"GREETING": "hello"}),
    submit("failing", "exit 3"),
    submit("ranks", "echo $SLURM_PROCID $OURS", resources=two, launcher="srun"),
    submit("bare", 'echo "[$OURS]" $(wc -l < $PSIJ_NODEFILE)', resources=two, inherit_environment=False),
    cancelled := submit("cancelled", "sleep 600"),
]
cancelled.wait(target_states=JobState.ACTIVE)
is_listed = cancelled.native_id in executor.list()
cancelled.cancel()
ended = {job.spec.name: job.wait() for job in jobs}
found = {name: [str(status.state), status.exit_code] for name, status in ended.items()}
Path("found.json").write_text(json.dumps(found | {"is listed": is_listed}))
