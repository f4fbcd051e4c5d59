"""A batch system on the simulated clock, and a stand-in for the thread that calls it."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Protocol

from pilotage.backends.interface import BackendError, BackendRefusal, ListedAllocation, ListedState
from pilotage.core.model.fleets import FleetSpec
from pilotage.core.model.resources import Resources
from pilotage.harness.simulator.timeline import Timeline, require
from pilotage.matcher.fleets.scheduler_calls import SchedulerCall, SchedulerReply, carry_out

_KILL_WAIT = 1.0


class BatchProcess(Protocol):
    """What an allocation's script runs on one node."""

    is_alive: bool

    def terminate(self) -> None: ...
    def kill(self) -> None: ...


class FakeScheduler:
    """Runs `start` for each allocation, and fails calls by chance."""

    def __init__(
        self, timeline: Timeline, start: Callable[[FleetSpec, str, int], Sequence[BatchProcess]]
    ) -> None:
        self._timeline, self._start = timeline, start
        self.refusals = self.failures = 0.0
        """The chance that a submit is refused, and that any call is slow or goes unanswered."""
        self._listed: dict[str, ListedAllocation] = {}
        self._processes: dict[str, Sequence[BatchProcess]] = {}

    def try_out(self, spec: FleetSpec) -> Resources:
        return spec.estimate.resources

    def submit(self, spec: FleetSpec, nodes: int) -> str:
        timeline = self._timeline
        if timeline.chance(self.refusals):
            timeline.reach("the scheduler refuses an allocation")
            raise BackendRefusal("the submit limit is reached")
        # An allocation that was widened for a gang counts as several.
        sizes = [nodes, *(each.nodes for each in self.live() if each.name == spec.job_name)]
        require(sum(-(-size // spec.nodes) for size in sizes) <= spec.max_allocations, "fleet limit", sizes)
        number = str(len(self._listed) + 1)
        self._listed[number] = ListedAllocation(number, spec.job_name, nodes, ListedState.PENDING)
        timeline.reach("an allocation is submitted", number)
        timeline.after(timeline.random.choice((0.1, 0.1, 2.0)), partial(self._run, spec, number))
        self._may_fail("submit")
        return number

    def query_key(self, spec: FleetSpec) -> Hashable:
        return None

    def list_allocations(self, specs: Sequence[FleetSpec]) -> list[ListedAllocation]:
        self._may_fail("listing")
        return [each for each in self._all() if any(each.name == spec.job_name for spec in specs)]

    def has_stopped(self, spec: FleetSpec, allocation_id: str, nodes: int) -> bool:
        return any(each.id == allocation_id and each.state is ListedState.ENDED for each in self._all())

    def cancel_command(self, allocation_ids: Sequence[str]) -> str:
        return f"cancel {' '.join(allocation_ids)}"

    def cancel(self, spec: FleetSpec, allocation_ids: Sequence[str], only_pending: bool = False) -> None:
        self._may_fail("cancel")
        for each in self.live():
            is_named = each.name == spec.job_name and (each.id in allocation_ids or not allocation_ids)
            if is_named and (each.state is ListedState.PENDING or not only_pending):
                self.end(each.id)

    def live(self) -> list[ListedAllocation]:
        return [each for each in self._all() if each.state in (ListedState.PENDING, ListedState.RUNNING)]

    def end(self, number: str) -> None:
        if self._listed[number].state is not ListedState.ENDED:
            self._set(number, ListedState.ENDING)
            for process in self._processes.setdefault(number, ()):
                process.terminate()
                self._timeline.after(_KILL_WAIT, process.kill)

    def heal(self) -> None:
        self.refusals = self.failures = 0.0

    def _run(self, spec: FleetSpec, number: str) -> None:
        if self._listed[number].state is ListedState.PENDING:
            self._set(number, ListedState.RUNNING)
            self._processes[number] = self._start(spec, number, self._listed[number].nodes)
            self._timeline.after(spec.walltime, partial(self.end, number))

    def _all(self) -> list[ListedAllocation]:
        for number, processes in list(self._processes.items()):
            if not any(process.is_alive for process in processes):
                self._set(number, ListedState.ENDED)
                del self._processes[number]
        return list(self._listed.values())

    def _set(self, number: str, state: ListedState) -> None:
        self._listed[number] = self._listed[number]._replace(state=state)

    def _may_fail(self, what: str) -> None:
        if self._timeline.chance(self.failures):
            self._timeline.reach(f"the scheduler does not answer a {what}")
            raise BackendError("no answer")


class FakeSchedulerThread:
    """Makes the calls in order, each after a delay."""

    def __init__(self, timeline: Timeline, scheduler: FakeScheduler) -> None:
        self._timeline, self._scheduler = timeline, scheduler
        self._replies: deque[SchedulerReply] = deque()
        self._free_at = 0.0

    def send(self, call: SchedulerCall) -> None:
        now, is_slow = self._timeline.now, self._timeline.chance(self._scheduler.failures)
        self._free_at = max(self._free_at, now) + (3 if is_slow else 0.1)
        make_call = partial(carry_out, call, lambda _: self._scheduler)
        self._timeline.after(self._free_at - now, lambda: self._replies.append(make_call()))

    def replies(self) -> Iterator[SchedulerReply]:
        while self._replies:
            yield self._replies.popleft()
