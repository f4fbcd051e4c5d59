"""What a run says unasked when nothing moves."""

from pilotage import Client, progress
from pilotage.core.model.ids import IdSet
from pilotage.progress import Progress, StallWatch


def test_a_run_names_once_a_later_job_that_its_own_may_be_waiting_for(here, monkeypatch):
    monkeypatch.setattr(progress, "STALL_SECONDS", 0)
    with Client(here.folder / ".pilotage") as client, client.channel.session(create=True):
        client.submit(["true"]).cancel()
        client.submit(["true"])
        own, watch = IdSet([(1, 2)]), StallWatch(client, for_run=True)
        assert "a pilot of its own. Job 2 is Waiting" in watch.check(Progress({"Running": 2}, 0), own)
        assert watch.check(Progress({"Running": 1}, 0), own) is None
        assert StallWatch(client).check(Progress({"Running": 1}, 0), own) is None


def test_a_run_whose_jobs_are_only_long_has_nothing_to_say(here, monkeypatch):
    monkeypatch.setattr(progress, "STALL_SECONDS", 0)
    with Client(here.folder / ".pilotage") as client, client.channel.session(create=True):
        client.submit(["true"]).cancel()
        assert StallWatch(client, for_run=True).check(Progress({"Running": 1}, 0), IdSet([(1, 2)])) is None
