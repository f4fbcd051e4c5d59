"""`pilotage.Executor` as a `concurrent.futures.Executor`.

Functions are local to their tests, since a pilot cannot import this module.
"""

import asyncio
import ctypes
import os
import sys
import threading
import time
import traceback
from concurrent import futures

import pytest

from commands import PATIENCE
from pilotage import CallError, Client, Executor, InputError, PilotageError
from pilotage.core.errors import StoreError
from pilotage.executor.program.runner_jobs import RunnerJobs
from waiting import wait_until


def test_lambdas_closures_and_local_classes(pool):
    class Point:
        def __init__(self, x):
            self.x = x

    offset = 10
    assert list(pool.map(lambda a, b: a * b + offset, range(2000), range(2000))) == [
        n * n + 10 for n in range(2000)
    ]
    point = pool.submit(Point, x=3).result()
    assert (type(point), point.x) == (Point, 3)
    assert pool.submit(dict, fn=1, self=2).result() == {"fn": 1, "self": 2}


def test_interpreters_stay_warm(pool):
    assert len({pool.submit(os.getpid).result() for _ in range(30)} - {os.getpid()}) in (1, 2)


def test_wait_as_completed_and_asyncio(pool, gate, tmp_path):
    slow, quick = pool.submit(gate, "slow"), pool.submit(abs, -1)
    assert futures.wait([slow, quick], return_when=futures.FIRST_COMPLETED).done == {quick}
    (tmp_path / "open").touch()
    assert [future.result() for future in futures.as_completed([slow])] == ["slow"]

    async def main():
        return await asyncio.get_running_loop().run_in_executor(pool, pow, 2, 5)

    assert asyncio.run(main()) == 32


def test_a_cancelled_call_never_runs(pool, gate, tmp_path):
    running = [pool.submit(gate, name) for name in "ab"]
    wait_until(lambda: (tmp_path / "a").exists() and (tmp_path / "b").exists(), PATIENCE)
    queued = pool.submit(gate, "c")
    assert (queued.cancel(), running[0].cancel()) == (True, False)
    (tmp_path / "open").touch()
    assert not futures.wait([*running, queued, pool.submit(gate, "d")], PATIENCE).not_done
    assert not (tmp_path / "c").exists()


def test_calls_bundled_behind_a_slow_one_run_elsewhere(pool, gate, tmp_path):
    calls = [pool.submit(lambda n: gate("slow") if n == 500 else n, n) for n in range(1000)]
    slow = calls.pop(500)
    assert not futures.wait(calls, PATIENCE).not_done
    (tmp_path / "open").touch()
    assert slow.result() == "slow"


def test_an_exception_comes_with_its_remote_traceback(pool):
    def deep_inside():
        raise KeyError("é\udcff")

    error = pool.submit(deep_inside).exception()
    assert (type(error), error.args) == (KeyError, ("é\udcff",))
    assert "in deep_inside" in "".join(traceback.format_exception(error))
    assert pool.submit(sys.exit, 3).exception().code == 3


def test_what_cannot_travel_fails_its_own_future(pool):
    class TwoPartError(Exception):
        def __init__(self, one, other):
            super().__init__(one + other)
            self.other = other

    class StubbornError(Exception):
        def __reduce__(self):
            return int, ("x",)

    def throw(make):
        raise make()

    assert "pickle" in str(pool.submit(id, threading.Lock()).exception())
    assert "pickle" in str(pool.submit(lambda: threading.Lock()).exception())
    with pytest.raises(CallError, match=r"raised ValueError.*has no pickle"):
        pool.submit(throw, lambda: ValueError(threading.Lock())).result()
    with pytest.raises(CallError, match="StubbornError: a, which cannot be unpickled"):
        pool.submit(throw, lambda: StubbornError("a")).result()
    error = pool.submit(throw, lambda: TwoPartError("a", "b")).exception()
    assert (type(error), str(error), error.other) == (TwoPartError, "ab", "b")


@pytest.mark.parametrize(
    ("crash", "complaint"),
    [
        (lambda: os._exit(9), "exited with code 9"),
        (lambda: ctypes.string_at(0), "signal 11"),
        (lambda: os.killpg(0, 9), "signal 9"),
    ],
)
def test_a_crash_fails_one_future_and_repeats_no_call(pool, tmp_path, crash, complaint):
    def call(number):
        with open(tmp_path / "calls", "a") as log:
            print(number, file=log)
        return crash() if number == 200 else number

    calls = [pool.submit(call, number) for number in range(400)]
    with pytest.raises(CallError, match=complaint):
        calls.pop(200).result()
    assert [future.result() for future in calls] == [*range(200), *range(201, 400)]
    assert sorted(map(int, (tmp_path / "calls").read_text().split())) == list(range(400))


def test_a_call_may_fork_and_print(pool, capsys):
    def call():
        print("said", end="")
        print("moaned", file=sys.stderr)
        sys.stdout.flush()
        if child := os.fork():
            os.waitpid(child, 0)
        return bool(child)

    assert pool.submit(call).result() is True
    assert capsys.readouterr() == ("said", "moaned\n")


def test_large_values_pass_the_store_by(pool):
    large = os.urandom(2**20) * 70  # Over the limit of one message to the matcher.
    assert (pool.submit(lambda data: data, large).result() == large) is True
    assert sum(path.stat().st_size for path in pool.dir.glob("store.db*")) < len(large) // 4


def test_calls_get_what_they_ask_for_and_idle_runners_make_room(pool):
    def seen():
        return [os.environ.get(name) for name in ("PILOTAGE_CPUS", "CUDA_VISIBLE_DEVICES", "MODE")]

    assert pool.submit(seen).result()[0] == "1"
    wide = pool.with_options(cpus=2, gpus=2).with_options(env={"MODE": "wide"})
    assert wide.submit(seen).result() == ["2", "0,1", "wide"]
    assert pool.submit(seen).result()[::2] == ["1", None]


def test_an_endless_stream_of_narrow_calls_does_not_starve_a_wide_one(pool):
    pool.submit(int).result()
    stream = [pool.submit(time.sleep, 0.02) for _ in range(8)]
    wide, deadline = pool.with_options(cpus=2).submit(abs, -1), time.monotonic() + PATIENCE
    while not wide.done() and time.monotonic() < deadline:
        if futures.wait(stream[:1], 0.1).done:
            stream = [*stream[1:], pool.submit(time.sleep, 0.02)]
    assert wide.result(0) == 1
    assert not futures.wait(stream, PATIENCE).not_done


def test_a_call_over_its_memory_fails_alone(pool):
    def hog():
        held = b"x" * 300 * 2**20
        time.sleep(PATIENCE)
        return len(held)

    small = pool.with_options(mem="150M")
    with pytest.raises(CallError, match="memory"):
        small.submit(hog).result()
    assert small.submit(abs, -2).result() == 2


def test_a_call_that_no_pilot_fits_is_told_so(pool):
    with pytest.raises(CallError, match="needs 3 CPUs"):
        pool.with_options(cpus=3).submit(int).result()


def test_another_python_on_the_pilot_is_a_clear_error(pool, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import msgspec, sys, zmq; sys.version_info = (3, 99, 0)")
    other = pool.with_options(env={"PYTHONPATH": tmp_path})
    for future in [other.submit(int) for _ in range(3)]:
        with pytest.raises(CallError, match=r"is cpython 3\.99 on .* the same version of Python"):
            future.result()


def test_modules_on_the_callers_path_are_found(pool, tmp_path, monkeypatch):
    (tmp_path / "late_module.py").write_text("def answer():\n    return 42\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert pool.submit(__import__("late_module").answer).result() == 42


def test_shutdown_cancels_what_waits_and_lets_the_rest_finish(gate, tmp_path):
    pool = Executor(cpus=1)
    running, *queued = [pool.submit(gate, name) for name in "abc"]
    wait_until((tmp_path / "a").exists, PATIENCE)
    pool.shutdown(wait=False, cancel_futures=True)
    assert not futures.wait(queued, PATIENCE).not_done
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(int)
    (tmp_path / "open").touch()
    pool.shutdown()
    assert (running.result(0), [future.cancelled() for future in queued]) == ("a", [True, True])
    assert not pool.dir.exists()


def test_mistakes_are_named(pool, tmp_path):
    with pytest.raises(InputError, match="did you mean 'gpus'"):
        pool.with_options(gpu=1)
    with pytest.raises(InputError, match="max_workers must be greater than 0"):
        Executor(max_workers=0)
    with pytest.raises(InputError, match="chunksize must be greater than 0"):
        pool.map(abs, [1], chunksize=-1)
    with pytest.raises(InputError, match="one limit, not a range"):
        pool.with_options(time="1m..1h")
    with pytest.raises(InputError, match="a future that this executor's submit returned"):
        pool.kill(futures.Future())
    with pytest.raises(InputError, match="with dir= it has none"):
        Executor(dir=tmp_path, mem="1G")
    with pytest.raises(PilotageError, match="no matcher is running"):
        Executor(dir=tmp_path)


@pytest.mark.parametrize("fault", ["kill", "terminate"])
def test_the_calls_of_a_pilot_that_goes_run_again(pilotage, gate, tmp_path, fault):
    pilotage.start_matcher("--pilot-timeout", "5s")
    first = pilotage.start_pilot("--name", "first", "--cpus", 1)
    with Executor(dir=pilotage.state, max_reschedules=20) as pool:
        call = pool.submit(lambda: gate("began") and os.environ["PILOTAGE_PILOT"])
        wait_until((tmp_path / "began").exists, PATIENCE)
        getattr(first, fault)()
        first.wait()
        (tmp_path / "began").unlink()
        pilotage.start_pilot("--name", "second", "--cpus", 1)
        wait_until((tmp_path / "began").exists, PATIENCE)
        (tmp_path / "open").touch()
        assert call.result() == "second"
    assert not {"Waiting", "Matched", "Running"} & set(pilotage.states())


def test_a_shared_matcher_may_restart_and_gets_its_room_back(pilotage, gate, tmp_path):
    matcher = pilotage.start_matcher()
    pilot = pilotage.start_pilot("--name", "only", "--cpus", 1)
    with Executor(dir=pilotage.state, idle_timeout=0.1) as pool, Client(pilotage.state) as client:
        call = pool.submit(gate, "began")
        wait_until((tmp_path / "began").exists, PATIENCE)
        matcher.kill()
        matcher.wait()
        (tmp_path / "open").touch()
        assert call.result(PATIENCE) == "began"
        pilotage.start_matcher()
        assert client.submit("true").wait(PATIENCE).state == "Done"

        backlog = [pool.submit(time.sleep, 0.05) for _ in range(10_000)]
        backlog[0].result()
        client.drain("only")
        assert pilot.wait(PATIENCE) == 0
        assert sum(future.cancel() for future in backlog) > 0


def test_calls_fail_with_the_reason_when_the_pilots_are_gone(gate, tmp_path):
    with Executor(cpus=1) as pool, Client(pool.dir) as client:
        pool.submit(int).result()
        never = pool.with_options(cpus=1, env={"OTHER": "1"})
        running = pool.submit(gate, "began")
        wait_until((tmp_path / "began").exists, PATIENCE)
        waiting = never.submit(int)
        client.drain(next(client.pilots()).name)
        (tmp_path / "open").touch()
        assert running.result() == "began"
        with pytest.raises(futures.BrokenExecutor, match="no pilot is left"):
            waiting.result()
        with pytest.raises(futures.BrokenExecutor):
            pool.submit(int)


def test_calls_fail_with_the_runs_reason_although_its_folder_goes_during_a_read(monkeypatch):
    is_drained = threading.Event()

    def read_until_the_folder_is_gone(_):
        assert is_drained.wait(PATIENCE)
        wait_until(lambda: not pool.dir.exists(), PATIENCE)
        raise StoreError("cannot use the store")

    monkeypatch.setattr(RunnerJobs, "round", read_until_the_folder_is_gone)
    with Executor(cpus=1) as pool, Client(pool.dir) as client:
        # The process that removes the folder exits only afterwards.
        monkeypatch.setattr(pool._engine._run._process, "poll", lambda: None)
        waiting = pool.submit(int)
        wait_until(lambda: list(client.pilots()), PATIENCE)
        client.drain(next(client.pilots()).name)
        is_drained.set()
        with pytest.raises(futures.BrokenExecutor, match="no pilot is left"):
            waiting.result()
