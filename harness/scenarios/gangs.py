"""The two deadlocks of gangs: a launcher and its workers, and two gangs that each hold a part."""

import json

from pilotage.harness.audit import RECORD_LAUNCH, expect
from pilotage.harness.site import FOR_EVER, Site
from pilotage.inputs.work import file_work
from pilotage.records import JobRecord

_WORKERS = 3


def _submit_gangs(site: Site, count: int) -> list[int]:
    """Workers that stay until their launcher ends, and a launcher that fails unless all of them are up."""
    up = "up-$PILOTAGE_JOB_ID-$PILOTAGE_ATTEMPT"
    roles = {
        "worker": {
            "run": f"{RECORD_LAUNCH}sleep 0.3; touch {up}-$PILOTAGE_RANK; {FOR_EVER}",
            "replicas": _WORKERS,
            "ready": f"test -e {up}-$PILOTAGE_RANK",
        },
        "launcher": {
            "run": f"{RECORD_LAUNCH}set -- {up}-*; test $# = {_WORKERS}",
            "after": ["worker"],
            "leader": True,
        },
    }
    path = site.folder / "gangs.yaml"
    path.write_text(json.dumps({"jobs": {f"gang{number}": {"gang": roles} for number in range(count)}}))
    return site.submit_work(file_work(str(path), site.options()))


def launcher_deadlock(site: Site) -> None:
    """A launcher that waits for its workers starts, although other jobs want the CPU that it needs."""
    site.pilot("a", 2)
    site.pilot("b", 2)
    site.fault("a gang needs every CPU, and its launcher may start only after its workers")
    (gang,) = _submit_gangs(site, 1)
    others = site.submit_many(4)
    site.ends(gang, "Done", "succeeded")
    site.recovered()
    site.ran_once(*others)


def competing_gangs(site: Site) -> None:
    """Gangs that compete for room for one and a half never each hold a part."""
    for name in "abc":
        site.pilot(name, 2)
    site.fault("four gangs of four compete for six CPUs")
    gangs = site.all_end(_submit_gangs(site, 4), "Done", "succeeded")
    site.recovered()
    _expect_whole_and_within(gangs, 6)


def _expect_whole_and_within(gangs: list[JobRecord], cpus: int) -> None:
    everyone = []
    for gang in gangs:
        members = gang.attempts[-1].members or []
        expect(len({member.matched_at for member in members}) == 1, f"job {gang.id} was placed in parts")
        everyone += members
    for member in everyone:
        held = sum(other.matched_at <= member.matched_at < (other.ended_at or 0) for other in everyone)
        expect(held <= cpus, f"gangs held {held} CPUs of {cpus}")
