"""`srun` inside a batch job: from its arguments to the orders for each node."""

import os
import re
import resource
import subprocess
from collections.abc import Sequence

from pilotage.core.errors import InputError, PilotageError
from pilotage.core.model.spec import Environment
from pilotage.core.payload.file_patterns import JobNames, expand_pattern
from pilotage.core.process.signals import SignalInbox
from pilotage.gang.processes import given_environment
from pilotage.gang.steps.allocation import STEPS_VARIABLE, JobAllocation
from pilotage.gang.steps.ledger import reserved
from pilotage.gang.steps.messages import StartTasks, StepTask
from pilotage.gang.steps.mpi import launcher_for, start_launcher
from pilotage.gang.steps.placement import Holding, StepSize
from pilotage.gang.steps.programs import commands_by_rank
from pilotage.gang.steps.step import SIGNALS, Step, print_problem
from pilotage.gang.steps.streams import open_stream
from pilotage.gang.steps.variables import step_variables, task_variables
from pilotage.inputs.formats.batch_script.request import SlurmRequest

_NULL = b"/dev/null"
_OF_ONE_NODE = re.compile(rb"%[0-9]*[tnN]")
# A script's own `mpirun` starts these through `srun`, and they serve its ranks themselves.
_MPI_DAEMONS = (b"orted", b"prted", b"hydra_pmi_proxy", b"hydra_bstrap_proxy", b"pmi_proxy")
_PASSED_LIMITS = range(resource.RLIMIT_AS + 1)  # Linux numbers first the ten that Slurm passes on.
_STEPS_OF_A_NODE = 1_000_000


def srun(request: SlurmRequest) -> int:
    """It forks, so no other thread may be running."""
    try:
        given = given_environment()
        job = JobAllocation.read(given[STEPS_VARIABLE])
        _check(request, job)
        return _run(request, job, given)
    except PilotageError as error:
        print_problem(error)
    except OSError as error:
        print_problem(
            f"{os.fsdecode(error.filename)}: {error.strerror}" if error.filename else error.strerror
        )
    return 1


def _check(request: SlurmRequest, job: JobAllocation) -> None:
    if not request.words:
        raise InputError("No command given to execute.")
    if request.jobid not in (None, job.names.job):
        raise request.given["jobid"].error("a step can be started only from inside its own job")
    if request.signal and not request.time:
        raise request.given["signal"].error("a step's warning needs its own --time; give the flag to sbatch")
    if request.test_only:
        raise request.given["test-only"].error("it is honoured for a job, and not for a step within one")


def _run(request: SlurmRequest, job: JobAllocation, given: Environment) -> int:
    size = StepSize(request, job, os.environ)
    for warning in size.warnings * (not request.quiet):
        print_problem(warning, "Warning")
    # A step within a step would wait for its own parent.
    overlaps = request.overlap or b"SLURM_STEP_ID" in given
    with reserved(os.path.dirname(given[STEPS_VARIABLE]), size.place, overlaps) as (number, room):
        number += job.here * _STEPS_OF_A_NODE  # Each node numbers the steps that are started on it.
        plan = _StepPlan(request, job, size, room, job.names._replace(step=number))
        step = Step(request, job, number, plan.own_streams())
        with SignalInbox(SIGNALS) as signals:
            step.start(plan.orders(given))
            return step.wait(signals, plan.start_launcher())


class _StepPlan:
    """A step that has its room: what each node is to start, and where the streams lead."""

    def __init__(
        self,
        request: SlurmRequest,
        job: JobAllocation,
        size: StepSize,
        room: Sequence[Holding],
        names: JobNames,
    ) -> None:
        self._request, self._job, self._size, self._room, self._names = request, job, size, room, names
        self._cwd = os.path.normpath(os.path.join(os.getcwdb(), request.chdir or b""))
        patterns = request.input, request.output, request.error or request.output
        self._patterns = [None if pattern == b"all" else pattern for pattern in patterns]
        self._tasks = sum(len(holding.ranks) for holding in room)
        is_daemon = os.path.basename(request.words[0]) in _MPI_DAEMONS
        self._commands = [request.words] * self._tasks
        if request.multi_prog:
            self._commands = commands_by_rank(request.words, self._tasks)
        self._may_be_mpi = request.mpi != "none" and not is_daemon
        self._mpi_id = os.urandom(12).hex()
        self._launcher = (
            launcher_for(self._commands[0], request.mpi, self._tasks) if self._may_be_mpi else None
        )

    def own_streams(self) -> dict[int, int]:
        """Those that `srun` serves: its own, or a file of all tasks, since NFS loses concurrent appends."""
        streams: dict[int, int] = {}
        for number, pattern in enumerate(self._patterns):
            if pattern is None or pattern.isdigit():
                streams[number] = number
            elif not _is_opened_by_node(pattern):
                streams[number] = open_stream(self._path(pattern, self._names), number, self._appends)
        return streams

    def orders(self, given: Environment) -> dict[int, StartTasks]:
        request = self._request
        env = step_variables(given, request, self._job, self._names.step or 0, self._room)
        os.umask(umask := os.umask(0))
        return {
            holding.node: StartTasks(
                path=env.get(b"PATH") or given.get(b"PATH", os.fsencode(os.defpath)),
                cwd=self._cwd,
                env=env | {b"PWD": self._cwd} if request.chdir else env,
                umask=umask,
                limits={limit: resource.getrlimit(limit)[0] for limit in _PASSED_LIMITS},
                tasks=self._tasks_on(holding, node_number),
                cpus=holding.cpus,
                append=self._appends,
                label_width=len(str(self._tasks - 1)) * request.label,
                unbuffered=request.unbuffered,
                mpi_id=self._mpi_id if self._launcher else None,
                watches_mpi=self._may_be_mpi and self._tasks > 1,
            )
            for node_number, holding in enumerate(self._room)
        }

    def start_launcher(self) -> subprocess.Popen[bytes] | None:
        return self._launcher and start_launcher(self._launcher, self._job, self._room, self._mpi_id)

    @property
    def _appends(self) -> bool:
        return bool(self._request.open_mode)

    def _tasks_on(self, holding: Holding, node_number: int) -> list[StepTask]:
        tasks, node = [], os.fsencode(self._job.nodes[holding.node].name)
        for local, (rank, gpus) in enumerate(
            zip(holding.ranks, self._size.gpus_by_task(holding), strict=True)
        ):
            names = self._names._replace(node=node, node_number=node_number, task=rank)
            stdin, stdout, stderr = (self._file_of(pattern, names) for pattern in self._patterns)
            variables = task_variables(holding, node_number, local, gpus)
            tasks.append(StepTask(rank, self._commands[rank], variables, (stdin, stdout, stderr), gpus))
        return tasks

    def _file_of(self, pattern: bytes | None, names: JobNames) -> bytes | None:
        """A pattern that is a number names the one task which gets the stream of `srun`."""
        if pattern is not None and pattern.isdigit():
            return None if int(pattern) == names.task else _NULL
        return self._path(pattern, names) if pattern and _is_opened_by_node(pattern) else None

    def _path(self, pattern: bytes, names: JobNames) -> bytes:
        return os.path.join(self._cwd, expand_pattern(pattern, names))


def _is_opened_by_node(pattern: bytes) -> bool:
    return pattern == _NULL or _OF_ONE_NODE.search(pattern) is not None
