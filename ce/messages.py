"""What the pool, its template and its workers say to each other, over private socket pairs."""

from msgspec import Raw, Struct
from msgspec.msgpack import Encoder

from pilotage.core.model.states import Outcome
from pilotage.core.results import ContainerStatus, Result


class Message(Struct, frozen=True, array_like=True, tag=True, gc=False):
    pass


# From the pool to a worker.


class Run(Message, frozen=True):
    job: Raw
    """Decoded apart, so that an ill-typed job fails and its worker does not."""
    base_env: dict[bytes, bytes] | None
    """None keeps the last one."""


class End(Message, frozen=True):
    outcome: Outcome
    reason: str
    key: int | tuple[int, int]
    """The worker may have moved on to the next job in its line."""


class Warn(Message, frozen=True):
    signal: int


class Hurry(Message, frozen=True):
    pass


class RunBeside(Message, frozen=True):
    argv: tuple[bytes, ...]
    env: dict[bytes, bytes]


class Permit(Message, frozen=True):
    until: float
    """On `time.monotonic`. From then on no payload may run."""


class Abandon(Message, frozen=True):
    """Nobody waits any longer for this `Saved`."""

    number: int


class Dismiss(Message, frozen=True):
    """To a worker or the template: the end of the orders that follows is not the pool's death."""


Order = Run | End | Warn | Hurry | RunBeside | Permit | Abandon | Dismiss


# From a worker to the pool.


class Hello(Message, frozen=True):
    pid: int


class Launching(Message, frozen=True):
    """The payload has not started yet, but the worker is responsive. It is repeated until the start."""

    patience: float
    """The seconds for which its present step may keep the worker silent."""


class Started(Message, frozen=True):
    at: float


class Ready(Message, frozen=True):
    pass


class Containers(Message, frozen=True):
    """One of a pod's containers has started or ended."""

    statuses: dict[str, ContainerStatus]


class Trouble(Message, frozen=True):
    text: str | None


class Finished(Message, frozen=True):
    result: Result
    unsaved: int | None = None
    """The number of the `Saved` that the result must wait for."""


class Saved(Message, frozen=True):
    number: int
    receipt: int | None
    lost: str | None
    """Why some of the output was given up."""


class HandedBack(Message, frozen=True):
    """The jobs that were in line will not start here."""

    count: int


Report = Hello | Launching | Started | Ready | Containers | Trouble | Finished | Saved | HandedBack


# From the pool to the template.


class Setup(Message, frozen=True):
    name: str
    scratch: bytes
    grace: float
    patience: float
    """How long after the grace a worker may take to finish, before it is killed."""
    image_cache: bytes | None
    spare_image_cache: bytes | None
    fetch_timeout: float
    open_files: int
    import_path: list[bytes]
    plugins: bytes
    """The pickled sink, inner CE and spool."""


class Fork(Message, frozen=True):
    """Comes with the new worker's socket."""

    worker: str


class Sweep(Message, frozen=True):
    """Clean up after a dead worker that an earlier template had forked."""

    worker: str


Request = Setup | Fork | Sweep | Dismiss


# From the template to the pool.


class Gone(Message, frozen=True):
    """The worker, its job's processes and its scratch folder no longer exist."""

    worker: str
    cause: str
    had_job: bool = True
    started_at: float | None = None


encode = Encoder().encode


def framed(message: Message) -> bytes:
    body = encode(message)
    return len(body).to_bytes(4, "big") + body


class Unframer:
    """Cuts a stream of bytes back into the bodies of its messages."""

    def __init__(self) -> None:
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        partial = self._partial
        if not partial and int.from_bytes(data[:4], "big") + 4 == len(data):
            return [data[4:]]
        partial += data
        bodies = []
        while len(partial) >= (end := int.from_bytes(partial[:4], "big") + 4):
            bodies.append(bytes(partial[4:end]))
            del partial[:end]
        return bodies
