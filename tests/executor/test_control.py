"""Limits, retries, kills and logs, and what calls take from the program."""

import importlib
import logging
import os
import sys
import time
from concurrent import futures
from pathlib import Path

import pytest

from commands import PATIENCE
from pilotage import CallError, Client, Executor
from waiting import wait_until


def test_a_time_limit_ends_one_call_of_a_bundle(pool):
    timed = pool.with_options(time=1)
    calls = [timed.submit(time.sleep, 600 * (number == 150)) for number in range(300)]
    with pytest.raises(CallError, match="exceeded its time limit of 1"):
        calls.pop(150).result()
    assert [call.result() for call in calls] == [None] * 299


def test_retries_cover_exceptions_and_crashes(pool, tmp_path):
    def flaky(name):
        with open(tmp_path / name, "a") as tries:
            tries.write("x")
        count = len((tmp_path / name).read_text())
        return os._exit(1) if count == 1 else 1 / (count - 2)

    assert pool.with_options(retries=2).submit(flaky, "enough").result() == 1
    assert type(pool.with_options(retries=1).submit(flaky, "few").exception()) is ZeroDivisionError
    assert [(tmp_path / name).read_text() for name in ("enough", "few")] == ["xxx", "xx"]


def test_kill_ends_a_running_call_for_good_and_no_other(pool, gate, tmp_path):
    def stuck():
        (tmp_path / "pid.new").write_text(str(os.getpid()))
        (tmp_path / "pid.new").rename(tmp_path / "pid")
        sum(range(10**15))  # Never lets go of the GIL.

    victim, other = pool.with_options(retries=3).submit(stuck), pool.submit(gate, "other")
    wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "other").exists(), PATIENCE)
    waiting = pool.submit(int)
    assert (pool.kill(waiting), waiting.cancelled(), pool.kill(victim)) == (True, True, True)
    with pytest.raises(CallError, match="the call was killed"):
        victim.result(PATIENCE)
    assert not Path("/proc", (tmp_path / "pid").read_text()).exists()
    (tmp_path / "open").touch()
    assert (other.result(), pool.kill(other)) == ("other", False)


def test_kills_among_quick_calls_repeat_and_lose_no_other(pool, tmp_path):
    def call(number):
        with open(tmp_path / "calls", "a") as log:
            print(number, file=log)
        return number

    calls = [pool.submit(call, number) for number in range(2000)]
    for number in range(100, 2000, 200):
        calls[number - 1].result()
        pool.kill(calls[number])
    spared = [number for number in range(2000) if number % 200 != 100]
    assert not futures.wait(calls, PATIENCE).not_done
    assert [calls[number].result() for number in spared] == spared
    assert sorted(n for n in map(int, (tmp_path / "calls").read_text().split()) if n % 200 != 100) == spared


def test_what_calls_log_reaches_the_programs_loggers_at_their_levels(pool, caplog, monkeypatch):
    def call():
        log = logging.getLogger("study.fit")
        log.debug("too fine")
        log.info("step %d of %s", 3, Path("é\udcff"), extra={"loss": 0.5})
        try:
            {}["key"]
        except KeyError:
            log.exception("failed")

    # The records stay out of pytest's report, since xdist cannot send one that holds a lone surrogate.
    monkeypatch.setattr(logging.getLogger("study"), "propagate", False)
    monkeypatch.setattr(logging.getLogger("study"), "handlers", [caplog.handler])
    pool.submit(call).result()
    with caplog.at_level(logging.INFO, "study"):
        pool.submit(call).result()
    assert caplog.messages == ["failed", "step 3 of é\udcff", "failed"]
    assert (caplog.records[1].name, caplog.records[1].loss) == ("study.fit", 0.5)
    assert "KeyError: 'key'" in caplog.text


def test_a_call_may_set_up_logging_of_its_own(pool, tmp_path):
    def call():
        logging.basicConfig(filename=tmp_path / "log", level=logging.INFO)
        logging.info("kept")

    pool.submit(call).result()
    pool.restart()
    assert (tmp_path / "log").read_text() == "INFO:root:kept\n"


@pytest.mark.parametrize("options", [{}, {"setup": "export SET_UP=$MODE"}], ids=["warm", "setup"])
def test_calls_have_the_folder_and_variables_of_their_submit(pool, tmp_path, monkeypatch, options):
    def seen():
        found = Path("input").read_text(), os.environ.get("MODE"), os.environ.get("SET_UP")
        os.chdir("/")
        return found

    view, calls = pool.with_options(**options), []
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "input").write_text(name)
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setenv("MODE", name)
        calls += [view.submit(seen), view.submit(seen)]
    assert [call.result() for call in calls] == [(name, name, name if options else None) for name in "aabb"]
    if not options:
        monkeypatch.delenv("MODE")
        monkeypatch.delenv("PATH")
        assert pool.submit(lambda: {"MODE", "PATH"} & set(os.environ)).result() == set()


def test_options_win_over_the_programs_folder_and_variables(pool, tmp_path, monkeypatch):
    (tmp_path / "inner").mkdir()
    monkeypatch.chdir(tmp_path)
    view = pool.with_options(cwd="inner", env={"MODE": "given"})
    monkeypatch.chdir("/")
    monkeypatch.setenv("MODE", "later")
    assert view.submit(lambda: (Path.cwd(), os.environ["MODE"])).result() == (tmp_path / "inner", "given")


def test_an_edited_module_is_never_silently_old(pool, tmp_path, monkeypatch, caplog):
    def edit(answer):
        (tmp_path / "edited.py").write_text(f"def answer():\n    return {answer}\n")

    edit(1)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("edited")
    assert pool.submit(module.answer).result() == 1
    edit(22)
    pool.submit(module.answer).result()
    assert "edited.py has changed, but calls may run its old code" in caplog.text
    pool.restart()
    assert pool.submit(module.answer).result() == 22
    edit(333)
    assert pool.submit(importlib.reload(module).answer).result() == 333
    edit(4444)
    monkeypatch.setattr(sys, "ps1", ">>> ", raising=False)
    assert pool.submit(module.answer).result() == 4444


def test_the_pilots_are_listed_only_when_they_change(pool, monkeypatch):
    assert pool._max_workers == 2
    pool.submit(int).result()
    listings, pilots = [], Client.pilots
    monkeypatch.setattr(Client, "pilots", lambda client: listings.append(1) or pilots(client))
    list(pool.map(time.sleep, [0.5] * 4))
    assert listings == []


def test_calls_run_in_an_image_that_has_only_python(apptainer, tmp_path, monkeypatch):
    def look(data):
        from importlib.util import find_spec

        return Path("input").read_text(), len(data), bool(find_spec("pytest")), Path("/bin/busybox").exists()

    monkeypatch.setenv("PATH", apptainer.env["PATH"])
    monkeypatch.chdir(tmp_path)
    Path("input").write_text("here")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").write_text(f'#!/bin/sh\nexec {Path(sys.executable).resolve()} -S "$@"\n')
    (tmp_path / "bin/python3").chmod(0o755)
    python = {"bind": ["/lib", "/lib64", "/usr/lib", sys.base_prefix], "env": {"PATH": tmp_path / "bin"}}
    with Executor(cpus=1) as pool:
        inside = pool.with_options(image=apptainer.image, **python)
        assert inside.submit(look, bytes(2**21)).result() == ("here", 2**21, False, True)
        with pytest.raises(CallError, match="python3"):
            pool.with_options(image=apptainer.image).submit(int).result()
