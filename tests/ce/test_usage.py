"""What running jobs use, and the orders that end them for it or give them longer."""

import signal
import sys

from pilotage.ce.processes import memory
from pilotage.core.model.states import Outcome

M = 2**20


def python(code):
    return [sys.executable, "-IS", "-c", f"import os, signal, time\n{code}"]


def test_a_running_job_shows_its_memory_and_its_cpus(rig):
    rig.pool.set_sampling(0.05, M)
    key = rig.submit(
        python("x = b'x' * 40 * 2**20\nwhile not os.path.exists('rest'): pass\ndel x; time.sleep(999)")
    )
    usage = rig.pool.usage
    rig.until(lambda: key in usage and 40 * M < usage[key].mem < 60 * M and usage[key].cpus > 0.02)
    (rig.folder / "rest").touch()
    rig.until(lambda: usage[key].mem < 20 * M and usage[key].cpus <= 0.03)
    rig.pool.end(key, Outcome.CANCELLED, "measured")
    assert rig.result(key).mem_used > 40 * M
    assert usage == rig.pool.memory_news == {}


def test_an_evicted_job_gets_no_grace_and_says_what_it_needed(rig):
    key = rig.submit(python("signal.signal(15, signal.SIG_IGN); x = b'x' * 40 * 2**20; time.sleep(999)"))
    rig.until(lambda: key in rig.pool.usage and rig.pool.usage[key].mem > 40 * M)
    rig.pool.evict(key)
    result = rig.result(key)
    assert (result.outcome, result.reason) == (Outcome.INTERRUPTED, "its pilot ran short of memory")
    assert 40 * M < result.mem_used < 60 * M and result.evicted and not result.checkpointed


def test_a_job_that_has_exited_is_not_evicted(rig):
    key = rig.submit("trap '' TERM; sleep 1000 & echo $$ > up")
    rig.until(lambda: (rig.folder / "up").exists() and rig.pool.take_started())
    shell = int(rig.until_file("up"))
    rig.until(lambda: not memory.read_proc(shell, "stat"))
    rig.pool.evict(key)
    result = rig.result(key)
    assert (result.outcome, result.evicted) == (Outcome.SUCCEEDED, False)


def test_a_child_in_vfork_is_not_counted(monkeypatch):
    def status(parent, files):
        return b"\nPPid: %d\nVmSize: 900000 kB\nRssAnon: 102400 kB\nRssFile: %d kB\n" % (parent, files)

    files = {(2, "status"): status(1, 500), (3, "status"): status(2, 500)}
    monkeypatch.setattr(memory, "read_proc", lambda pid, name: files.get((pid, name), b""))
    assert memory.MemoryMeter().sample([2, 3]) == 100 * M
    files[3, "status"] = status(2, 20)
    assert memory.MemoryMeter().sample([2, 3]) == 200 * M


def test_pages_that_forks_come_to_write_are_counted(rig):
    rig.pool.set_sampling(0.05, M)
    code = """x = bytearray(b'x') * 30 * 2**20
os.fork(); open('up', 'w').write('\\n')
while not os.path.exists('write'): time.sleep(0.01)
x[::4096] = bytes(30 * 256); time.sleep(999)"""
    key = rig.submit(python(code))
    rig.until_file("up")
    rig.until(lambda: key in rig.pool.usage and 30 * M < rig.pool.usage[key].mem < 45 * M)
    (rig.folder / "write").touch()
    rig.until(lambda: rig.pool.usage[key].mem > 60 * M)


def test_a_time_limit_can_be_extended_with_its_warning_and_can_be_cut(rig):
    key = rig.submit(["sleep", "1000"], time_limit=0.5, timed_signal=(0.4, signal.SIGHUP, True))
    rig.pool.set_time_limit(key, 1000)
    assert not rig.pool.wait(1.0)
    rig.pool.set_time_limit(key, None)
    rig.pool.set_time_limit(key, 0.2)
    result = rig.result(key)
    assert (result.outcome, result.reason) == (Outcome.TIMED_OUT, "exceeded its time limit of 0.2s")


def test_a_queued_job_takes_its_new_time_limit_along(make_rig):
    rig = make_rig(cpus=1)
    first, second = rig.submit(["sleep", "1000"]), rig.submit(["sleep", "1000"])
    rig.pool.set_time_limit(second, 0.1)
    rig.pool.end(first, Outcome.CANCELLED, "make room")
    assert rig.result(second).outcome == Outcome.TIMED_OUT
