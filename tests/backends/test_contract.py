"""One contract for every backend, checked with real processes and the real Slurm."""

import os

import pytest
from msgspec.structs import replace

from fleet_rig import fleet_spec
from pilotage import backends
from scheduler_contract import SchedulerContract
from waiting import wait_until

ARGUMENTS = {"slurm": (b"--cpus-per-task=1", b"--mem=100M"), "local": ()}


class Site:
    def __init__(self, name, environ, folder):
        self.name, self.environ, self.folder, self.fleets = name, environ, folder, []

    def scheduler(self):
        return backends.backend_named(self.name).scheduler()

    def fleet_running(self, script):
        fleet = fleet_spec(
            backend=self.name,
            arguments=ARGUMENTS[self.name],
            script=f"#!/bin/bash\n{script}\n".encode(),
            cwd=bytes(self.folder),
            environment={os.fsencode(name): os.fsencode(text) for name, text in self.environ.items()},
        )
        self.fleets.append(fleet)
        return fleet

    def fleet(self, seconds):
        return self.fleet_running(f"exec sleep {seconds}")

    def refused_fleet(self):
        return replace(self.fleet(0), cwd=bytes(self.folder / "gone"))

    def wait_until(self, condition):
        wait_until(condition, 60)


@pytest.fixture(params=backends.NAMES)
def site(request, tmp_path, monkeypatch):
    if request.param == "slurm":
        monkeypatch.setenv("SLURM_CONF", str(request.getfixturevalue("slurm").conf))
    site = Site(request.param, dict(os.environ), tmp_path)
    yield site
    scheduler = site.scheduler()
    for fleet in site.fleets:
        allocations = scheduler.list_allocations([fleet])
        scheduler.cancel(fleet, [])
        for each in allocations:
            site.wait_until(lambda each=each, fleet=fleet: scheduler.has_stopped(fleet, each.id, 1))


class TestScheduler(SchedulerContract):
    pass
