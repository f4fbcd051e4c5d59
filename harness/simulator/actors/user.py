"""The user's commands, drawn by chance."""

from pilotage.agent.node.offer import Node
from pilotage.core.model.resources import WHOLE
from pilotage.core.model.spec import Work
from pilotage.core.model.states import ACTIVE, State
from pilotage.core.protocol import requests
from pilotage.core.protocol.requests import Selector
from pilotage.harness.simulator import workload
from pilotage.harness.simulator.checks.nodes import require
from pilotage.harness.simulator.office import Office
from pilotage.harness.simulator.timeline import Timeline
from pilotage.matcher.scheduling.why import explain_live


class User:
    def __init__(self, timeline: Timeline, nodes: list[Node]) -> None:
        self._tell, self._random, self._nodes = timeline.tell, timeline.random, nodes
        self._works: list[Work] = []

    def submit(self, office: Office) -> None:
        name = "uvwxyz"[len(self._works) % 6] * (len(self._works) // 6 + 1)
        last_job = office.machine.jobs.counters.job
        self._works.append(workload.draw_work(self._random, name, self._nodes, last_job))
        self._send(office, self._works[-1], "submits")

    def submit_oddity(self, office: Office) -> None:
        draw = self._random.choice((workload.misfit_work, workload.deadly_work))
        self._send(office, draw(self._random), "submits")

    def resume(self, office: Office) -> None:
        place = self._random.randrange(len(self._works))
        self._works[place] = workload.edited(self._random, self._works[place])
        self._send(office, self._works[place], "resumes")

    def cancel(self, office: Office) -> None:
        selector = self._random.choice((self._some_jobs(office), Selector(states=ACTIVE)))
        count = office.call(requests.Cancel(selector), int)
        self._tell(f"the user cancels {selector.ids or 'what runs'}: {count} jobs")

    def retry(self, office: Office) -> None:
        selector = self._random.choice((self._some_jobs(office), Selector()))
        cpus = self._random.choice((None, None, WHOLE, 500))
        count = office.call(requests.Retry(selector, cpus=cpus), int)
        self._tell(f"the user retries {selector.ids or 'all'} with cpus={cpus}: {count} jobs")

    def ask_why(self, office: Office) -> None:
        jobs = office.machine.jobs
        for job in jobs.having(jobs.everything(), ACTIVE | {State.WAITING}):
            require(explain_live(office.machine.matching, job, office.now), "every wait has a reason", job)

    def _some_jobs(self, office: Office) -> Selector:
        first = self._random.randint(1, office.machine.jobs.counters.job)
        return Selector([(first, first + self._random.randint(1, 4))])

    def _send(self, office: Office, work: Work, verb: str) -> None:
        self._tell(f"the user {verb} {work.source}: jobs {office.submit(work, resume=True).ids}")
