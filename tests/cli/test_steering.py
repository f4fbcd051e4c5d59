"""`hold`, `release`, `modify` and `retry --done`, with real pilots."""

from pilotage import Client
from waiting import wait_until

UNTIL_GO = "touch started; until [ -e go ]; do sleep 0.02; done"


def test_a_rerun_ends_at_once_if_what_is_left_was_held_before(pilotage):
    pilotage.write("tasks.txt", "echo one\necho two\n")
    pilotage("submit", "tasks.txt", "--resume")
    assert pilotage("hold", 2).stdout == "Held 1 job.\n"
    first = pilotage("run", "tasks.txt", exit_code=1)
    assert (first.stdout, pilotage.states()) == ("one\n", ["Done", "Blocked"])
    assert "nothing can start until `pilotage release`, with 1 job left" in first.stderr
    with Client(pilotage.state) as client:
        assert client.release("all") == 1
    assert pilotage("run", "tasks.txt").stdout == "one\ntwo\n"


def test_a_run_waits_for_the_release_of_what_was_held_meanwhile(pilotage):
    pilotage.write("tasks.txt", f"{UNTIL_GO}\necho two\n")
    run = pilotage.start("run", "tasks.txt", "-j", 1)
    pilotage.wait_for_file("started")
    with Client(pilotage.state) as client:
        assert client.hold("all") == 2
        pilotage.write("go", "")
        wait_until(lambda: "All that is left of this run is held" in run.log.read_text())
        client.release(2)
    assert run.wait(60) == 0
