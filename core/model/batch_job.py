"""What a template holds for a job that was written for `sbatch`, beyond what any job has."""

import re
from typing import Annotated

from msgspec import Meta, Struct

from pilotage.core.model.resources import WHOLE, Resources

_ShapeNumber = Annotated[int, Meta(ge=0, le=2**31 - 1)]

HEAD = re.compile(rb"(?>[ \t\r\f\v]*+(?:#.*+)?(?:\n|\Z))*+")
"""The blank lines and comments with which a script starts. Its directives are among them."""


def interpreter_of(script: bytes) -> list[bytes]:
    """The words of its `#!` line. As for the kernel, all that follows the program is one word."""
    return script[2:].partition(b"\n")[0].strip().split(None, 1)


BATCH_ROLE, NODE_ROLE = "batch", "node"
"""In a job that may span nodes, the member that runs the script, and those that hold the other nodes."""
_SLURM_CHECK_SECONDS = 30.0
"""How often Slurm looks for warnings that are due."""


class Shape(Struct, frozen=True, omit_defaults=True):
    """The size of a job or a step, in the terms in which it was asked for. None is "not given"."""

    nodes: _ShapeNumber | None = None
    max_nodes: _ShapeNumber | None = None
    tasks: _ShapeNumber | None = None
    tasks_per_node: _ShapeNumber | None = None
    tasks_per_gpu: _ShapeNumber | None = None
    cpus_per_task: _ShapeNumber | None = None
    cpus_per_gpu: _ShapeNumber | None = None
    min_cpus: _ShapeNumber | None = None
    """For each node."""
    mem: _ShapeNumber | None = None
    """MiB for each node. 0 is no limit."""
    mem_per_cpu: _ShapeNumber | None = None
    mem_per_gpu: _ShapeNumber | None = None
    gpus: _ShapeNumber | None = None
    """In all."""
    gpus_per_node: _ShapeNumber | None = None
    gpus_per_task: _ShapeNumber | None = None
    overcommit: bool = False

    @property
    def task_count(self) -> int:
        nodes = self.nodes or 1
        gpus = self.gpus or nodes * (self.gpus_per_node or 0)
        by_gpus = gpus * (self.tasks_per_gpu or 0) or (self.gpus or 0) // (self.gpus_per_task or gpus + 1)
        return self.tasks or nodes * (self.tasks_per_node or 0) or max(by_gpus, nodes)

    @property
    def node_range(self) -> tuple[int, int]:
        """The fewest nodes that it may have, and the most. Each has at least one task."""
        tasks = self.task_count
        fewest = -(-tasks // (self.tasks_per_node or tasks))
        if self.nodes:
            return min(max(self.nodes, fewest), tasks), min(self.max_nodes or self.nodes, tasks)
        is_open = self.tasks and not (self.tasks_per_node or self.overcommit)
        return fewest, tasks if is_open else fewest

    def on_node(self, tasks: int, counted: tuple[tuple[str, int], ...] = ()) -> Resources:
        """What it takes of a node that has this many of its tasks."""
        gpus = self.gpus_per_node or tasks * (self.gpus_per_task or 0)
        gpus = gpus or -(-(self.gpus or 0) * tasks // self.task_count)
        if self.tasks_per_gpu and not gpus:
            gpus = -(-tasks // self.tasks_per_gpu)
        cpus = (1 if self.overcommit else tasks) * (self.cpus_per_task or 1)
        cpus = max(cpus, gpus * (self.cpus_per_gpu or 0), self.min_cpus or 0)
        mem = self.mem or cpus * (self.mem_per_cpu or 0) or gpus * (self.mem_per_gpu or 0)
        return Resources(cpus * WHOLE, mem << 20, gpus * WHOLE, counted)


class TimeWarning(Struct, frozen=True):
    """`--signal`: what a job is sent before its time runs out."""

    number: int
    lead: int
    """Seconds."""
    to_shell: bool
    """It goes to the script's own process, and not to the tasks of its steps."""

    def delay(self, time_limit: float) -> float:
        """One that is due before the start comes as late as under Slurm, so that a handler can be set."""
        return time_limit - self.lead if self.lead < time_limit else min(_SLURM_CHECK_SECONDS, time_limit / 2)


class Export(Struct, frozen=True):
    """`--export`: which variables a job or a step takes from its submitter."""

    text: bytes
    """As it was given."""
    takes_all: bool
    names: tuple[bytes, ...] = ()
    values: tuple[tuple[bytes, bytes], ...] = ()


class BatchJob(Struct, frozen=True, omit_defaults=True):
    """A batch script as it was at submission, and what Slurm would know of its job.

    The template's `argv` is the script's path and arguments, and its `stdout` and `stderr` are patterns.
    """

    script: bytes
    name: bytes
    user: bytes
    submit_dir: bytes
    submit_host: bytes
    shape: Shape = Shape()
    stdin: bytes | None = None
    """A pattern."""
    append: bool = False
    export: Export | None = None
    signal: TimeWarning | None = None
    labels: dict[str, bytes] = {}
    """The values of flags that only choose an allocation or describe the job, such as "partition"."""
    variables: dict[bytes, bytes] = {}
    """Those in which Slurm repeats a flag, such as SLURM_JOB_ACCOUNT."""

    @property
    def body(self) -> bytes:
        """The script from its first command on."""
        return HEAD.sub(b"", self.script, 1)
