"""What a notebook defines, loaded by an interpreter that has never seen it."""

import linecache
import pickle
import subprocess
import sys

import pytest

from pilotage.core.pickling import dumps

CELL = """
import functools

@functools.cache
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)

@functools.lru_cache(maxsize=1)
def scaled(n):
    return n * FACTOR

class Shape:
    @functools.cached_property
    def area(self):
        return 6

def divide(n):
    return 1 / n  # The line to show.
"""
ELSEWHERE = """
import pickle, sys
from pilotage.core.pickling import Raised
try:
    print(pickle.load(sys.stdin.buffer)())
except Exception as error:
    print(Raised.of(error).error().__cause__)
"""


@pytest.fixture
def cell(monkeypatch):
    monkeypatch.setitem(linecache.cache, "/gone/cell.py", (0, None, CELL.splitlines(True), "/gone/cell.py"))
    names = {"__name__": "__main__", "FACTOR": 2}
    exec(compile(CELL, "/gone/cell.py", "exec"), names)
    return names


def elsewhere(function):
    command = [sys.executable, "-P", "-c", ELSEWHERE]
    return subprocess.run(command, input=dumps(function), capture_output=True, check=True).stdout.decode()


def test_cached_functions_and_properties_travel(cell):
    fib, shape = cell["fib"], cell["Shape"]
    assert elsewhere(lambda: (fib(80), shape().area)) == "(23416728348467685, 6)\n"


def test_a_cache_is_kept_until_what_its_function_uses_changes(cell):
    assert pickle.loads(dumps(cell["scaled"]))(5) == 10
    assert pickle.loads(dumps(cell["scaled"])).cache_info() == (0, 1, 1, 1)
    cell["FACTOR"] = 3
    assert pickle.loads(dumps(cell["scaled"]))(5) == 15


def test_a_traceback_has_the_file_and_the_source_of_a_cell(cell):
    divide = cell["divide"]
    shown = elsewhere(lambda: divide(0))
    assert 'File "/gone/cell.py", line 18, in divide\n    return 1 / n  # The line to show.' in shown
