"""What the pilot tells `srun` of the batch job around it, in a private file."""

from typing import Self

from msgspec import Struct, msgpack

from pilotage.core.model.batch_job import Shape
from pilotage.core.payload.file_patterns import JobNames

VARIABLE = b"PILOTAGE_STEPS"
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
    """The variables that only count the GPUs which another has left."""

    @classmethod
    def read(cls, path: bytes) -> Self:
        with open(path, "rb") as file:
            return msgpack.decode(file.read(), type=cls)

    def gpu_variables(self, chosen: list[int]) -> dict[str, str]:
        """Those that show a task only some of this node's GPUs."""
        named = {name: ",".join(devices[at] for at in chosen) for name, devices in self.devices.items()}
        return named | dict.fromkeys(self.device_counters, ",".join(map(str, range(len(chosen)))))
