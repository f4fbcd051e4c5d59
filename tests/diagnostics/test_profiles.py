"""`pilotage profile`, installed with its extra, and RADICAL's own tools on what it wrote."""

import json

import pytest

from environments import cached_environment, run

pytestmark = pytest.mark.timeout(900)  # The first run builds the environment.

ANALYSIS = """
import json, radical.analytics as ra, radical.utils as ru
from pathlib import Path
from pilotage.diagnostics import profiles
session = ra.Session("profiles", "radical")
def seconds(entity, start, end):
    return entity.duration(event=[{ru.EVENT: "state", ru.STATE: start}, {ru.EVENT: "state", ru.STATE: end}])
def idle_seconds(events_at_once):
    profiles._EVENTS_AT_ONCE = events_at_once
    return profiles.break_down([Path("profiles/jobs.prof"), Path("profiles/pilots.prof")]).idle
print(json.dumps({
    "running": {
        job.uid: seconds(job, "RUNNING", "CLEANING")
        for job in session.get(etype="job")
        if "RUNNING" in job.states
    },
    "failed": sorted(job.uid for job in session.get(etype="job") if "FAILED" in job.states),
    "idle": [idle_seconds(events) for events in (10**6, 7)],
    "pilots": [seconds(pilot, "ACTIVE", "ENDED") for pilot in session.get(etype="pilot")],
}))
"""


def test_radical_analytics_and_the_printed_table_agree_with_the_records(past):
    venv = cached_environment("radical", ["radical.analytics"], extra="radical")
    home = past.folder / "home"
    home.mkdir()
    options = {"cwd": past.folder, "env": past.env | {"HOME": str(home)}}
    table = run(venv / "bin/pilotage", "profile", "-o", "profiles", **options)
    assert list(home.iterdir()) == []
    found = json.loads(run(venv / "bin/python", "-c", ANALYSIS, **options).splitlines()[-1])

    ran = {
        f"job.{job['id']}.{attempt['number']}": attempt["ended_at"] - attempt["started_at"]
        for job in past.jobs()
        for attempt in job["attempts"]
        if attempt["started_at"]
    }
    [pilot] = past.pilots()
    lived = pilot["ended_at"] - pilot["joined_at"]
    assert found["running"] == pytest.approx(ran, abs=1e-5)
    assert [uid.split(".")[1] for uid in found["failed"]] == ["20", "40", "61", "61"]
    assert found["idle"][0] == pytest.approx(found["idle"][1])
    assert found["pilots"] == pytest.approx([lived], abs=1e-5)

    rows = {words[0]: words[1:] for words in map(str.split, table.splitlines()[1:])}
    assert list(rows) == ["waiting", "launching", "running", "cleaning", "idle"]
    assert int(rows["running"][0]) == len(ran)
    assert float(rows["running"][2]) == pytest.approx(sum(ran.values()), abs=0.06)
    assert rows["cleaning"][1] != "0s"
    assert 0 < float(rows["idle"][2]) <= 4 * lived - sum(ran.values()) + 0.06
    assert sum(float(rows[name][2]) for name in list(rows)[1:]) >= 4 * lived - 0.3
