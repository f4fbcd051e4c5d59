"""Starting one container, and telling a failure of the runtime from a failure of the payload.

Both exit with 255. So the runtime runs a script of ours, which writes one byte to a pipe and then becomes
the payload. Only then does stderr become the job's: until then it is a log that the payload cannot reach.
"""

import os
import re
from collections.abc import Callable, Mapping
from io import FileIO
from tempfile import mkdtemp

from msgspec import Struct
from msgspec.structs import replace

from pilotage.ce.attempt import Attempt
from pilotage.ce.drivers.container import runtime
from pilotage.ce.drivers.container.host_shell import FOLDER, host_shell
from pilotage.ce.errors import LaunchError, launch_timed_out
from pilotage.ce.processes import tree
from pilotage.ce.processes.job_processes import OnExit
from pilotage.ce.verdict import Exit
from pilotage.core.bash.quoting import joined, quoted
from pilotage.core.payload.binds import Bind
from pilotage.core.payload.remote_shell import TOOLS_IN_CONTAINER
from pilotage.core.reading import read_or_empty
from pilotage.core.results import Fault
from pilotage.core.text import printable

_STARTED, _NO_PROGRAM, _NOT_EXECUTABLE, _NO_FOLDER = b"s", b"p", b"x", b"f"
_RUNTIME_MEM = 128 * 2**20
"""What the runtime and its file system drivers may use beside the job, where the kernel counts them."""
_SCRIPT = FOLDER + b"/start"
_ENTRY_POINT = b"/.singularity.d/runscript"
_EXPORTABLE = re.compile(rb"(?!(?:E?UID|PPID|SHELLOPTS|BASHOPTS|BASH_VERSINFO)\Z)[A-Za-z_]\w*")
_DESCRIBES_THE_JOB = re.compile(
    rb"(?:PILOTAGE_|SLURM)\w*|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|OMP_NUM_THREADS"
    rb"|ZE_AFFINITY_MASK|ZE_FLAT_DEVICE_HIERARCHY"
)
GPU_FLAGS = {None: (), "nvidia": (b"--nv",), "amd": (b"--rocm",), "intel": (b"--bind=/dev/dri",)}
_BOUND_LIBRARIES = b"/.singularity.d/libs"


class ContainerPlan(Struct, frozen=True):
    """What to run in one container, and with which variables, binds and flags."""

    image: bytes
    """A file or a folder on this node."""
    argv: tuple[bytes, ...]
    cwd: bytes
    inherited: Mapping[bytes, bytes] = {}
    """Variables that the image may override."""
    env: Mapping[bytes, bytes] = {}
    """Variables that override the image's."""
    binds: tuple[Bind, ...] = ()
    flags: tuple[bytes, ...] = ()
    name: str | None = None
    """The container's name in its pod."""
    program_name: bytes = b""
    """What a reason calls the program, since `argv` may hold a secret."""
    uses_entry_point: bool = False
    may_use_host_bash: bool = False
    may_make_cwd: bool = False

    def __repr__(self) -> str:
        return f"ContainerPlan({self.image!r})"


class ContainerRun:
    """Runs one container. It calls `on_start` and later `on_exit`, or else fails the launch."""

    _status_pipe: FileIO
    """The script says on it whether the payload has started. It is closed once it has been read."""

    def __init__(
        self, attempt: Attempt, plan: ContainerPlan, on_start: Callable[[], object], on_exit: OnExit
    ) -> None:
        self._attempt = attempt
        self._plan = plan
        self._on_start = on_start
        self._on_exit = on_exit
        self._runtime = runtime.require_runtime()
        self._folder = mkdtemp(b"", b"container-", attempt.scratch.private_folder())
        self._status = b""
        self.pid = 0

    def start(self) -> None:
        attempt = self._attempt
        if not os.path.exists(self._plan.image):
            raise LaunchError(self._about(f"the image {printable(self._plan.image, 200)} does not exist"))
        attempt.is_runtime = runtime.is_runtime_process
        attempt.loop.call_later(attempt.job.launch_timeout, self._time_out)
        self._start_with(self._plan)

    def entering_words(self) -> list[bytes]:
        """Words that run the command after them in another container just like this one."""
        return [*runtime.words_that_prepare(self._plan.inherited, self._folder), *self._command(self._plan)]

    def _command(self, plan: ContainerPlan) -> list[bytes]:
        shell = host_shell()
        binds = [*plan.binds, *shell.binds, Bind(self._folder + b"/start", _SCRIPT, read_only=True)]
        flags = [b"--pwd=/", *plan.flags, *(bind.flag() for bind in binds)]
        # With -p, bash reads no start-up file and leaves exported functions as they are.
        return [self._runtime, b"--quiet", b"exec", *flags, plan.image, *shell.words, b"-p", _SCRIPT]

    def _spawn(self, plan: ContainerPlan, on_exit: OnExit) -> None:
        attempt = self._attempt
        output = attempt.capture.inlets(plan.name)
        unexportable = {name: value for name, value in plan.env.items() if not _EXPORTABLE.fullmatch(name)}
        env = runtime.runtime_environment({**plan.inherited, **unexportable}, self._folder)
        outlet, inlet = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._status_pipe = FileIO(outlet)
        try:
            with open(self._folder + b"/log", "wb") as log:
                free = max(inlet, log.fileno(), *output.values()) + 1
                script = _script(plan, self._folder, free, free + 1)
                attempt.scratch.write_private(self._folder + b"/start", script)
                descriptors = {1: output[1], 2: log.fileno(), free: inlet, free + 1: output[2]}
                words = self._command(plan)
                with attempt.confined(_RUNTIME_MEM):
                    self.pid = runtime.spawn(attempt.processes, words, env, descriptors, on_exit)
        except BaseException:
            self._status_pipe.close()
            raise
        finally:
            os.close(inlet)

    def _read_status(self) -> bytes:
        self._attempt.loop.unwatch(self._status_pipe.fileno())
        with self._status_pipe:
            return self._status_pipe.read(1) or b""

    def _take_status(self, is_running: bool = True) -> None:
        self._status = self._read_status()
        if self._status != _STARTED:
            return
        if is_running and self._attempt.is_over:  # It started too late to get the job's SIGTERM.
            tree.kill_trees([self.pid])
        self._on_start()

    def _exited(self, exit: Exit) -> None:
        if not self._status_pipe.closed:
            self._take_status(is_running=False)
        if self._status == _STARTED:
            self._on_exit(exit)
        elif not self._attempt.is_over:
            self._explain(exit)

    def _explain(self, exit: Exit) -> None:
        plan, log = self._plan, self._log()
        if self._status == _NO_FOLDER and plan.may_make_cwd:
            made = Bind(mkdtemp(b"", b"cwd-", self._folder), plan.cwd)
            self._start_with(replace(plan, binds=(made, *plan.binds), may_make_cwd=False))
        elif self._status == _NO_FOLDER:
            self._fail(f"cannot enter the folder {printable(plan.cwd, 200)} in the container")
        elif self._status in (_NO_PROGRAM, _NOT_EXECUTABLE):
            why = "not found in the image" if self._status == _NO_PROGRAM else "it is not executable"
            self._fail(f"cannot run {printable(plan.program_name, 200)}: {why}")
        elif (
            b"fuse" in log.lower() and b"--unsquash" not in plan.flags and not os.access("/dev/fuse", os.W_OK)
        ):
            self._start_with(replace(plan, flags=(*plan.flags, b"--unsquash")))
        else:
            self._attempt.capture.add_to_stderr(log, plan.name)
            self._probe(self._complaint(exit))

    def _start_with(self, plan: ContainerPlan) -> None:
        self._plan, self._status = plan, b""
        self._spawn(plan, self._exited)
        self._attempt.loop.watch(self._status_pipe.fileno(), self._take_status)

    def _probe(self, complaint: str) -> None:
        """The runtime is to blame if it fails in the same way on an empty image of our own."""

        def probed(exit: Exit) -> None:
            is_broken = self._read_status() != _STARTED and self._complaint(exit) == complaint
            what = "the container runtime is broken" if is_broken else "the container did not start"
            self._fail(f"{what}: {complaint}", Fault.RUNTIME if is_broken else None)

        image = mkdtemp(b"", b"empty-", self._folder)
        self._spawn(
            ContainerPlan(image, (b"bash", b"-c", b""), b"/", os.environb, may_use_host_bash=True), probed
        )

    def _log(self) -> bytes:
        return read_or_empty(self._folder + b"/log", 1024 * 1024)

    def _complaint(self, exit: Exit) -> str:
        return runtime.complaint(self._log(), self._attempt.scratch.private_folder()) or exit.describe()

    def _time_out(self) -> None:
        if self._status != _STARTED and not self._attempt.is_over:
            self._fail(launch_timed_out(self._attempt.job.launch_timeout))

    def _fail(self, reason: str, fault: Fault | None = None) -> None:
        self._attempt.fail_launch(reason if fault else self._about(reason), fault)

    def _about(self, reason: str) -> str:
        return reason if self._plan.name is None else f"container {self._plan.name}: {reason}"


def job_variables(attempt: Attempt) -> dict[bytes, bytes]:
    """Those that no image may override: the job's own, and those that say what it was given."""
    given = {name: value for name, value in attempt.env.items() if _DESCRIBES_THE_JOB.fullmatch(name)}
    return given | attempt.own_env


def _script(plan: ContainerPlan, runtime_tmp: bytes, status_fd: int, stderr: int) -> bytes:
    """The first thing to run in the container. Given arguments, it runs those in place of the payload."""
    variables = {name: value for name, value in plan.env.items() if _EXPORTABLE.fullmatch(name)}
    if b"LD_LIBRARY_PATH" in variables:  # As after the runtime's own --env. It binds a GPU's driver there.
        variables[b"LD_LIBRARY_PATH"] = b":".join(
            filter(None, (variables[b"LD_LIBRARY_PATH"], _BOUND_LIBRARIES))
        )
    host_bash = joined(host_shell().words)
    use_host_bash = b'[[ $1 != bash ]] || type -P bash >/dev/null || set -- %s "${@:2}"' % host_bash
    lines = [
        b"cd -- %s || { (($#)) || printf %s >&%d; exit 1; }" % (quoted(plan.cwd), _NO_FOLDER, status_fd),
        b"[[ $TMPDIR != %s ]] || unset TMPDIR" % quoted(runtime_tmp),
        b"[[ $LD_PRELOAD != %s ]] || unset LD_PRELOAD" % quoted(os.environb.get(b"LD_PRELOAD", b"")),
        # This also takes their magic from names such as GROUPS and SECONDS.
        b"unset -v " + b" ".join(variables),
        *(b"export " + quoted(b"%s=%s" % item) for item in variables.items()),
        b"[[ ! -d %s ]] || export PATH+=:%s" % (TOOLS_IN_CONTAINER, TOOLS_IN_CONTAINER),
        b'if (($#)); then %s; exec -- "$@"; fi' % use_host_bash,
        b"set -- " + joined(plan.argv),
    ]
    if plan.may_use_host_bash:
        lines.append(use_host_bash)
    if plan.uses_entry_point:
        lines += [
            b'export SINGULARITY_NO_EVAL=1; set -- %s "$@"' % _ENTRY_POINT,
            b'[[ -x /bin/sh || ! -f $1 ]] || set -- %s "$@"' % host_bash,
        ]
    lines += [
        b"[[ $1 != */* || ! -e $1 || -f $1 && -x $1 ]] || { printf %s >&%d; exit 1; }"
        % (_NOT_EXECUTABLE, status_fd),
        b'type -P -- "$1" >/dev/null || { printf %s >&%d; exit 1; }' % (_NO_PROGRAM, status_fd),
        b"printf %s >&%d" % (_STARTED, status_fd),
        b'exec -- "$@" 2>&%d %d>&- %d>&-\n' % (stderr, stderr, status_fd),
    ]
    return b"\n".join(lines)
