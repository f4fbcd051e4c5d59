"""`--on-end` with real processes."""

import json
import os
import re
import shlex
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from msgspec import msgpack

from commands import COMMAND, pilotage  # noqa: F401
from pilotage import Client, InputError
from pilotage.core.model.hooks import BatchEnd, HookRow
from pilotage.core.model.spec import Hook
from pilotage.core.model.states import State
from pilotage.matcher.hooks.orders import HookCall, HookOrder
from pilotage.matcher.hooks.starter import start_runner
from pilotage.store.folder import StateFolder
from pilotage.store.hook_files import HookFiles
from waiting import wait_until

PAGE = Path(__file__).resolve().parents[3] / "docs/reference/on-end.md"
NOTE = 'echo "$PILOTAGE_END $PILOTAGE_TOTAL $PILOTAGE_SUMMARY" >> notes'


def start_hooks(folder, *lines, timeout=60.0, cwd=None):
    """Each line is the hook of a batch that has ended. Returns the report, and each one's files."""
    end, place = BatchEnd(1, {State.DONE: 1}), os.fsencode(cwd or folder)
    rows = [HookRow(n, "t", Hook(line.encode(), place, timeout), end=end) for n, line in enumerate(lines, 1)]
    calls = [HookCall(row, "work", b"", 0o027) for row in rows]
    order = HookOrder(os.fsencode(folder), calls, {b"": {b"PATH": os.environb[b"PATH"]}})
    return start_runner(msgpack.encode(order)), [HookFiles(StateFolder(folder), row) for row in rows]


def result_of(files):
    wait_until(lambda: files.read().is_over, 60)
    return files.read()


def is_gone(pid_file):
    stat = Path(f"/proc/{int(pid_file.read_text())}/stat")
    try:
        return " Z " in stat.read_text()
    except OSError:
        return True


def test_a_start_that_is_repeated_runs_nothing_twice(tmp_path):
    lines = ["echo $PILOTAGE_BATCH $(umask) >> notes"] * 10
    for _ in range(2):
        report, files = start_hooks(tmp_path, *lines)
        assert len(report.started) == 10
    assert {result_of(each).exit_code for each in files} == {0}
    assert sorted((tmp_path / "notes").read_text().splitlines()) == sorted(f"{n} 0027" for n in range(1, 11))


def test_what_a_line_leaves_may_finish_and_is_ended_at_the_time_limit(tmp_path):
    hangs = "setsid sleep 600 & echo $! > pid; wait"
    _, (quick, hung) = start_hooks(tmp_path, "(sleep 0.2; echo sent >&2) & exit 3", hangs, timeout=3.0)
    assert result_of(quick).problem == "exit code 3" and quick.output.read_text() == "sent\n"
    assert "stopped after 3s" in result_of(hung).problem and is_gone(tmp_path / "pid")


def test_a_line_dies_with_the_process_that_watches_it_and_that_shows(tmp_path):
    _, [files] = start_hooks(tmp_path, "sleep 0.2; echo $$ > new; mv new pid; exec sleep 600")
    wait_until((tmp_path / "pid").exists, 60)
    os.kill(files.read().process.pid, signal.SIGKILL)
    assert "vanished" in result_of(files).problem
    wait_until(lambda: is_gone(tmp_path / "pid"), 60)


def test_a_missing_folder_is_named(tmp_path):
    _, [files] = start_hooks(tmp_path, "true", cwd=tmp_path / "gone")
    assert "gone: No such file" in result_of(files).problem
    report, _ = start_hooks(tmp_path / "removed", "true")
    assert not report.started and "removed" in report.trouble and not (tmp_path / "removed").exists()


def test_an_interrupted_run_and_its_resume_each_run_the_line_and_wait_for_it(pilotage):  # noqa: F811
    pilotage.write("tasks.txt", "touch began; test -e go || sleep 600\n")
    words = ("run", "tasks.txt", "--on-end", f"sleep 0.5; {NOTE}; echo no mail; exit 7")
    run = pilotage.start(*words)
    pilotage.wait_for_file("began")
    run.send_signal(signal.SIGINT)
    assert run.wait(60) == 130
    assert (pilotage.folder / "notes").read_text() == "stopped 1 Batch 1: 1 unfinished\n"
    pilotage.write("go", "")
    said = pilotage(*words).stderr
    assert "The --on-end of batch 2 failed: exit code 7" in said and "| no mail" in said
    assert (pilotage.folder / "notes").read_text().splitlines()[1:] == ["done 1 Batch 2: 1 Done"]
    assert "batch 2 failed: exit code 7" in pilotage("batches").stderr
    pilotage("forget", 2)
    assert not list((pilotage.state / "hooks").iterdir())


def test_a_cancel_with_no_matcher_runs_the_line_and_does_not_wait_for_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Client(tmp_path / "state") as client:
        with pytest.raises(InputError, match="--on-end, which is not given"):
            client.submit("true", on_end_timeout=5)
        batch = client.submit_array("1-2", "true", on_end=f"until [ -e go ]; do sleep 0.05; done; {NOTE}")
        assert next(client.batches()).on_end.state == "waiting"
        batch.cancel()
        assert not client.status().matcher.alive
        assert client.wait_for_hooks(batch, timeout=0)[0].state in ("due", "running")
        (tmp_path / "go").touch()
        assert [hook.state for hook in client.wait_for_hooks(batch)] == ["succeeded"]
    assert (tmp_path / "notes").read_text() == "failed 2 Batch 1: 2 Killed\n"


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(204)
        self.end_headers()


def test_the_manuals_mail_and_chat_arrive(pilotage):  # noqa: F811
    """`mail` is a script that keeps what it is given, since the real one would need a mail server."""
    folder = pilotage.folder
    for name, line in (("pilotage", f'exec {shlex.join(COMMAND)} "$@"'), ("mail", '(echo "$@"; cat) > sent')):
        (folder / pilotage.write(name, f"#!/bin/bash\n{line}\n")).chmod(0o755)
    pilotage.write("tasks.txt", "true\nexit 3\n")
    pilotage.start_matcher()
    pilotage.start_pilot()
    with HTTPServer(("127.0.0.1", 0), Webhook) as server:
        server.posts, server.timeout = [], 60
        threading.Thread(target=server.handle_request, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        env = {"PATH": f"{folder}:{os.environ['PATH']}", "USER": "me", "WEBHOOK": address, "no_proxy": "*"}
        script = "\n".join(re.findall(r"```bash\n(.*?)```", PAGE.read_text(), re.DOTALL))
        subprocess.run(["bash", "-ec", script], cwd=folder, env=pilotage.env | env, check=True)
        assert "--on-end" not in pilotage("wait", exit_code=1).stderr.replace("Waiting for the --on-end", "")
    assert server.posts == [{"text": "Batch 2: 1 Done, 1 Failed"}]
    sent = (folder / "sent").read_text()
    assert sent.startswith("-s Batch 1: 1 Done, 1 Failed me\n") and "exit 3" in sent
