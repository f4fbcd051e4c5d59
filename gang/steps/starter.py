"""The process that starts a step's tasks on one node, carries their streams, and outlives all of them."""

import os
import resource
import signal
import socket
import sys
from contextlib import ExitStack, suppress
from functools import partial
from typing import NoReturn

from pilotage.ce.event_loop import EventLoop
from pilotage.ce.processes import linux, tree
from pilotage.ce.processes.spawn import search_path
from pilotage.core.model.spec import Environment
from pilotage.core.payload.own_variables import marked
from pilotage.core.process.signals import SignalInbox
from pilotage.core.process.streams import write_all
from pilotage.gang.mpi import rank_proxy
from pilotage.gang.mpi.pmi_watch import PmiWatch
from pilotage.gang.mpi.shared_memory import shared_memory
from pilotage.gang.mpi.wrong_mpi import WrongMpiDetector
from pilotage.gang.processes import given_environment
from pilotage.gang.steps import messages
from pilotage.gang.steps.allocation import STEPS_VARIABLE, JobAllocation
from pilotage.gang.steps.messages import StartTasks, StepPipe, StepTask, ToNode
from pilotage.gang.steps.streams import TaskInput, TaskOutput, open_stream
from pilotage.gang.steps.variables import on_this_node

PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
_KILL_WAIT = 5.0
_MOST_PIECES_OF_INPUT = 1024


class TaskStarter:
    """Obeys one `srun` on this node."""

    def __init__(self, pipe: StepPipe[ToNode], order: StartTasks, signals: SignalInbox) -> None:
        self._pipe, self._order, self._signals = pipe, order, signals
        self._own = given_environment()
        self._job = JobAllocation.read(self._own[STEPS_VARIABLE])
        self._loop, self._stack = EventLoop(), ExitStack()
        self._env = on_this_node(order.env, self._own, self._job)
        self._detector = WrongMpiDetector() if order.watches_mpi else None
        self._unstarted = {task.rank for task in order.tasks}
        self._running: dict[int, int] = {}
        """Each task's rank, by its process."""
        self._proxies: dict[int, socket.socket] = {}
        self._pmis: dict[int, PmiWatch] = {}
        self._files: dict[bytes, int] = {}
        self._inputs = {task.rank: TaskInput(self._loop) for task in order.tasks if task.files[0] is None}
        self._outputs: dict[int, list[TaskOutput]] = {task.rank: [] for task in order.tasks}
        self._must_acknowledge = self._was_terminated = False

    def run(self, early: list[ToNode]) -> None:
        with self._stack:
            try:
                self._begin()
                self._obey(early)
                while self._unstarted or self._running:
                    self._acknowledge_input()
                    self._loop.turn()
            finally:
                with suppress(ChildProcessError):  # As under Slurm, nothing outlasts its step.
                    while True:
                        tree.kill_trees(tree.own_children())
                        os.wait()
        for output in (each for outputs in self._outputs.values() for each in outputs):
            while output.read():
                pass
            output.close()

    def _begin(self) -> None:
        order, loop = self._order, self._loop
        os.chdir(order.cwd)
        os.umask(order.umask)
        if len(cpus := sorted(os.sched_getaffinity(0))) == self._job.nodes[self._job.here].cpus:
            os.sched_setaffinity(0, [cpus[at] for at in order.cpus])  # The job is pinned, so its steps are.
        loop.watch(self._signals.fileno(), self._take_signals)
        loop.watch(self._pipe.incoming, lambda: self._obey(self._pipe.receive()))
        if self._detector:
            loop.watch(self._detector.fileno(), partial(self._catch_lone_rank, self._detector))
        if order.mpi_id is None:
            for task in order.tasks:
                self._start(task, {}, {})
            return
        memory = shared_memory(f"{order.mpi_id}-{self._job.here}", os.path.dirname(self._own[STEPS_VARIABLE]))
        self._env = self._stack.enter_context(memory) | self._env
        for task in order.tasks:
            server = socket.create_server(
                rank_proxy.address_of(order.mpi_id, task.rank), family=socket.AF_UNIX
            )
            loop.watch(server.fileno(), partial(self._start_rank, task, self._stack.enter_context(server)))

    def _start_rank(self, task: StepTask, server: socket.socket) -> None:
        proxy = server.accept()[0]
        if not rank_proxy.is_own_user(proxy) or task.rank not in self._unstarted:
            proxy.close()
            return
        self._proxies[task.rank] = proxy
        descriptors, _, given = rank_proxy.receive_offer(proxy)
        for descriptor in descriptors[:3]:  # The launcher would wait for whoever still holds its pipes.
            os.close(descriptor)
        offered = rank_proxy.launchers_variables(given)
        if len(descriptors) == 3:
            self._start(task, offered, {})
            return
        pmi = self._pmis[task.rank] = PmiWatch(descriptors[3])
        os.set_inheritable(descriptors[3], False)
        for descriptor in pmi.descriptors():
            self._loop.watch(descriptor, partial(self._relay_pmi, task.rank, pmi, descriptor))
        self._start(task, offered | {b"PMI_FD": b"3"}, {3: pmi.programs_end.detach()})

    def _relay_pmi(self, rank: int, pmi: PmiWatch, descriptor: int) -> None:
        if not pmi.pass_on(descriptor):
            self._loop.unwatch(descriptor)
        elif pmi.abort_code:
            self._pipe.send(messages.LeftMpi(rank))

    def _start(self, task: StepTask, offered: Environment, descriptors: dict[int, int]) -> None:
        env = self._env | task.variables | offered
        if self._job.devices:
            env |= {
                name.encode(): os.fsencode(value)
                for name, value in self._job.gpu_variables(task.gpus).items()
            }
        if self._detector:
            env |= marked(self._detector.variables(env), env)
        descriptors = {number: self._stream(task, number) for number in range(3)} | descriptors
        # A signal must not find the child while it still has our handlers.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        if not (pid := os.fork()):
            _become_task(self._order, task.argv, env, descriptors)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        self._unstarted.remove(task.rank)
        self._running[pid] = task.rank
        for descriptor in descriptors.values():
            os.close(descriptor)

    def _stream(self, task: StepTask, number: int) -> int:
        order, path = self._order, task.files[number]
        if number == 0:
            return self._inputs[task.rank].tasks_end if path is None else open_stream(path, 0, False)
        if path is None:
            write = partial(self._print, number)
        else:
            if path not in self._files:
                self._files[path] = open_stream(path, number, order.append)
            write = partial(write_all, self._files[path])
        label = b"%*d: " % (order.label_width, task.rank) if order.label_width else b""
        self._outputs[task.rank].append(output := TaskOutput(self._loop, write, label, order.unbuffered))
        return output.tasks_end

    def _print(self, stream: int, data: bytes) -> None:
        self._pipe.send(messages.Printed(stream, data))

    def _obey(self, orders: list[ToNode] | None) -> None:
        if orders is None:
            self._loop.unwatch(self._pipe.incoming)
            self._signal(signal.SIGKILL)
        for order in orders or ():
            match order:
                case messages.Input(data):
                    self._must_acknowledge = True
                    for each in self._inputs.values():
                        each.add(data)
                case messages.SignalTasks(number):
                    self._signal(number)
                case messages.EndTasks():
                    self._take_signals()
                    if not self._was_terminated:
                        self._was_terminated = True
                        self._signal(signal.SIGTERM)
                        self._loop.call_later(_KILL_WAIT, partial(self._signal, signal.SIGKILL))

    def _signal(self, number: int) -> None:
        tree.send(tree.own_descendants(), number)
        if number in (signal.SIGTERM, signal.SIGKILL):
            self._drop_unstarted(number)

    def _drop_unstarted(self, number: int) -> None:
        """Reports the tasks that still wait for their MPI proxy as ended by this signal."""
        while self._unstarted:
            self._pipe.send(messages.TaskExited(self._unstarted.pop(), -number))

    def _acknowledge_input(self) -> None:
        if self._must_acknowledge and all(
            len(each.backlog) < _MOST_PIECES_OF_INPUT for each in self._inputs.values()
        ):
            self._must_acknowledge = False
            self._pipe.send(messages.InputTaken())

    def _take_signals(self) -> None:
        # Only the job's end brings us a SIGTERM. The tasks then get their own, and the job's grace.
        if signal.SIGTERM in self._signals.take():
            self._was_terminated = True
            self._drop_unstarted(signal.SIGTERM)
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if (rank := self._running.pop(ended[0], None)) is not None:
                    self._report_exit(rank, os.waitstatus_to_exitcode(ended[1]))

    def _report_exit(self, rank: int, returncode: int) -> None:
        for output in self._outputs[rank]:
            output.read()
        self._pipe.send(messages.TaskExited(rank, returncode))
        if pmi := self._pmis.pop(rank, None):
            if pmi.is_midway:  # MPICH's launcher would leave the ranks on other nodes waiting for it.
                self._pipe.send(messages.LeftMpi(rank))
            for descriptor in pmi.descriptors():
                self._loop.unwatch(descriptor)
            pmi.close()
        if proxy := self._proxies.pop(rank, None):
            # Any other code would make the launcher end the other tasks, which Slurm leaves running.
            with proxy, suppress(OSError):
                proxy.sendall(b"0\n")

    def _catch_lone_rank(self, detector: WrongMpiDetector) -> None:
        if family := detector.caller():
            self._pipe.send(messages.LoneRank(family))


def _become_task(
    order: StartTasks, argv: tuple[bytes, ...], env: Environment, descriptors: dict[int, int]
) -> NoReturn:
    """In the child. As under Slurm, a program that cannot be run ends with the number of the error."""
    name, code = argv[0], 1
    try:
        os.setpgid(0, 0)
        for number, descriptor in descriptors.items():
            os.dup2(descriptor, number)
            os.set_inheritable(number, True)
        for each in (*PASSED_ON, signal.SIGTERM, signal.SIGCHLD, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(each, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        for limit, soft in order.limits.items():
            with suppress(ValueError):  # This node's hard limit is lower.
                resource.setrlimit(limit, (soft, resource.getrlimit(limit)[1]))
        program = name if b"/" in name else search_path(name, order.path + b":.") or name
        os.execve(program, argv, env | {b"SLURM_TASK_PID": b"%d" % os.getpid()})
    except OSError as error:
        code = error.errno or code
        os.write(2, b"slurmstepd: error: execve(): %s: %s\n" % (name, os.strerror(code).encode()))
    finally:
        os._exit(code)


def serve(incoming: int, outgoing: int) -> int:
    with open("/proc/self/comm", "wb", buffering=0) as name:
        name.write(tree.TASK_STARTER)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    linux.adopt_orphans()
    pipe = StepPipe[ToNode](incoming, outgoing, ToNode)
    with SignalInbox((*PASSED_ON, signal.SIGTERM, signal.SIGCHLD)) as signals:
        while (orders := pipe.receive()) == []:
            pass
        if orders is None or not isinstance(orders[0], StartTasks):
            return 1
        try:
            TaskStarter(pipe, orders[0], signals).run(orders[1:])
        except OSError as error:
            path = f"{os.fsdecode(error.filename)}: " if error.filename else ""
            print(f"srun: error: {path}{error.strerror}", file=sys.stderr, flush=True)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(serve(0, 1))
