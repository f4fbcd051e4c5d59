"""Large values, handles, and futures as arguments."""

import gc
import operator
import os
import pickle
from concurrent import futures
from pathlib import Path

import numpy as np
import pytest

from commands import PATIENCE
from pilotage import CallError, Executor
from pilotage.executor.program.blobs import blob_of
from pilotage.executor.program.packing import for_sending, pack
from waiting import wait_until

MIB = 2**20


def blobs_of(*arguments):
    for_sending(pack(arguments, arguments), blobs := {})
    return blobs


@pytest.mark.parametrize("large", [np.arange(MIB), bytes(2 * MIB), list(range(400_000))], ids=type)
def test_equal_large_arguments_share_one_copy_whatever_comes_with_them(large):
    first = blobs_of(1, large)
    assert len(first) == 1
    assert blobs_of(["other", "words"], pickle.loads(pickle.dumps(large)), 2.0) == first


@pytest.mark.parametrize("size", [MIB, 33 * MIB], ids=["in memory", "on disk"])
def test_values_that_differ_in_one_byte_are_not_shared(size):
    data = bytearray(size)
    before = blob_of(memoryview(data))
    data[-1] = 1
    after = blob_of(memoryview(data))
    assert (before.read(size - 1, 9), after.read(size - 1, 9)) == (b"\0", b"\1")
    assert blob_of(memoryview(data)) is after


def test_a_call_sees_its_arguments_as_they_were_and_may_change_them(pool):
    def spoil(array):
        total, array[:] = int(array.sum()), -1
        return total

    array = np.ones(2 * MIB, dtype=np.int64)
    handle, calls = pool.put(array), []
    for number in range(4):
        array[12345] = number + 1
        calls += [pool.submit(spoil, array), pool.submit(spoil, array=handle)]
    assert [call.result() - 2 * MIB for call in calls] == [0, 0, 1, 0, 2, 0, 3, 0]


def test_arguments_keep_their_layout_and_what_they_have_in_common(pool):
    rows = [[number] for number in range(200_000)]
    assert pool.submit(
        lambda row, rows, again: row is rows[7] and rows is again, rows[7], rows, rows
    ).result()
    square = np.arange(MIB).reshape(1024, 1024)
    frozen = square.copy()
    frozen.flags.writeable = False
    for array in (square.T, square[::2], frozen, square[:9, :9].copy(order="F"), np.arange(50_000)):
        assert np.array_equal(pool.submit(lambda array: array, array).result(), array)


def test_a_handle_may_be_anywhere_in_a_call(pool):
    small, text = pool.put([1, 2]), pool.put("x" * 10_000)
    nested = pool.put({"inner": small})
    assert pool.submit(lambda given: (given, len(text)), [nested]).result() == ([{"inner": [1, 2]}], 10_000)
    with pytest.raises(TypeError, match="only to the calls of an Executor"):
        pickle.dumps(small)


def test_a_node_has_one_copy_which_goes_with_its_handle(pool, gate, tmp_path):
    def file_of(name, array):
        gate(name)
        (file,) = [
            file for file in Path(os.environ["TMPDIR"]).glob("*/*") if file.stat().st_size == array.size
        ]
        return file, file.stat().st_ino, int(array.sum())

    handle = pool.put(np.ones(9 * MIB + 1, dtype=np.uint8))
    calls = [pool.submit(file_of, name, handle) for name in "ab"]
    wait_until(lambda: (tmp_path / "a").exists() and (tmp_path / "b").exists(), PATIENCE)
    (tmp_path / "open").touch()
    (one, *one_facts), (other, *other_facts) = [call.result() for call in calls]
    assert (one != other, one_facts, one_facts[1]) == (True, other_facts, 9 * MIB + 1)
    del handle
    gc.collect()
    wait_until(lambda: not one.exists() and not other.exists(), PATIENCE)


def test_a_value_that_the_scratch_folder_cannot_take_fails_its_call(pool):
    cramped = pool.with_options(setup="ulimit -f 1024")
    with pytest.raises(CallError, match=r"cannot be kept in the scratch folder.*too large"):
        cramped.submit(len, bytes(3 * MIB)).result()
    assert cramped.submit(len, "fits").result() == 4


def test_futures_stand_for_their_results(pool):
    level = [pool.submit(np.full, MIB // 4, number) for number in range(8)]
    while len(level) > 1:
        level = [pool.submit(operator.add, *level[start : start + 2]) for start in range(0, len(level), 2)]
    foreign = futures.Future()
    total = pool.submit(lambda parts, extra: int(parts["sum"][-1]) + extra, {"sum": level[0]}, extra=foreign)
    assert level[0].result()[0] == 28
    assert list(pool.map(lambda index: int(level[0][index]), range(3))) == [28] * 3
    foreign.set_result(100)
    assert total.result() == 128


def test_a_failure_or_a_cancel_goes_down_a_long_chain(pool):
    for end in (lambda first: first.set_exception(KeyError("first")), futures.Future.cancel):
        last = first = futures.Future()
        for _ in range(1500):
            last = pool.submit(abs, last)
        end(first)
        assert not futures.wait([last], PATIENCE).not_done
        assert last.cancelled() if first.cancelled() else last.exception() is first.exception()


def test_shutdown_waits_for_a_graph_but_not_for_a_cancelled_call():
    with Executor(cpus=1) as pool:
        never = pool.submit(abs, futures.Future())
        last = pool.submit(str, pool.submit(abs, -1))
        assert never.cancel()
    assert last.result(0) == "1"


def test_a_class_that_comes_back_does_not_bring_back_old_values(pool):
    rate = 1

    class Model:
        size = 1

        def look(self):
            return rate, self.size

    handle, made = pool.put(Model()), pool.submit(Model)
    assert type(made.result()) is Model
    rate = Model.size = 2
    assert pool.submit(lambda model: model, handle).result().look() == (2, 2)
    assert pool.submit(lambda old: Model().look(), handle).result() == (2, 2)
