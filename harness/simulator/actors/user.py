"""The user's commands, drawn by chance."""

from pilotage.agent.node.offer import Node
from pilotage.core.model.ids import MAX_JOB_ID
from pilotage.core.model.resources import WHOLE
from pilotage.core.model.rows import Sizes
from pilotage.core.model.spec import Work
from pilotage.core.model.states import ACTIVE, State
from pilotage.core.protocol import requests
from pilotage.core.protocol.requests import Selector
from pilotage.harness.simulator import workload
from pilotage.harness.simulator.actors.client import SimulatedClient
from pilotage.harness.simulator.cluster import Cluster

# The retries are more than any work has, so that no job has spent too many already.
_MODIFIED = (
    Sizes(cpus=500),
    Sizes(cpus=WHOLE, gpus=0),
    Sizes(priority=5),
    Sizes(retries=3),
    Sizes(time=0.0),
    Sizes(mem=2**28, max_mem=2**34),
)


class SimulatedUser:
    """Each command blocks until the matcher has answered it, and raises if it is refused."""

    def __init__(self, cluster: Cluster, nodes: list[Node]) -> None:
        self._tell, self._random = cluster.timeline.tell, cluster.timeline.random
        self._checks, self._nodes = cluster.checks, nodes
        self.client = SimulatedClient(cluster, "user")
        self._works: list[Work] = []

    def submit(self) -> None:
        name = f"work{len(self._works)}-"
        self._works.append(workload.draw_work(self._random, name, self._nodes, self._checks.last_job))
        self.client.submit(self._works[-1])

    def sbatch(self) -> None:
        base = self.client.read(requests.ListQueue([]), requests.QueuePage).base
        for _ in range(self._random.randint(1, 2)):
            self.client.submit(workload.draw_batch_job(self._random, base, self._checks.last_job))

    def requeue(self) -> None:
        ids = self._some_jobs().ids or []
        self._checks.requeued.update(ids)
        self._tell(f"user has requeued {ids}: {self.client.call(requests.Requeue(ids), int)} jobs")

    def submit_hopeless(self) -> None:
        self.client.submit(self._random.choice((workload.misfit_work, workload.deadly_work))(self._random))

    def resume(self) -> None:
        place = self._random.randrange(len(self._works))
        self._works[place] = workload.edited(self._random, self._works[place])
        self.client.submit(self._works[place])

    def cancel(self) -> None:
        selector = self._random.choice((self._some_jobs(), Selector(states=ACTIVE)))
        count = self.client.call(requests.Cancel(selector), int)
        self._tell(f"user has cancelled {selector.ids or 'what runs'}: {count} jobs")

    def retry(self) -> None:
        selector = self._random.choice((self._some_jobs(), Selector()))
        cpus = self._random.choice((None, None, WHOLE, 500))
        count = self.client.call(requests.Retry(selector, Sizes(cpus=cpus)), int)
        self._tell(f"user has retried {selector.ids or 'all'} with cpus={cpus}: {count} jobs")

    def redo(self) -> None:
        selector = self._random.choice((self._some_jobs(), Selector(states=frozenset({State.DONE}))))
        self._checks.requeued.update(selector.ids or [(1, MAX_JOB_ID)])
        self._checks.has_redone = self._checks.is_redoing = True
        try:
            count = self.client.call(requests.Retry(selector, done=True), int)
        finally:
            self._checks.is_redoing = False
        self._tell(f"user has redone {selector.ids or 'what is Done'}: {count} jobs")

    def modify(self) -> None:
        selector = self._random.choice((self._some_jobs(), Selector()))
        sizes = self._random.choice(_MODIFIED)
        count = self.client.call(requests.Modify(selector, sizes), requests.Modified).count
        self._tell(f"user has modified {selector.ids or 'all'} with {sizes}: {count} jobs")

    def limit_running(self) -> None:
        request = requests.LimitRunning(self._some_jobs(), self._random.randint(0, 2))
        self._tell(f"user has limited {self.client.call(request, object)} to {request.most}")

    def hold(self) -> None:
        selector = self._random.choice((self._some_jobs(), Selector()))
        count = self.client.call(requests.Hold(selector), int)
        self._tell(f"user has held {selector.ids or 'all'}: {count} jobs")

    def release(self, everything: bool = False) -> None:
        selector = Selector() if everything else self._some_jobs()
        count = self.client.call(requests.Release(selector), int)
        self._tell(f"user has released {selector.ids or 'all'}: {count} jobs")

    def drain(self) -> None:
        self.client.call(requests.Drain(self._random.choice(self._nodes).name), int)

    def _some_jobs(self) -> Selector:
        first = self._random.randint(1, max(self._checks.last_job, 1))
        return Selector([(first, first + self._random.randint(1, 4))])
