"""What `ProcessPoolExecutor` offers beyond `submit`."""

import itertools
import os
import subprocess
import sys
import time
from concurrent.futures.process import BrokenProcessPool
from importlib.util import find_spec
from pathlib import Path

import pytest

from pilotage import Executor

DEBIANS_TESTS = Path(f"/usr/lib/python3.{sys.version_info.minor}/test")
LOADING_ONCE = """
import functools, os, pilotage

model, cache, calls, scale = None, {}, 0, 1

class Settings:
    mode = None

def load(name):
    global model, calls
    model, cache["loaded"], Settings.mode, calls = name * scale, True, "fast", 10
    os.environ["LOADED"] = "yes"

@functools.cache
def token():
    return os.urandom(8)

def use(_):
    global calls
    calls += 1
    return model, cache, Settings.mode, os.environ["LOADED"], calls, scale

with pilotage.Executor(max_workers=1, initializer=load, initargs=("net",)) as pool:
    scale = 2
    print(*pool.map(use, range(2)), sep="\\n")
    print(len({pool.submit(lambda: token()).result() for _ in range(3)}))
    pool.restart()
    print(pool.submit(use, 0).result()[::4], model)
"""


def test_calls_see_the_globals_that_the_initializer_set(programs, pilotage):
    assert programs.run(sys.executable, pilotage.write("script.py", LOADING_ONCE)).splitlines() == [
        "('net', {'loaded': True}, 'fast', 'yes', 11, 2)",
        "('net', {'loaded': True}, 'fast', 'yes', 12, 2)",
        "1",
        "('netnet', 11) None",
    ]


@pytest.mark.parametrize(
    ("initializer", "cause"), [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: os._exit(7), "with code 7")]
)
def test_an_initializer_that_fails_breaks_the_executor(initializer, cause):
    with Executor(1, initializer=initializer) as pool:
        with pytest.raises(BrokenProcessPool, match=rf"(?s)the initializer failed.*{cause}"):
            pool.submit(int).result()
        with pytest.raises(BrokenProcessPool):
            pool.submit(int)


def test_max_workers_and_max_tasks_per_child(tmp_path):
    def alone():
        (tmp_path / "busy").touch(exist_ok=False)
        time.sleep(0.1)
        (tmp_path / "busy").unlink()

    with Executor(cpus=4, max_workers=1, max_tasks_per_child=3) as pool:
        pids = list(pool.map(lambda _: os.getpid(), range(7)))
        assert [len(list(same)) for _, same in itertools.groupby(pids)] == [3, 3, 1]
        views = [pool, pool.with_options(env={"OTHER": "1"})] * 4
        assert [call.result() for call in [view.submit(alone) for view in views]] == [None] * 8


def test_map_with_a_buffer_takes_an_endless_iterator_as_it_is_needed(pool):
    numbers = itertools.count()
    results = pool.map(str, numbers, buffersize=4)
    assert list(itertools.islice(results, 3)) == ["0", "1", "2"]
    assert next(numbers) == 7
    with pytest.raises(ValueError, match="buffersize must be None or > 0"):
        pool.map(str, numbers, buffersize=0)


def test_cpythons_own_tests_pass(tmp_path):
    """The manual says how to run them all, which takes minutes, and why some differ."""
    if (DEBIANS_TESTS / "test_concurrent_futures.py").exists():
        (tmp_path / "test").symlink_to(DEBIANS_TESTS)
    elif not find_spec("test.test_concurrent_futures"):
        pytest.skip("needs CPython's test package: run tests/testbed/install")
    names = ["map_chunksize", "map_exception", "free_reference", "ressources_gced_in_workers"]
    command = [sys.executable, Path(__file__).with_name("cpython_suite.py"), f"test_({'|'.join(names)})$"]
    said = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, text=True)
    assert said.splitlines() == [f"ProcessPoolExecutorTest.test_{name} passed" for name in sorted(names)]
