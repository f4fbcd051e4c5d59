"""The program of each stand-in for a Slurm command. Its executable is this text, and a call of `main`.

Tools call it thousands of times, so it imports only what is built into Python, and leaves the work to
`pilotage as-slurm`. Where that cannot be reached, as on another node, it becomes the handler's own process.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import posix
import resource
import sys

SERVER_VARIABLE = "PILOTAGE_AS_SLURM"
"""Tells the stand-ins of a job where the `as-slurm` that it came from listens."""
# What the server asks of this process.
WRITE, READ, EXIT, HANDLE_ALONE = range(4)


def main(command: str, folder: str, server: str, submitter: str, handler: list[str]) -> None:
    """A job's stand-ins are given no `server` and no `submitter`."""
    if _signal.getsignal(_signal.SIGINT) != _signal.SIG_IGN:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    _signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)
    # A job that requeues itself is stopped at once, and would take this call's death for a refusal.
    if command == "scontrol" and "requeue" in sys.argv and not server:
        _signal.signal(_signal.SIGTERM, _signal.SIG_IGN)
    # No socket may take the place of a stream that is closed.
    while (spare := posix.open("/dev/null", posix.O_RDWR)) <= 2:
        posix.set_inheritable(spare, True)
    # Python adds to its own environment in the C locale.
    with open("/proc/self/environ", "rb") as file:
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    environ = {name: value for name, is_set, value in entries if name and is_set}
    # The tasks of srun need the caller's own streams and signals.
    if command != "srun" and (link := _connect(server.encode() or environ.get(SERVER_VARIABLE.encode()))):
        cwd = posix.readlink("/proc/self/cwd")  # Unlike `getcwd`, it answers in a folder that was removed.
        try:
            _be_served(link, (command, folder, submitter, sys.argv[1:], environ, cwd, *_limits()))
        except (EOFError, OSError) as error:
            problem = getattr(error, "strerror", "pilotage as-slurm ended before it answered")
            sys.exit(f"{command}: error: {problem}")
    posix.execve(handler[0], [*handler, command, folder, submitter, *sys.argv[1:]], environ)


def is_own_user(link: _socket.socket) -> bool:
    """Anyone may listen at an abstract socket, or connect to it."""
    credentials = link.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    return int.from_bytes(credentials[4:8], sys.byteorder) == posix.geteuid()


def _connect(server: bytes | None) -> _socket.socket | None:
    link = _socket.socket(_socket.AF_UNIX)
    return link if server and link.connect_ex(b"\0" + server) == 0 and is_own_user(link) else None


def _limits() -> tuple[int, dict[str, int]]:
    posix.umask(umask := posix.umask(0))
    numbers = {name[7:]: number for name, number in vars(resource).items() if name.startswith("RLIMIT_")}
    return umask, {name: max(resource.getrlimit(number)[0], -1) for name, number in numbers.items()}


def _be_served(link: _socket.socket, request: tuple[object, ...]) -> None:
    """Returns only if the server leaves the call to this process."""
    link.sendall(marshal.dumps(request))  # type: ignore[arg-type]
    with open(link.fileno(), "rb", closefd=False) as orders:
        while (order := marshal.load(orders))[0] != HANDLE_ALONE:
            if order[0] == EXIT:
                posix._exit(order[1])
            elif order[0] == READ:
                link.sendall(marshal.dumps(_content_or_errno(*order[1:])))
            else:
                with open(order[1], "wb", closefd=False) as stream:
                    stream.write(order[2])


def _content_or_errno(path: str | None, most: int) -> bytes | int | None:
    try:
        with open(0 if path is None else path, "rb") as file:
            return file.read(most)
    except OSError as error:
        return error.errno
