"""`pilotage exec`, from one member of a gang to another."""

import os
import signal
import sys

from gang_rig import IDLE, fleet, gang_file, leader, members_processes, until_file

WORKERS = {"run": IDLE, "replicas": 2, "env": {"OWN": "the worker's"}}


def run_leader(pilotage, script, worker=WORKERS, **options):
    done = pilotage(
        "run", "-j", 2, gang_file(pilotage, {"worker": worker, "boss": leader(script)}), **options
    )
    assert members_processes(pilotage) == []
    return done


def test_the_command_runs_in_the_members_place_with_the_callers_streams(pilotage):
    (pilotage.folder / "select.py").write_text("raise SystemExit('the job shadowed a module of ours')")
    script = """
        export PYTHONPATH=$PWD
        echo in | pilotage exec worker 1 -- sh -c 'cat; echo $PILOTAGE_ROLE $PILOTAGE_RANK $OWN
            echo ${PILOTAGE_TICKET-no ticket} >&2; exit 7'
        echo $?
        pilotage exec worker 0 -- printf '%s|' 'a b' '$(x)' --dir ''
        pilotage exec --shell worker 0 -- echo '$PILOTAGE_RANK;' 'kill -KILL $$'; echo $?
        ls "${PATH%%:*}"
    """
    worker = WORKERS | {"env": {"OWN": "own", "PYTHONPATH": str(pilotage.folder)}}
    done = run_leader(pilotage, script, worker, env={"PATH": "/usr/bin:/bin"})
    assert done.stdout == "in\nworker 1 own\n7\na b|$(x)|--dir||0\n137\npilotage\n"
    assert "no ticket" in done.stderr


def test_much_data_arrives_intact_and_a_closed_pipe_ends_the_writer(pilotage):
    (pilotage.folder / "data").write_bytes(os.urandom(3_000_000))
    script = """
        pilotage exec worker 0 -- cat <data | cmp - data && echo same
        pilotage exec worker 0 -- yes | head -1; echo ${PIPESTATUS[0]}
        yes | pilotage exec worker 0 -- head -1
    """
    assert run_leader(pilotage, script).stdout == "same\ny\n141\ny\n"


def test_signals_are_passed_on_and_a_killed_caller_takes_its_command_along(pilotage):
    script = f"""
        pilotage exec worker 0 -- bash -c 'trap "echo caught; exit 9" USR1; sleep 600 &>o & touch one; wait' &
        {until_file("one")}; kill -USR1 $!; wait $!; echo $?
        pilotage exec worker 0 -- bash -c 'trap "" HUP; echo $$ >pid; touch two; exec sleep 600' &
        {until_file("two")}; kill -KILL $!
        while [ -e /proc/$(cat pid) ]; do sleep 0.05; done; echo gone
    """
    assert run_leader(pilotage, script).stdout == "caught\n9\ngone\n"


def test_mistakes_are_named(pilotage):
    assert "only inside a member of a gang" in pilotage("exec", "a", 0, "--", "true", exit_code=2).stderr
    assert "'first' is not a rank" in pilotage("exec", "a", "first", "--", "true", exit_code=2).stderr
    roles = {
        "worker": {"run": IDLE, "ready": "false"},
        "late": {"run": IDLE, "after": ["worker"]},
        "boss": leader("""
            pilotage exec worker 1 -- true; echo $?
            pilotage exec worker 0 -- ./absent; echo $?
            pilotage exec --timeout 1s late 0 -- true; echo $?
        """),
    }
    done = pilotage("run", "-j", 2, gang_file(pilotage, roles))
    assert done.stdout.split() == ["2", "127", "3"]
    for cause in ("has no member worker 1", "cannot run ./absent", "cannot reach late 0 within 1s"):
        assert cause in done.stderr


def test_a_call_outlasts_a_matcher_restart_and_runs_once_however_often_it_asks(pilotage):
    matcher, (pilot,) = fleet(pilotage, 2, flags=("--pilot-timeout", "5m"))
    # Counts the requests, which a suspended pilot then obeys all at once.
    caller = """
import sys
from pilotage.connection.channel import Channel
from pilotage.cli.main import main
call, answers = Channel.call, []
def counted(*arguments):
    answers.append(call(*arguments))
    open(f"asked-{sum(answers)}", "w").close()
    return answers[-1]
Channel.call = counted
sys.argv[1:] = ["exec", "worker", "0", "--", "sh", "-c", "echo ran >>count; sleep 1"]
main()
"""
    pilotage.write("caller.py", caller)
    script = f"""
        touch up; {until_file("go")}; pilotage exec worker 1 -- sh -c 'echo outlasted >>count'
        touch again; {until_file("go-on")}; {sys.executable} caller.py
    """
    pilotage.submit(gang_file(pilotage, {"worker": WORKERS, "boss": leader(script, after=["worker"])}))
    pilotage.wait_for_file("up")
    matcher.kill()
    matcher.wait()
    pilotage.write("go", "")
    pilotage.start_matcher("--pilot-timeout", "5m")
    pilotage.wait_for_file("again")
    pilot.send_signal(signal.SIGSTOP)
    pilotage.write("go-on", "")
    pilotage.wait_for_file("asked-2")
    pilot.send_signal(signal.SIGCONT)
    pilotage("wait")
    assert (pilotage.folder / "count").read_text() == "outlasted\nran\n"


def test_a_role_with_an_image_is_entered_and_can_call_out(pilotage, apptainer):
    inside = "test -e /.singularity.d && echo inside $PILOTAGE_ROLE || echo outside $PILOTAGE_ROLE"
    script = f"""
        echo in | pilotage exec boxed 0 -- sh -c 'cat; {inside}; echo said >&2; exit 5'; echo $?
        pilotage exec bare 0 -- sh -c '{inside}'
        pilotage exec bare 0 -- bash -c 'trap "exit 9" TERM; sleep 600 &>out & touch one; wait' &
        {until_file("one")}; kill $!; wait $!; echo $?
    """
    image = {"image": str(apptainer.sandbox)}
    roles = {
        "boxed": {"run": IDLE, "ready": "test -e /.singularity.d", **image},
        "bare": {"run": IDLE},
        "boss": leader(["sh", "-c", script], after=["boxed"], **image),
    }
    done = pilotage("run", "-j", 2, gang_file(pilotage, roles), env=apptainer.env)
    assert done.stdout == "in\ninside boxed\n5\noutside bare\n9\n"
    assert "said" in done.stderr
    assert members_processes(pilotage) == []
