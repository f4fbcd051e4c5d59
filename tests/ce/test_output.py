"""What payloads print."""

import os
import re
import sys

import pytest

from pilotage.core.model.states import Outcome
from pool_rig import read_proc

FULL = "cannot write the output: no space left on device"


def test_output_is_kept_byte_for_byte(rig):
    result = rig.run(r"printf 'a\0\377'; printf b >&2; printf c >/dev/stderr")
    assert (rig.output(), rig.output(stream="stderr"), result.output) == (b"a\0\xff", b"bc", 5)
    assert rig.run(["true"]).output is None


def test_a_gigabyte_does_not_grow_the_worker(rig):
    (rig.outputs / "discard").touch()
    assert rig.run("echo $PPID > worker; head -c 1G /dev/zero").output == 2**30
    peak = re.search(rb"VmHWM:\s*(\d+)", read_proc(rig.until_file("worker"), "status"))[1]
    assert int(peak) < 64 * 1024


def test_output_goes_to_the_files_that_the_job_names(rig):
    line = "echo 1; echo 2 >&2; echo 3 >/dev/stderr; echo 4"
    for _ in ("made", "replaced"):
        assert rig.run(line, stdout=b"a/b/log", stderr=b"./a/b/log").output is None
        assert (rig.folder / "a/b/log").read_text() == "1\n2\n3\n4\n"
    rig.run(line, stdout=b"/dev/null")
    assert (rig.output(), rig.output(stream="stderr")) == (b"", b"2\n3\n")


def test_a_job_that_made_its_pipe_non_blocking_does_not_affect_the_next(make_rig):
    rig = make_rig(1)
    rig.run([sys.executable, "-c", "import os; os.set_blocking(1, False)"])
    rig.run([sys.executable, "-c", "import os; print(os.get_blocking(1))"])
    assert rig.output() == b"True\n"


@pytest.mark.parametrize("marker", ["full", "full-at-close"])
def test_a_full_disk_holds_the_job_up_and_loses_nothing(rig, marker):
    (rig.outputs / marker).touch()
    key = rig.submit(["seq", "100000"])
    assert rig.until(lambda: rig.pool.trouble) == FULL
    assert not rig.pool.wait(0.3)
    (rig.outputs / marker).unlink()
    assert rig.result(key).outcome == Outcome.SUCCEEDED
    assert rig.output() == b"".join(b"%d\n" % n for n in range(1, 100_001))
    assert rig.pool.trouble is None


def test_a_job_whose_output_had_to_be_dropped_does_not_succeed(make_rig):
    rig = make_rig(grace=0.05)
    key = rig.submit("echo $$ > pid; echo lost", stdout=b"/dev/full")
    pid = rig.until_file("pid")
    rig.until(lambda: rig.pool.trouble and not read_proc(pid, "stat"))
    rig.pool.shutdown()
    result = rig.result(key)
    assert (result.outcome, result.reason, result.checkpointed) == (Outcome.INTERRUPTED, FULL, False)


def test_a_pipe_whose_reader_has_gone_is_not_waited_for(rig):
    os.mkfifo(rig.folder / "pipe")
    key = rig.submit("until [ -e gate ]; do sleep 0.02; done; echo lost", stdout=b"pipe")
    reader = os.open(rig.folder / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    rig.until(rig.pool.take_started)
    os.close(reader)
    (rig.folder / "gate").touch()
    result = rig.result(key)
    assert result.outcome == Outcome.LOST and "its reader has gone" in result.reason


def test_a_job_is_not_charged_for_the_time_that_its_output_was_held_up(make_rig):
    rig = make_rig(2)
    (rig.outputs / "full").touch()
    short = rig.submit("echo $$ > pid; head -c 9M /dev/zero", time_limit=7)
    long = rig.submit("head -c 9M /dev/zero; sleep 6", time_limit=12)
    pid = rig.until_file("pid")
    rig.until(lambda: not read_proc(pid, "stat"))
    (rig.outputs / "full").unlink()
    assert (rig.result(short).outcome, rig.result(long).outcome) == (Outcome.INTERRUPTED, Outcome.SUCCEEDED)
