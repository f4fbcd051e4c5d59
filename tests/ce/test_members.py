"""What members of a gang need of the pool."""

from pilotage.core.model.states import Outcome


def test_an_idle_member_holds_its_place_and_hosts_other_processes(rig):
    key = rig.submit((), member=2, env={"A": "job's"})
    assert [started for started, _ in rig.until(rig.pool.take_started)] == [key] == [(1, 2)]
    rig.pool.run_beside(key, ["sh", "-c", "echo $A $B > first; exit 1"], {"B": "own"})
    rig.pool.run_beside(key, ["missing"], {})
    rig.pool.run_beside(key, ["sh", "-c", "echo > second; exec sleep 1000"], {})
    assert rig.until_file("first") == "job's own"
    rig.until_file("second")
    rig.pool.end(key, Outcome.SUCCEEDED, "its leader ended")
    assert rig.result(key).outcome == Outcome.SUCCEEDED
    assert rig.output(stream="stderr") == b"pilotage: cannot run missing: not found on PATH\n"
    assert rig.job_processes() == []


def test_the_ready_check_is_repeated_in_the_members_setting(rig):
    line = 'until [ -s checked ]; do sleep 0.02; done; touch "$TMPDIR/up"; exec sleep 1000'
    key = rig.submit(line, member=0, ready=b'test -e "$TMPDIR/up" || { echo no | tee checked; false; }')
    assert rig.until(rig.pool.take_ready) == [key]
    assert rig.until_file("checked") == "no"
    assert rig.output() == b""


def test_a_member_that_never_gets_ready_fails(make_rig):
    result = make_rig(grace=0.1).run(["sleep", "1000"], member=0, ready=b"sleep 1000", ready_timeout=0.1)
    assert (result.outcome, result.reason) == (
        Outcome.FAILED,
        "not ready within 0.1s: its check has not ended",
    )


def test_the_last_words_of_a_failing_check_are_in_the_reason(make_rig):
    check = b"echo first; echo refused >&2; exit 7"
    result = make_rig(grace=0.1).run(["sleep", "1000"], member=0, ready=check, ready_timeout=2)
    assert result.reason == "not ready within 2s: its check gives exit code 7: refused"
