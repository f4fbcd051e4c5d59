"""What `srun` and its task starter on each node say to each other, over a pair of pipes."""

import os
from typing import Generic, TypeVar

from msgspec import Struct, msgpack

from pilotage.ce.messages import frame_reader
from pilotage.core.model.spec import Environment
from pilotage.core.process.streams import write_all

T = TypeVar("T")


class StepTask(Struct, frozen=True):
    """One task of a step."""

    rank: int
    argv: tuple[bytes, ...]
    variables: Environment
    files: tuple[bytes | None, bytes | None, bytes | None]
    """For stdin, stdout and stderr: a path on the task's node, or None for the stream of `srun`."""
    gpus: list[int]
    """They are numbered within the job's on this node."""


class StartTasks(Struct, frozen=True, tag=True):
    """The first message to a node."""

    path: bytes
    """Where programs are looked for."""
    cwd: bytes
    env: Environment
    umask: int
    limits: dict[int, int]
    """The soft limits of `srun`."""
    tasks: list[StepTask]
    cpus: list[int]
    """They are numbered within the job's on this node."""
    append: bool
    label_width: int
    """0 is no label."""
    unbuffered: bool
    mpi_id: str | None
    """If given, each task waits for its proxy from an MPI launcher."""
    watches_mpi: bool
    """Whether a task that calls an MPI which was not launched is to be caught."""


class Input(Struct, frozen=True, tag=True):
    """A piece of stdin, which is empty at its end. The next is sent once every node has taken it."""

    data: bytes


class SignalTasks(Struct, frozen=True, tag=True):
    """Send a signal to every task, and to all that is below it."""

    number: int


class EndTasks(Struct, frozen=True, tag=True):
    """Send SIGTERM, and SIGKILL to what outlasts it."""


class InputTaken(Struct, frozen=True, tag=True):
    """The node has room for more of stdin."""


class Printed(Struct, frozen=True, tag=True):
    """Output for the stdout (1) or stderr (2) of `srun`."""

    stream: int
    data: bytes


class TaskExited(Struct, frozen=True, tag=True):
    """A task has ended, or will never start."""

    rank: int
    returncode: int
    """-N after signal N."""


class LoneRank(Struct, frozen=True, tag=True):
    """A task has called this MPI, which was not launched."""

    family: str


class LeftMpi(Struct, frozen=True, tag=True):
    """A task has aborted, or has ended without MPI_Finalize."""

    rank: int


ToNode = StartTasks | Input | SignalTasks | EndTasks
FromNode = InputTaken | Printed | TaskExited | LoneRank | LeftMpi


class StepPipe(Generic[T]):
    """One end of the pair of pipes. It receives messages of the type `kind`."""

    def __init__(self, incoming: int, outgoing: int, kind: object) -> None:
        self.incoming, self.outgoing = incoming, outgoing
        self._frames = frame_reader()
        self._decoder: msgpack.Decoder[T] = msgpack.Decoder(kind)

    def send(self, message: ToNode | FromNode) -> None:
        try:
            write_all(self.outgoing, msgpack.encode(msgpack.encode(message)))
        except BrokenPipeError:
            return  # The other end is gone, which the next read finds out too.

    def receive(self) -> list[T] | None:
        """Returns None once the other end is gone."""
        if not (data := os.read(self.incoming, 65536)):
            return None
        self._frames.feed(data)
        return [*map(self._decoder.decode, self._frames)]
