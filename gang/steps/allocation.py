"""What the pilot tells `srun` of the batch job around it, in a private file."""

import os
from typing import Self

from msgspec import Struct, msgpack

from pilotage.core.hostlist import compress_hostlist
from pilotage.core.model.batch_job import Shape
from pilotage.core.model.spec import Environment
from pilotage.core.payload.file_patterns import JobNames

STEPS_VARIABLE = b"PILOTAGE_STEPS"
"""Holds the path of the file."""


class JobNode(Struct, frozen=True):
    """What a job has on one node."""

    name: str
    host: str
    tasks: int
    cpus: int
    gpus: int


class JobAllocation(Struct, frozen=True):
    """A batch job's nodes, as one of them knows them."""

    names: JobNames
    shape: Shape
    nodes: list[JobNode]
    here: int = 0
    devices: dict[str, list[str]] = {}
    """This node's GPUs, under each variable that names them."""
    device_counters: tuple[str, ...] = ()
    """The variables that number the GPUs from 0, among those that `devices` leaves visible."""

    @classmethod
    def read(cls, path: bytes) -> Self:
        with open(path, "rb") as file:
            return msgpack.decode(file.read(), type=cls)

    def variables(self) -> Environment:
        """Those that name the job. A task gets them even if the script has unset them."""
        names, nodelist = self.names, os.fsencode(compress_hostlist(node.name for node in self.nodes))
        return {
            **dict.fromkeys((b"SLURM_JOB_ID", b"SLURM_JOBID"), b"%d" % names.job),
            **dict.fromkeys((b"SLURM_JOB_NODELIST", b"SLURM_NODELIST"), nodelist),
            b"SLURM_JOB_GID": b"%d" % os.getgid(),
            b"SLURM_JOB_NAME": names.name,
            b"SLURM_JOB_NUM_NODES": b"%d" % len(self.nodes),
            b"SLURM_JOB_PARTITION": b"pilotage",
            b"SLURM_JOB_UID": b"%d" % os.getuid(),
            b"SLURM_JOB_USER": names.user,
        }

    def gpu_variables(self, chosen: list[int]) -> dict[str, str]:
        """Those that show a task only some of this node's GPUs."""
        named = {name: ",".join(devices[at] for at in chosen) for name, devices in self.devices.items()}
        return named | dict.fromkeys(self.device_counters, ",".join(map(str, range(len(chosen)))))
