"""Commands and matchers whose surroundings give way: a cut-off submit, a lost request, a full disk."""

import os
import shutil
import signal
import subprocess
import time

import pytest

from commands import PATIENCE
from pilotage.client import Client
from pilotage.connection.channel import Channel
from pilotage.core.model.settings import Settings
from pilotage.core.protocol import requests, wire
from pilotage.inputs.options.job_options import job_options
from pilotage.inputs.work import file_work
from pilotage.service import stop_matcher
from pilotage.store.folder import StateFolder
from pilotage.submit.resume.terms import ResumeOptions
from pilotage.submit.submission import submit
from waiting import wait_until

LINES = 20_000


class Died(BaseException):
    pass


def test_a_submit_that_dies_before_its_last_request_queues_nothing(pilotage):
    class Dying(Channel):
        def call(self, request, kind):
            if isinstance(request, requests.Publish):
                raise Died
            return super().call(request, kind)

    pilotage.start_matcher()
    tasks = pilotage.folder / pilotage.write("tasks", "".join(f"echo {n}\n" for n in range(LINES)))
    channel = Dying(StateFolder(pilotage.state), Settings(request_timeout=PATIENCE))
    with pytest.raises(Died):
        submit(channel, file_work(str(tasks), job_options({}, Settings())), ResumeOptions({}))
    channel.close()
    assert pilotage.records("batches") == []
    assert pilotage.submit("tasks") == {"batch": 1, "first": 1, "last": LINES}


def test_a_submit_whose_matcher_is_killed_midway_is_queued_once(pilotage):
    matcher, log = pilotage.start_matcher(), pilotage.state / "store.db-wal"
    pilotage.write("tasks", "".join(f"echo {n:0100}\n" for n in range(10 * LINES)))
    command = pilotage.start("submit", "tasks")
    wait_until(lambda: log.stat().st_size > 2**20 or command.poll() is not None, PATIENCE)
    matcher.kill()
    assert command.wait(PATIENCE) == 0, command.log.read_text()
    assert [batch["total"] for batch in pilotage.records("batches")] == [10 * LINES]
    assert pilotage.job(10 * LINES)["command"] == f"echo {10 * LINES - 1:0100}"


def test_a_request_that_is_lost_on_the_way_is_repeated(pilotage, monkeypatch):
    pilotage.start_matcher()
    pilotage.submit("--", "true")
    send, lost = wire.Link.send, []

    def losing_the_first(link, frame):
        return send(link, frame) if lost else lost.append(frame) or True

    monkeypatch.setattr("pilotage.connection.channel._ASK_AGAIN", 0.3)
    monkeypatch.setattr(wire.Link, "send", losing_the_first)
    with Client(pilotage.state, Settings(request_timeout=PATIENCE)) as client:
        assert client.job(1).state == "Waiting"
    assert lost


def test_stop_succeeds_when_its_answer_is_lost_with_the_connection(pilotage, monkeypatch):
    matcher = pilotage.start_matcher()
    monkeypatch.setattr(wire.Link, "receive", lambda link, wait: time.sleep(wait))
    with Client(pilotage.state, Settings(request_timeout=PATIENCE)) as client:
        assert stop_matcher(client)
    assert matcher.wait(PATIENCE) == 0


def test_a_matcher_whose_folder_is_removed_leaves_and_spares_the_new_one(pilotage):
    old = pilotage.start_matcher()
    old.send_signal(signal.SIGSTOP)
    shutil.rmtree(pilotage.state)
    new = pilotage.start_matcher()
    pilotage.submit("--", "true")
    old.send_signal(signal.SIGCONT)
    assert old.wait(PATIENCE) == 3
    assert "removed or replaced" in old.log.read_text()
    assert (pilotage.state / "owner.json").exists()
    new.kill()
    new.wait()
    assert pilotage.states() == ["Waiting"]


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if os.geteuid() != 0:
        pytest.skip("needs root, to mount a small file system")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], check=True)
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk):
    with pytest.raises(OSError, match="No space"), open(disk / "ballast", "ab", buffering=0) as ballast:
        while True:
            ballast.write(bytes(4096))


def test_a_full_disk_is_named_loses_nothing_and_passes(small_disk, pilotage):
    pilotage.state = small_disk / "state"
    pilotage.env["PILOTAGE_DIR"] = str(pilotage.state)
    matcher = pilotage.start_matcher()
    pilotage.start_pilot("--cpus", 1)
    pilotage.submit("--", "bash", "-c", "echo >> runs; until [ -e gate ]; do sleep 0.1; done; seq 50000")
    pilotage.wait_for(1, "Running")
    fill(small_disk)
    pilotage.write("gate", "")
    pilotage.write("tasks", "".join(f"echo {n:0100}\n" for n in range(5000)))
    refusal = pilotage("submit", "tasks", exit_code=3).stderr
    assert "store.db" in refusal and "full" in refusal
    assert pilotage.states() == ["Running"]

    (small_disk / "ballast").unlink()
    pilotage.wait_for(1, "Done")
    assert pilotage("logs", 1).stdout.split() == [str(n) for n in range(1, 50_001)]
    assert (pilotage.folder / "runs").read_text() == "\n"
    pilotage("submit", "--wait", "--", "true")
    assert (pilotage.states(), matcher.poll()) == (["Done", "Done"], None)


def test_a_store_on_a_full_disk_can_be_read_and_refuses_changes_by_name(small_disk, pilotage):
    pilotage.env["PILOTAGE_DIR"] = str(small_disk / "state")
    pilotage.submit("--", "true")
    fill(small_disk)
    assert pilotage.states() == ["Waiting"]
    assert "full" in pilotage("submit", "--", "true", exit_code=3).stderr
    (small_disk / "ballast").unlink()
    assert pilotage.submit("--", "true")["first"] == 2
