"""Gangs on real pilots: their start, their end, their recovery and their turn."""

from gang_rig import EXAMPLES, IDLE, fleet, gang_file, leader, members_processes, until_file
from waiting import wait_until


def lines(pilotage, name):
    path = pilotage.folder / name
    return path.read_text().splitlines() if path.exists() else []


def test_a_role_starts_when_those_before_it_are_ready_and_the_leader_ends_the_gang(pilotage):
    fleet(pilotage, 1, 1)
    work = f"touch started-$PILOTAGE_RANK; {until_file('go-$PILOTAGE_RANK')}; touch $TMPDIR/up; sleep 600"
    roles = {
        "worker": {"run": work, "replicas": 2, "ready": "test -e $TMPDIR/up && echo $PILOTAGE_RANK >>order"},
        "boss": leader("echo boss >>order; cut -d' ' -f1,2 $PILOTAGE_HOSTFILE", after=["worker"]),
    }
    pilotage.submit(gang_file(pilotage, roles))
    pilotage.write("go-1", "")
    wait_until(lambda: lines(pilotage, "order"), 60)
    pilotage.wait_for_file("started-0")
    assert "role boss starts when" in pilotage("why", 1).stdout
    pilotage.write("go-0", "")
    pilotage("wait")
    assert lines(pilotage, "order") == ["1", "0", "boss"]
    assert pilotage("logs", 1, "--container", "boss").stdout == "worker 0\nworker 1\nboss 0\n"
    (attempt,) = pilotage.job(1)["attempts"]
    assert [member["outcome"] for member in attempt["members"]] == ["cancelled", "cancelled", "succeeded"]
    assert members_processes(pilotage) == []


def test_members_that_name_one_file_each_get_their_own(pilotage):
    roles = {
        "worker": {"run": "echo $PILOTAGE_RANK", "replicas": 2, "stdout": "out.txt", "stderr": "none"},
        "boss": {"run": "echo a; echo b >&2", "stdout": "boss.txt", "stderr": "./boss.txt"},
    }
    pilotage("run", "-j", 3, gang_file(pilotage, roles))
    written = {path.name: path.read_text() for path in pilotage.folder.glob("*.txt")}
    assert written == {"out.worker.0.txt": "0\n", "out.worker.1.txt": "1\n", "boss.txt": "a\nb\n"}


def test_a_member_that_is_never_ready_fails_the_gang(pilotage):
    roles = {
        "worker": {"run": IDLE, "ready": "false", "ready_timeout": "0.5s"},
        "boss": leader("touch started", after=["worker"]),
    }
    pilotage("run", gang_file(pilotage, roles), exit_code=1)
    assert "worker 0: not ready within" in pilotage.job(1)["reason"]
    assert not (pilotage.folder / "started").exists()


def test_a_failure_stops_all_and_the_retry_is_whole_with_a_new_port(pilotage):
    note = "echo $PILOTAGE_ATTEMPT $PILOTAGE_PORT >>starts"
    steady = f"""
        [ $PILOTAGE_ATTEMPT = 1 ] || ! kill -0 $(cat pid-1) || exit 9
        {note}; echo $$ >pid-$PILOTAGE_ATTEMPT; [ $PILOTAGE_ATTEMPT = 2 ] || exec sleep 600
    """
    roles = {
        "steady": {"run": steady, "ready": "test -s pid-$PILOTAGE_ATTEMPT"},
        "shaky": {"run": f"{note}; [ $PILOTAGE_ATTEMPT = 2 ] || exit 3", "after": ["steady"]},
    }
    pilotage("run", "-j", 4, gang_file(pilotage, roles, retries=1))
    attempts, ports = zip(*map(str.split, lines(pilotage, "starts")), strict=True)
    assert attempts == ("1", "1", "2", "2")
    assert ports[0] == ports[1] != ports[2] == ports[3]
    first, second = pilotage.job(1)["attempts"]
    assert (first["reason"], second["outcome"]) == ("shaky 0: exit code 3", "succeeded")


def test_a_half_started_gang_survives_a_matcher_restart(pilotage):
    matcher, _ = fleet(pilotage, 1, 1)
    note = "echo $PILOTAGE_PORT >>starts"
    roles = {
        "worker": {"run": f"{note}; sleep 600", "replicas": 2, "ready": "test -e go"},
        "boss": leader(note, after=["worker"]),
    }
    pilotage.submit(gang_file(pilotage, roles))
    wait_until(lambda: len(lines(pilotage, "starts")) == 2, 60)
    matcher.kill()
    matcher.wait()
    pilotage.write("go", "")
    pilotage.start_matcher()
    pilotage("wait")
    assert lines(pilotage, "starts") == lines(pilotage, "starts")[:1] * 3
    assert len(pilotage.job(1)["attempts"]) == 1


def test_a_waiting_gang_has_a_reservation_that_only_short_jobs_backfill(pilotage):
    fleet(pilotage, 2)
    pilotage.submit("--time", "1h", "--", "bash", "-c", until_file("go"))
    pilotage.wait_for(1, "Running")
    meet = "echo gang >>order; until [ $(grep -c gang order) = 2 ]; do sleep 0.05; done"
    pilotage.submit(gang_file(pilotage, {"member": {"run": meet, "replicas": 2}}))
    pilotage.submit("--", "bash", "-c", "echo unlimited >>order")
    pilotage.submit("--time", "5m", "--", "bash", "-c", "echo short >>order")
    pilotage.wait_for(4, "Done")
    assert "reservation on p0" in pilotage("why", 2).stdout
    assert "reserved for job 2" in pilotage("why", 3).stdout
    assert [pilot["reserved_for"] for pilot in pilotage.pilots()] == [2]
    assert "job 2" in pilotage("pilots").stdout
    pilotage.write("go", "")
    pilotage("wait")
    assert lines(pilotage, "order") == ["short", "gang", "gang", "unlimited"]


def test_a_gang_that_cannot_fit_keeps_no_cpu_idle(pilotage):
    fleet(pilotage, 2)
    pilotage.submit(gang_file(pilotage, {"member": {"run": "true", "replicas": 3}}))
    pilotage("submit", "--wait", "--cpus", 2, "--", "true")
    assert pilotage.states() == ["Waiting", "Done"]


def test_the_rendezvous_example_meets(pilotage):
    assert pilotage("run", "-j", 2, EXAMPLES / "rendezvous.yaml").stdout == "world 3 sum 3\n"
