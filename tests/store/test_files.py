"""The state folder's files: what reading may touch, what is refused, and who may see them."""

import json
import os
import sqlite3
import stat
from contextlib import closing

import pytest

from pilotage.store import logfile
from pilotage.store.db.database import FORMAT


def contents(folder):
    files = (path for path in folder.iterdir() if path.is_file())
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def store_files(folder):
    return {name: content for name, content in contents(folder).items() if name.startswith("store.db")}


def crash_with_jobs(pilotage):
    matcher = pilotage.start_matcher()
    pilotage.submit("--array", "1-3", "--", "true")
    matcher.kill()
    matcher.wait()
    assert (pilotage.state / "store.db-wal").stat().st_size


@pytest.mark.parametrize("crashed", [True, False], ids=["after a crash", "after a stop"])
def test_reading_sees_every_job_and_touches_no_file(pilotage, crashed):
    if crashed:
        crash_with_jobs(pilotage)
    else:
        pilotage.submit("--array", "1-3", "--", "true")
    before = contents(pilotage.state), pilotage.state.stat().st_mtime_ns
    assert pilotage.states() == ["Waiting"] * 3
    assert not pilotage.status()["matcher"]["alive"]
    assert "no matcher is running" in pilotage("why", 2).stdout
    assert (contents(pilotage.state), pilotage.state.stat().st_mtime_ns) == before


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


SPOILERS = {
    "empty": (lambda path: path.write_bytes(b""), "damaged"),
    "text": (lambda path: path.write_bytes(b"not a database\n" * 500), "damaged"),
    "cut short": (lambda path: os.truncate(path, 10_000), "damaged"),
    "another program's": (lambda path: run_sql(path, "PRAGMA application_id = 7"), "not a Pilotage store"),
    "a table missing": (lambda path: run_sql(path, "DROP TABLE pages"), "damaged"),
    "a bad row": (lambda path: run_sql(path, "UPDATE counters SET data = x'c1'"), "damaged"),
    "a row of the wrong type": (lambda path: run_sql(path, "UPDATE counters SET data = 7"), "damaged"),
    "a bad page": (lambda path: run_sql(path, "UPDATE pages SET content = x'00'"), "damaged"),
    "newer": (lambda path: run_sql(path, f"PRAGMA user_version = {FORMAT + 1}"), "upgrade Pilotage"),
}


@pytest.mark.parametrize(("spoil", "complaint"), SPOILERS.values(), ids=SPOILERS)
def test_an_unusable_store_is_refused_by_name_and_left_as_it_was(pilotage, spoil, complaint):
    pilotage.submit("--", "true")
    spoil(store := pilotage.state / "store.db")
    before = store_files(pilotage.state)
    for words in (["status"], ["submit", "--", "true"]):
        said = pilotage(*words, exit_code=3).stderr
        assert complaint in said and str(store) in said
    assert store_files(pilotage.state) == before


@pytest.mark.parametrize("command", [["status"], ["matcher", "start"]], ids=" ".join)
def test_an_emptied_store_keeps_the_log_that_a_crash_left(pilotage, command):
    crash_with_jobs(pilotage)
    (pilotage.state / "store.db").write_bytes(b"")
    before = store_files(pilotage.state)
    assert "damaged" in pilotage(*command, exit_code=3).stderr
    assert store_files(pilotage.state) == before


def test_a_commit_that_a_crash_tore_is_dropped_whole(pilotage):
    matcher, log = pilotage.start_matcher(), pilotage.state / "store.db-wal"
    pilotage.submit("--", "true")
    pilotage.submit("--array", "1-5000", "--", "true")
    matcher.kill()
    matcher.wait()
    os.truncate(log, log.stat().st_size - 100)
    assert pilotage.states() == ["Waiting"]
    assert pilotage.submit("--", "true") == {"batch": 2, "first": 2, "last": 2}


@pytest.mark.parametrize(
    "spoiled",
    [
        {"addresses": ["nowhere"]},
        {"addresses": ["tcp://127.0.0.1:99999"]},
        {"client": {"public": "a", "secret": "b"}},
    ],
    ids=["address", "port", "key"],
)
def test_a_spoiled_access_file_is_replaced(pilotage, spoiled):
    pilotage.submit("--", "true")
    access = pilotage.state / "access.json"
    access.write_text(json.dumps(json.loads(access.read_text()) | spoiled))
    assert pilotage.submit("--", "true")["first"] == 2


def test_every_file_is_private_whatever_the_umask(pilotage):
    pilotage.state.mkdir(0o700)
    (pilotage.state / "access.json").touch()
    (pilotage.state / "access.json").chmod(0o666)
    pilotage.start_matcher(umask=0)
    pilotage.start_pilot("--cpus", 1, umask=0)
    pilotage("submit", "--wait", "--", "echo", "a secret")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in pilotage.state.rglob("*")}
    assert {"access.json", "store.db", "store.db-wal", "matcher.log"} <= modes.keys()
    assert any(name.endswith(".seg") for name in modes)
    assert {name: oct(mode) for name, mode in modes.items() if mode & 0o077} == {}


def test_a_log_is_bounded_and_keeps_the_newest_lines(tmp_path):
    log = logfile.open_log(tmp_path / "a.log")
    for number in range(700):
        log.info("%d %s", number, "x" * 10_000)
        logfile.flush_log(log)
    sizes = [path.stat().st_size for path in tmp_path.iterdir()]
    assert len(sizes) == 2 and max(sizes) <= logfile.MAX_BYTES
    assert " 699 x" in (tmp_path / "a.log").read_text().splitlines()[-1]


def test_a_log_whose_file_has_gone_stale_opens_it_again(tmp_path):
    log = logfile.open_log(tmp_path / "a.log")
    log.info("first")
    logfile.flush_log(log)
    with open("/dev/full", "wb") as broken:
        os.dup2(broken.fileno(), log.handlers[0]._file.stream.fileno())
    log.info("lost")
    log.info("last")
    logfile.flush_log(log)
    assert [line.split()[-1] for line in (tmp_path / "a.log").read_text().splitlines()] == ["first", "last"]


def test_a_log_that_cannot_be_written_stops_nothing_and_resumes(tmp_path, capsys):
    log = logfile.open_log(tmp_path / "later" / "a.log")
    log.info("unheard")
    logfile.flush_log(log)
    (tmp_path / "later").mkdir()
    log.info("heard \udcff")
    logfile.flush_log(log)
    assert (tmp_path / "later" / "a.log").read_text().endswith(" heard \\udcff\n")
    assert capsys.readouterr().err == ""
