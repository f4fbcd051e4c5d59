"""Where a step's tasks go within their job, and which CPUs and GPUs they get there."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from msgspec import Struct

from pilotage.core.errors import InputError
from pilotage.core.hostlist import hosts_in
from pilotage.gang.steps.allocation import JobAllocation
from pilotage.inputs.formats.batch_script.request import SlurmRequest

_NO_SUCH_NODES = "Requested node configuration is not available"
_ORDERS = ("block", "cyclic", "*", "")


class Holding(Struct, frozen=True):
    """What a step has on one node. The node, the CPUs and the GPUs are numbered within the job's."""

    node: int
    ranks: list[int]
    cpus: list[int]
    gpus: list[int]


class StepSize:
    """What one `srun` asks of its job. What its flags leave open is taken from the job's variables."""

    def __init__(self, request: SlurmRequest, job: JobAllocation, environ: Mapping[str, str]) -> None:
        self._request, self._job = request, job
        self.warnings: list[str] = []
        self.order = (request.distribution or "").partition(":")[0].partition(",")[0]
        if self.order not in _ORDERS:
            raise request.given["distribution"].error("only block and cyclic are honoured")
        self._required = self._nodes_named(request.nodelist)
        excluded = request.given.get("exclude")
        self._usable = self._usable_nodes(self._names_in(excluded.value if excluded else None))
        self._least, self._most = request.nodes or (_number(environ, "SLURM_NNODES") or len(job.nodes),) * 2
        if request.nodes is None:
            self._least = self._most = max(min(self._least, len(self._usable)), len(self._required))
        self._per_node = request.ntasks_per_node or _number(environ, "SLURM_NTASKS_PER_NODE")
        gpus = request.gpus or (request.shape.gpus_per_node or job.nodes[0].gpus) * self._least
        by_gpus = gpus * (request.ntasks_per_gpu or 0)
        self._tasks = request.ntasks or by_gpus or _number(environ, "SLURM_NTASKS")
        self._reconcile()
        self._cpus_per_task = request.cpus_per_task or job.shape.cpus_per_task or 1
        if not request.cpus_per_task and not self.place([]):  # A job's -c does not bind a step of more tasks.
            self._cpus_per_task = 1
        if not self.place([]):
            kinds = "processors or GPUs" if self._gpus_wanted(1, 1) else "processors"
            raise self._refusal(f"More {kinds} requested than permitted")

    @property
    def gpus_per_task(self) -> int | None:
        request = self._request
        is_open = request.gpus is None and request.shape.gpus_per_node is None
        return request.gpus_per_task or (self._job.shape.gpus_per_task if is_open else None)

    def place(self, held: Sequence[Holding]) -> list[Holding] | None:
        """Returns None if there is no room beside what other steps hold."""
        cpus = {at: set(range(self._job.nodes[at].cpus)) for at in self._usable}
        gpus = {at: set(range(self._job.nodes[at].gpus)) for at in self._usable}
        for holding in held:
            cpus.get(holding.node, set()).difference_update(holding.cpus)
            gpus.get(holding.node, set()).difference_update(holding.gpus)
        room = {at: self._room(at, len(cpus[at]), len(gpus[at])) for at in self._usable}
        if (counts := self._counts({at: count for at, count in room.items() if count})) is None:
            return None
        holdings, total = [], sum(counts.values())
        for at, ranks in _ranks(counts, self.order == "cyclic").items():
            wanted = self._gpus_wanted(len(ranks), total) or 0
            if wanted > len(gpus[at]):
                return None
            exactly = max(len(ranks) * self._cpus_per_task, wanted * (self._request.cpus_per_gpu or 0))
            taken = sorted(cpus[at])[: exactly if self._is_exact else None]
            holdings.append(Holding(at, ranks, taken, sorted(gpus[at])[:wanted]))
        return holdings

    def gpus_by_task(self, holding: Holding) -> list[list[int]]:
        """A step that asks for none sees all of the job's, and keeps no other step from them."""
        if each := self.gpus_per_task:
            return [holding.gpus[at * each : (at + 1) * each] for at in range(len(holding.ranks))]
        is_open = self._gpus_wanted(1, 1) is None
        gpus = [*range(self._job.nodes[holding.node].gpus)] if is_open else holding.gpus
        if gpus and (sharing := self._request.ntasks_per_gpu or self._job.shape.tasks_per_gpu):
            return [[gpus[at // sharing % len(gpus)]] for at in range(len(holding.ranks))]
        return [gpus] * len(holding.ranks)

    @property
    def _is_exact(self) -> bool:
        """Otherwise a step takes all that the job has on its nodes."""
        return self._request.exact or self._request.exclusive or bool(self._request.cpus_per_task)

    def _reconcile(self) -> None:
        tasks, per_node = self._tasks, self._per_node
        if tasks is None:
            self._tasks = per_node and per_node * self._least
        elif tasks < self._least:
            self.warnings.append(
                f"can't run {tasks} processes on {self._least} nodes, setting nnodes to {tasks}"
            )
            self._least = self._most = tasks
        elif per_node and tasks > per_node and per_node != tasks // self._least:
            self.warnings.append(
                f"can't honor --ntasks-per-node set to {per_node} which doesn't match the requested "
                f"tasks {tasks} with the number of requested nodes {self._least}. Ignoring --ntasks-per-node."
            )
            self._per_node = None
        elif per_node and tasks > per_node * self._least:
            self._per_node = None
        if self._least > (allocated := len(self._job.nodes)):
            raise InputError(f"Only allocated {allocated} nodes asked for {self._least}")
        if len(self._required) > self._most or self._least > len(self._usable):
            raise self._refusal(_NO_SUCH_NODES)

    def _room(self, node: int, cpus: int, gpus: int) -> int:
        """How many tasks fit on what is free of a node."""
        if not self._is_exact and cpus < self._job.nodes[node].cpus:
            return 0
        count = cpus and (self._tasks or 1) if self._request.overcommit else cpus // self._cpus_per_task
        if self.gpus_per_task:
            count = min(count, gpus // self.gpus_per_task)
        elif gpus < (self._request.shape.gpus_per_node or min(self._request.gpus or 0, 1)):
            return 0
        return min(count, self._per_node or count)

    def _counts(self, room: dict[int, int]) -> dict[int, int] | None:
        """How many tasks go to each node: one at a time, to each in turn."""
        if not room.keys() >= self._required:
            return None
        # A step with no number of tasks has one on each node, or with -c as many as fit.
        tasks = self._tasks or self._least
        in_order = sorted(room, key=lambda at: at not in self._required)
        by_room = sorted(room, key=lambda at: (at not in self._required, -room[at]))
        sizes = range(self._least, min(self._most, tasks, len(room)) + 1)
        choices = (sorted(order[:size]) for size in sizes for order in (in_order, by_room))
        if not (
            chosen := next((nodes for nodes in choices if sum(map(room.__getitem__, nodes)) >= tasks), None)
        ):
            return None
        if not self._tasks and self._request.cpus_per_task:
            return {at: room[at] for at in chosen}
        return Counter(islice(_in_turns({at: room[at] for at in chosen}), tasks))

    def _gpus_wanted(self, tasks: int, total: int) -> int | None:
        """On a node with `tasks` of the step's `total`. None if the step does not say."""
        if self.gpus_per_task:
            return tasks * self.gpus_per_task
        request = self._request
        return request.shape.gpus_per_node if request.gpus is None else -(-request.gpus * tasks // total)

    def _usable_nodes(self, excluded: list[str]) -> list[int]:
        nodes, first = self._job.nodes, self._request.relative or 0
        usable = [at for at in range(first, len(nodes)) if nodes[at].name not in excluded]
        if not usable or not self._required <= {*usable}:
            raise self._refusal(_NO_SUCH_NODES)
        return usable

    def _nodes_named(self, text: str | None) -> set[int]:
        numbers = {node.name: at for at, node in enumerate(self._job.nodes)}
        if not numbers.keys() >= {*(names := self._names_in(text))}:
            raise self._refusal(_NO_SUCH_NODES)
        return {numbers[name] for name in names}

    def _names_in(self, text: str | None) -> list[str]:
        """A list with a slash in it is the name of a file."""
        return hosts_in(os.fsdecode(Path(text).read_bytes()) if text and os.sep in text else text or "")

    def _refusal(self, problem: str) -> InputError:
        return InputError(f"Unable to create step for job {self._job.names.job}: {problem}")


def _number(environ: Mapping[str, str], name: str) -> int | None:
    if not (text := environ.get(name)):
        return None
    if not (text.isascii() and text.isdecimal() and 0 < len(text.lstrip("0")) < 10):
        raise InputError(f"{name} must be a number above 0")
    return int(text)


def _in_turns(counts: dict[int, int]) -> Iterator[int]:
    """Each node, as often as its count says."""
    return (node for turn in range(max(counts.values())) for node, count in counts.items() if turn < count)


def _ranks(counts: dict[int, int], is_cyclic: bool) -> dict[int, list[int]]:
    ranks: dict[int, list[int]] = {node: [] for node in counts}
    for rank, node in enumerate(_in_turns(counts) if is_cyclic else Counter(counts).elements()):
        ranks[node].append(rank)
    return ranks
