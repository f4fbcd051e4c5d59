import os
import pty
import re
import select
import termios

from commands import PATIENCE
from pilotage.cli.render.progress import Display, describe
from pilotage.core.model.states import State
from pilotage.progress import Progress
from pilotage.records import labelled

TASKS = "echo first\nuntil test -e go; do sleep 0.05; done; echo second; printf 'no newline'\n"


def read_until(terminal, pattern, seen=b""):
    """What the terminal has got once it matches `pattern`, or once it is closed if that is None."""
    while pattern is None or not re.search(pattern, seen):
        assert select.select([terminal], [], [], PATIENCE)[0], seen
        try:
            seen += os.read(terminal, 65536)
        except OSError:
            assert pattern is None, seen
            break
    return seen


def on_a_terminal(pilotage, env, pattern):
    terminal, device = pty.openpty()
    termios.tcsetwinsize(device, (24, 60))
    env = {"TERM": "xterm", "NO_COLOR": None, "COLUMNS": None, **env}
    run = pilotage.start(
        "run", pilotage.write("tasks", TASKS), "-j", 1, stdout=device, stderr=device, env=env
    )
    os.close(device)
    seen = read_until(terminal, pattern)
    pilotage.write("go", "")
    seen = read_until(terminal, None, seen)
    os.close(terminal)
    assert run.wait(60) == 0
    return seen.decode()


def test_a_terminal_gets_a_bar_that_leaves_the_output_whole(pilotage):
    seen = on_a_terminal(pilotage, {}, rb"1/2, [0-9.]+ jobs/\w+, \w+ left")
    drawn = [line.split("\r\x1b[K") for line in re.sub(r"\x1b\[[0-9;]*m", "", seen).split("\r\n")]
    assert [line[-1] for line in drawn][:3] == ["first", "second", "no newline"]
    assert re.fullmatch(r"2 jobs in \S+: 2 Done\.", drawn[3][-1])
    assert max(len(bar) for line in drawn for bar in line) < 60


def test_no_color_means_no_animation(pilotage):
    assert "\x1b" not in on_a_terminal(pilotage, {"NO_COLOR": "1"}, rb"first")


def test_off_a_terminal_there_is_a_line_each_minute(capfd):
    display = Display(prints_output=False)
    for seconds in range(0, 150, 10):
        counts = labelled({}) | {"Done": 100 + seconds, "Running": 2, "Waiting": 298 - seconds}
        display.progress(Progress(counts, seconds))
    assert capfd.readouterr().err.splitlines() == [
        "160/400, 1.0 jobs/s, 4m left, 2 Running, 238 Waiting",
        "220/400, 1.0 jobs/s, 3m left, 2 Running, 178 Waiting",
    ]


def test_the_time_left_is_that_of_the_jobs_that_are_not_held():
    counts = labelled({State.DONE: 10, State.BLOCKED: 30})
    assert ", 5s left" in describe(Progress(counts, 10, held=25), 10)
    assert "left" not in describe(Progress(counts, 10, held=30), 10)
