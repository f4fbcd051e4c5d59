"""Python calls as jobs of a `Client`, with a real matcher and pilot."""

import os
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import cloudpickle
import pytest

from commands import PATIENCE
from pilotage import CallError, Client, InputError
from pilotage.calls import files

EVENING = """
import dataclasses, sys, pilotage

@dataclasses.dataclass
class Fit:
    size: int

class Diverged(Exception):
    def __init__(self, step, loss):
        super().__init__(f"step {step}")

def fit(size, letters={"a", "b", "c"}):
    if size < 0:
        raise Diverged(3, 0.5)
    return Fit(size)

client = pilotage.Client("state")
"""


@pytest.fixture
def client(project):
    return project.client


@pytest.fixture(autouse=True)
def by_value():
    """No job could import this module."""
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    yield
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


def stored(client):
    return {path for path in client.folder.calls.rglob("*") if path.is_file()}


def test_calls_outlive_their_program(programs):
    queue = "client.call(fit, size=-1); client.map(fit, [5, 6])"
    collect = """
with client.running(cpus=2):
    client.wait()
try:
    client.result(1)
except Diverged as error:
    print(error, "raise Diverged(3, 0.5)" in str(error.__cause__))
again = client.map(fit, [6, 5], resume=True)
print([job.id for job in again], again.results() == [Fit(6), Fit(5)])
"""
    stranger = "import pilotage; print(pilotage.Client('state').batch(2).results())"
    (programs.folder / "evening.py").write_text(EVENING + queue)
    (programs.folder / "morning.py").write_text("# Every line has moved.\n" + EVENING + collect)
    programs.run(sys.executable, "evening.py")
    (programs.folder / "evening.py").unlink()
    assert programs.run(sys.executable, "morning.py") == "step 3 True\n[3, 2] True\n"
    assert programs.run(sys.executable, "-c", stranger) == "[Fit(size=5), Fit(size=6)]\n"


def test_a_call_has_its_options_its_output_and_its_arguments_as_they_were(client):
    def look(items, *, function):
        print("looking")
        return items, function, os.environ["PILOTAGE_CPUS"], os.getcwd()

    first, items = client.submit("until test -e go; do sleep 0.02; done"), [1]
    job = client.with_options(cpus=2, after=first).call(look, items, function="any name")
    items.append(2)
    with pytest.raises(TimeoutError):
        job.result(timeout=0)
    Path("go").touch()
    assert job.result(PATIENCE) == client.result(job.id) == ([1], "any name", "2", os.getcwd())
    assert (job.record().name, job.logs()) == ("look", "looking\n")
    assert {path.stat().st_mode & 0o777 for path in stored(client)} == {0o600}
    with pytest.raises(InputError, match="ran a command"):
        first.result()


def test_only_the_last_attempt_counts(client):
    def flaky():
        attempt = os.environ["PILOTAGE_ATTEMPT"]
        if attempt == "1":
            raise KeyError("first")
        return attempt if attempt == "2" else os._exit(1)

    job = client.with_options(retries=1).call(flaky)
    assert job.result(PATIENCE) == "2"
    assert job.modify(retries=0) is False and job.retry(done=True)
    with pytest.raises(CallError, match="is Failed"):
        job.result(PATIENCE)


def test_a_call_with_no_result_is_not_done(client):
    jobs = {
        "exited with 0 before the call returned": (client.call(os._exit, 0), CallError),
        "exited with 0": (client.with_options(bind="/usr:/data").call(os._exit, 0), CallError),
        "SIGKILL": (client.call(lambda: os.kill(os.getpid(), 9)), CallError),
        "time limit": (client.with_options(time=0.5).call(time.sleep, 600), CallError),
        "pickle": (client.call(lambda: [bytes(10**6), threading.Lock()]), TypeError),
        "0": (client.call(sys.exit, 0), SystemExit),
    }
    for words, (job, kind) in jobs.items():
        with pytest.raises(kind, match=words):
            job.result(PATIENCE)
        assert job.record().state == "Failed"


def test_a_resume_keeps_what_is_unchanged_and_gives_the_items_order(client):
    def scaled(factor):
        return lambda x, y: factor * x + y

    first = client.map(scaled(10), [1, 2, 2], [0, 0, 0])
    assert first.results(PATIENCE) == [10, 20, 20]
    second = client.map(scaled(10), [3, 2, 1], [0, 0, 0], resume=True)
    assert second.results(PATIENCE) == client.batch(second.number).results() == [30, 20, 10]
    assert [job.id for job in second] == [first[2].id + 1, first[1].id, first[0].id]
    assert [record.params["item"] for record in second.records()] == ["3", "2", "1"]
    assert client.batch(first.number).results() == [10, 20, 20]
    assert client.map(scaled(100), [1], [0], resume=True).results(PATIENCE) == [100]

    files.result_path(client.folder.calls, first[0].id, 1).unlink()
    with pytest.raises(CallError, match="its result is not at"):
        first[0].result()
    assert client.map(scaled(10), [1], [0], resume=True).results(PATIENCE) == [10]


def test_a_resume_sees_an_edit_of_a_module_or_of_a_file_that_an_item_names(client, project, monkeypatch):
    def count(name):
        import counting

        return counting.count(name)

    def run():
        batch = client.map(count, ["a.txt", Path("b")], resume=True)
        return batch.results(PATIENCE), [job.id for job in batch], "\n".join(batch.notes)

    project.write(
        "my lib/counting.py", "from weights import W\ncount = lambda name: W * len(open(name).read())"
    )
    for name, text in {"my lib/weights.py": "W = 1", "a.txt": "a", "b": "bb"}.items():
        project.write(name, text)
    monkeypatch.syspath_prepend("my lib")
    values, ids, _ = run()
    assert (values, ids) == run()[:2] and values == [1, 2]
    project.write("a.txt", "aaa")
    values, later, notes = run()
    assert (values, later[1]) == ([3, 2], ids[1]) and "a.txt" in notes
    project.write("my lib/weights.py", "W = 10")
    values, _, notes = run()
    assert values == [30, 20] and "weights.py" in notes


def test_a_resume_sees_an_edit_of_a_file_that_is_named_inside_an_item(client, project):
    def copy(item):
        source, target = item["files"]
        return Path(target).write_text(Path(source).read_text())

    def run():
        batch = client.map(copy, items, resume=True)
        return batch.results(PATIENCE), [job.id for job in batch]

    items = [{"seed": 1, "files": (Path(f"n={n}/in"), f"n={n}/out.txt")} for n in (1, 2)]
    for n in (1, 2):
        project.write(f"n={n}/in", "a")
    values, ids = run()
    assert (values, ids) == run() and values == [1, 1]
    project.write("n=1/in", "aaa")
    values, later = run()
    assert (values, later[1]) == ([3, 1], ids[1])


def test_a_call_runs_in_an_image_that_has_only_python(apptainer, tmp_path, monkeypatch):
    def look(item):
        from importlib.util import find_spec

        return item, bool(find_spec("pytest")), Path("/bin/busybox").exists()

    monkeypatch.setenv("PATH", apptainer.env["PATH"])
    monkeypatch.chdir(tmp_path)
    Path("bin").mkdir()
    Path("bin/python3").write_text(f'#!/bin/sh\nexec {Path(sys.executable).resolve()} -S "$@"\n')
    Path("bin/python3").chmod(0o755)
    python = {"bind": ["/lib", "/lib64", "/usr/lib", sys.base_prefix], "env": {"PATH": tmp_path / "bin"}}
    with Client("state") as client, client.running(cpus=1):
        inside = client.with_options(image=apptainer.image, **python)
        assert inside.map(look, [1]).results(PATIENCE) == [(1, False, True)]
        assert inside.map(look, [1], resume=True)[0].id == 1
        with pytest.raises(CallError, match="is Failed: its interpreter exited with 0"):
            inside.call(os._exit, 0).result(PATIENCE)


def test_forget_deletes_what_no_job_needs(client):
    before, negative = stored(client), partial(int.__mul__, -1)
    first = client.map(negative, [1, 2])
    first.wait(PATIENCE)
    second = client.map(negative, [2], resume=True)
    assert client.forget(first) == 1
    assert len(stored(client) - before) == 2 and second.results() == [-2]
    assert second[0].retry(done=True) and second.results(PATIENCE) == [-2]

    abandoned, under_way = (client.folder.calls / name for name in ("old.pickles", "new.pickles"))
    for path in (abandoned, under_way):
        path.touch()
        path.with_suffix(files.UNQUEUED).touch()
    os.utime(abandoned, (0, 0))
    client.forget(second)
    assert stored(client) - before == {under_way, under_way.with_suffix(files.UNQUEUED)}


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda client: client.call("echo"), "is not a function"),
        (lambda client: client.map(abs, [1, threading.Lock()]), "item at position 1 cannot be pickled"),
        (lambda client: client.map(abs, [1], resume="yes"), "^resume: "),
        (lambda client: client.with_options(after=10**6).call(abs, 1), "does not exist"),
        (lambda client: client.with_options(ranks=2).call(abs, 1), "one process"),
        (lambda client: client.result([]), "takes one job"),
        (lambda client: client.batch(10**6), "there is no batch"),
    ],
)
def test_a_mistake_leaves_no_job_and_no_file(client, mistake, complaint):
    before = client.select(), stored(client)
    with pytest.raises(InputError, match=complaint):
        mistake(client)
    assert (client.select(), stored(client)) == before


def test_an_empty_map_has_no_results(tmp_path):
    with Client(tmp_path / "state") as client:
        assert (client.map(abs, [], resume=True).results(), stored(client)) == ([], set())


def test_the_matcher_loads_nothing_of_calls():
    code = "import sys, pilotage.matcher.main; print({'cloudpickle', 'pilotage.calls'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-P", "-c", code]) == b"set()\n"
