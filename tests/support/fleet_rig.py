"""The shipped provisioner on the matcher's rig, whose clock moves only when a test says so."""

import os

from msgspec.structs import replace

from matcher_rig import ScriptedPilot, World, resources
from pilotage.backends.slurm.batch import Listed
from pilotage.core.model.fleets import FleetSpec, NodeShape
from pilotage.core.process.identity import ProcessIdentity
from pilotage.core.protocol import requests
from pilotage.core.protocol.messages import Offer, Phase
from pilotage.matcher.fleets.scheduler_calls import Cancel, Reply, Submit


def fleet_spec(cpus=4, gpus=0, **fields):
    spec = FleetSpec(
        token=os.urandom(16).hex(),
        walltime=3600.0,
        max_allocations=1,
        nodes=1,
        idle_timeout=120.0,
        arguments=(),
        estimate=NodeShape(resources(cpus, gpus=gpus)),
        script=b"#!/bin/sh\n",
        log=b"/dev/null",
        cwd=b"/",
        environment={},
    )
    return replace(spec, **fields)


class ScriptedSlurm:
    """Its jobs stay pending until a test says otherwise."""

    def __init__(self):
        self.jobs, self.refusal = {}, None

    def __call__(self, errand):
        if isinstance(errand, Submit):
            if self.refusal:
                return Reply(errand, error=self.refusal)
            job = str(len(self.jobs) + 1)
            self.jobs[job] = Listed(job, errand.spec.job_name, errand.nodes, "PENDING", "Priority")
            return Reply(errand, job=job)
        if isinstance(errand, Cancel):
            for job in errand.jobs:
                self.set(job, "CANCELLED")
            return Reply(errand)
        stopped = [job for job in self.jobs.values() if job.is_over and job.id in errand.with_pilots]
        return Reply(errand, listed=list(self.jobs.values()), stopped=stopped)

    def set(self, job, state):
        self.jobs[job] = self.jobs[job]._replace(state=state)

    def queue(self):
        return {job.id: job.nodes for job in self.jobs.values() if not job.is_over}


class FleetWorld(World):
    """`slurm` turns an errand into its reply."""

    def __init__(self, slurm=None):
        self.slurm, self.errands, self.replies = slurm or ScriptedSlurm(), [], []
        super().__init__()

    def add_fleet(self, **fields):
        return self.ask(requests.AddFleet(fleet_spec(**fields)))

    def fleet(self, number=1):
        return next((row for row in self.machine.jobs.archive.fleets() if row.id == number), None)

    def times_of(self, kind):
        return [at for at, errand in self.errands if isinstance(errand, kind)]

    def tick(self, seconds):
        super().tick(seconds)
        for reply in self.replies:
            self.provisioner.hear(reply, self.now)
        errands = self.provisioner.tick(self.now)
        self.flush()
        self.errands += [(self.now, errand) for errand in errands]
        self.replies = list(map(self.slurm, errands))

    def reboot(self):
        self.replies = []
        super().reboot()

    def start(self, job, cpus=4, walltime=3600):
        """Slurm starts an allocation, and its pilot joins."""
        self.slurm.set(job, "RUNNING")
        name = f"pilot-of-{job}"
        pilot = self.pilots[name] = ScriptedPilot(self, name, self.now + walltime)
        pilot.offer = Offer(name, resources(cpus), ProcessIdentity(name, 1), allocation=job)
        self.greet(pilot)
        return pilot

    def end(self, pilot, state="COMPLETED"):
        pilot.say(phase=Phase.GONE)
        pilot.is_silent = True
        self.slurm.set(pilot.offer.allocation, state)
