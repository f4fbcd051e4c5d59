"""Accepting jobs, and the result that each gets."""

import os
import re
import resource
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pilotage.ce.job import Job
from pilotage.core.model.states import Outcome
from pilotage.core.results import Fault
from pool_rig import is_alive, parent_of, read_proc

WAIT_FOR_GO = "until [ -e go ]; do sleep 0.02; done"


def test_the_example_in_the_docs_prints_what_it_says(tmp_path):
    page = (Path(__file__).parents[2] / "docs/reference/pool.md").read_text()
    code, printed = re.search(r"```python\n(.*?)```.*?```text\n(.*?)```", page, re.S).groups()
    (tmp_path / "msgspec.py").write_text("raise SystemExit('the working folder is on the import path')")
    done = subprocess.run([sys.executable, "-P", "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (printed, "")


def test_jobs_that_finish_out_of_order_get_their_own_results(rig):
    slow = rig.submit(f"{WAIT_FOR_GO}; echo slow; exit 3")
    assert rig.run("echo quick >&2; touch go").outcome == Outcome.SUCCEEDED
    result = rig.result(slow)
    assert (result.outcome, result.reason, result.exit_code) == (Outcome.FAILED, "exit code 3", 3)
    assert (rig.output(slow), rig.output(stream="stderr")) == (b"slow\n", b"quick\n")
    assert result.started_at <= result.ended_at
    assert result.cpu_seconds > 0


def test_many_jobs_run_once_each_on_reused_workers(rig):
    keys = [rig.submit(["sh", "-c", f"echo {n} $PPID >> ran"]) for n in range(300)]
    assert rig.pool.wait(90)
    assert {key: result.outcome for key, result in rig.pool.task_results.items()} == dict.fromkeys(
        keys, "succeeded"
    )
    numbers, workers = zip(*map(str.split, (rig.folder / "ran").read_text().splitlines()), strict=True)
    assert (sorted(map(int, numbers)), len(set(workers))) == (list(range(300)), 2)


def test_jobs_start_in_order_as_cpus_come_free(rig):
    rig.submit(f"echo first >> order; {WAIT_FOR_GO}", cpus=0.5)
    rig.submit("echo wide >> order", cpus=2)
    rig.submit("echo narrow >> order")
    rig.until_file("order")
    assert not rig.pool.wait(0.1)
    (rig.folder / "go").touch()
    assert rig.pool.wait(90)
    assert (rig.folder / "order").read_text().split() == ["first", "wide", "narrow"]


def test_a_key_is_refused_until_its_result_is_read(rig):
    job = Job(7, ["true"])
    rig.pool.submit(job)
    for _ in ("held", "unread"):
        with pytest.raises(ValueError, match="job 7"):
            rig.pool.submit(job)
        rig.pool.wait()
    rig.pool.submit(Job(7, ["true"], member=0))
    rig.pool.task_results.pop(7)
    rig.pool.submit(job)
    rig.pool.wait()
    assert rig.pool.task_results.keys() == {7, (7, 0)}


@pytest.mark.parametrize(
    ("command", "keywords", "reason"),
    [
        (["true"], {"cpus": 3}, "needs 3 CPUs, and the pool has 2"),
        (["no\x1bsuch"], {}, r"cannot run no\x1bsuch: not found on PATH"),
        (["true"], {"env": {"PATH": "/nowhere"}}, "cannot run true: not found on PATH"),
        (["./data"], {}, "cannot run ./data: permission denied"),
        (["./bare"], {}, "cannot run ./bare: not a program for this machine, and no #! line"),
        (["./orphan"], {}, "cannot run ./orphan: its interpreter was not found"),
        (["/bin/echo", "a\0b"], {}, "cannot run /bin/echo: embedded null byte"),
        (["true"], {"cwd": "/nowhere"}, "cannot enter the folder /nowhere: no such file or directory"),
        (["true"], {"stdout": b"data/x"}, "cannot write to data/x: not a directory"),
        (["true"], {"mem": "1G"}, "not a valid job: Expected `int`, got `str` - at `$[16]`"),
        (["true"], {"env": {"FAULT": "raise"}}, "the launch failed: RuntimeError: boom"),
    ],
)
def test_a_job_that_cannot_be_launched_says_why(rig, command, keywords, reason):
    (rig.folder / "data").touch()
    for name, text in (("bare", "true\n"), ("orphan", "#!/nowhere\n")):
        (rig.folder / name).write_text(text)
        (rig.folder / name).chmod(0o755)
    result = rig.run(command, **keywords)
    assert (result.outcome, result.reason) == (Outcome.LAUNCH_FAILED, reason)
    assert (result.started_at, result.fault) == (None, None)
    assert rig.run(["true"]).outcome == Outcome.SUCCEEDED


def test_a_signal_is_named(rig):
    result = rig.run("ulimit -c 0; kill -SEGV $$")
    assert (result.reason, result.signal, result.exit_code) == ("killed by SIGSEGV", 11, 139)


def test_failed_bookkeeping_is_only_a_warning(rig):
    result = rig.run(["true"], env={"FAULT": "bookkeeping"})
    assert (result.outcome, result.reason) == ("succeeded", "warning: bookkeeping failed: input/output error")


def test_the_environment_is_the_base_with_the_jobs_on_top(rig):
    base = {b"A": b"base", b"B": b"\xff", b"TMPDIR": b"/elsewhere", b"PILOTAGE_DEADLINE": b"1"}
    rig.run(["/usr/bin/env"], base_env=base, env={"A": "own"})
    env = dict(line.split(b"=", 1) for line in rig.output().splitlines())
    scratch = env[b"PILOTAGE_SCRATCH"]
    own = {b"PILOTAGE_SCRATCH": scratch, b"TMPDIR": scratch, b"PWD": bytes(rig.folder)}
    assert env == {b"A": b"own", b"B": b"\xff", **own}
    rig.run(
        "echo $A $TMPDIR $PILOTAGE_DEADLINE", base_env={}, env={"TMPDIR": "/t"}, deadline=99, time_limit=999
    )
    assert rig.output() == b"/t 99\n"


def test_a_large_environment_arrives(rig):
    rig.run("echo ${#V7}", base_env={b"V%d" % n: b"x" * 100_000 for n in range(8)})
    assert rig.output() == b"100000\n"


def test_a_payload_inherits_no_descriptor_and_no_signal_setting(make_rig):
    outlet, inlet = os.pipe()
    os.set_inheritable(inlet, True)
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        rig = make_rig()
    finally:
        signal.signal(signal.SIGHUP, previous)
        os.close(outlet)
        os.close(inlet)
    rig.run("ls /proc/$$/fd; readlink /proc/$$/fd/0; true")
    assert rig.output().split() == [b"0", b"1", b"2", b"/dev/null"]
    rig.run(["grep", "-E", "SigBlk|SigIgn", "/proc/self/status"])
    assert [int(mask, 16) % 2**31 for mask in rig.output().split()[1::2]] == [0, 0]


def test_files_are_private_and_go_with_the_job(rig):
    rig.run('cat "$HOSTS"; ls -A "$PILOTAGE_SCRATCH"; echo "$HOSTS"', files={b"HOSTS": b"a 0 n1\n"})
    content, path = rig.output().splitlines()
    assert content == b"a 0 n1"
    assert not os.path.exists(path)


def test_pinning_lasts_for_one_job(make_rig):
    rig, allowed = make_rig(1), sorted(os.sched_getaffinity(0))
    for cpu_set, expected in [((allowed[-1],), 1), ((), len(allowed)), ((100_000,), len(allowed))]:
        rig.run(["nproc"], cpu_set=cpu_set, base_env={})
        assert int(rig.output()) == expected


def test_a_running_job_is_announced_and_shows_in_ps(make_rig):
    rig = make_rig(name="n1")
    key = rig.submit(f"echo $PPID > worker; {WAIT_FOR_GO}")
    ((started, at),) = rig.until(rig.pool.take_started)
    worker = int(rig.until_file("worker"))
    assert read_proc(worker, "cmdline").startswith(b"pilotage worker n1: job 1")
    assert read_proc(parent_of(worker), "cmdline").startswith(b"pilotage fork-server n1")
    assert os.getsid(worker) != os.getsid(0)
    (rig.folder / "go").touch()
    assert select.select([rig.pool], [], [], 90)[0]
    assert (started, at) == (key, rig.result(key).started_at)
    assert rig.pool.next_deadline() is None


def test_an_unusable_scratch_folder_is_the_pilots_fault_until_it_is_mended(make_rig, tmp_path):
    (tmp_path / "scratch").touch()
    rig = make_rig(1)
    result = rig.run(["true"])
    assert (result.outcome, result.fault) == (Outcome.LAUNCH_FAILED, Fault.PILOT)
    assert result.reason == f"scratch folder {rig.scratch} is not writable"
    for _ in ("mended", "deleted under the worker"):
        subprocess.run(["rm", "-r", rig.scratch], check=True)
        assert rig.run('test -d "$TMPDIR"').outcome == Outcome.SUCCEEDED


def test_a_low_limit_on_open_files_is_raised_for_the_pool_only():
    code = """
import resource
from pilotage.ce.job import Job
from pilotage.ce.pool import PoolCE
resource.setrlimit(resource.RLIMIT_NOFILE, (30, 60))
with PoolCE(100) as pool:
    for n in range(100):
        pool.submit(Job(n, "ulimit -Sn"))
    pool.wait()
assert 0 < pool.slots < 30
"""
    assert subprocess.check_output([sys.executable, "-c", code]) == b"30\n" * 100


def test_an_idle_pool_is_small_and_never_wakes(make_rig):
    rig = make_rig(128)
    keys = [rig.submit(["sh", "-c", "echo $PPID"]) for _ in range(128)]
    assert rig.pool.wait(120)
    workers = {int(rig.output(key)) for key in keys}
    rig.until(lambda: sum(map(is_alive, workers)) == 16)
    workers = set(filter(is_alive, workers))
    assert rig.pool.next_deadline() is None

    def total(file, name):
        return sum(int(re.search(rb"\n%s:\s*(\d+)" % name, read_proc(pid, file))[1]) for pid in workers)

    def is_still():
        before = total("status", b"voluntary_ctxt_switches")
        rig.pool.poll(0.5)
        return total("status", b"voluntary_ctxt_switches") == before

    rig.until(is_still)
    assert total("smaps_rollup", b"Pss") < 100 * 1024


def test_a_soft_limit_stops_at_the_nodes_hard_one(rig):
    rig.run("ulimit -Sn; ulimit -Hn", limits=((resource.RLIMIT_NOFILE, resource.RLIM_INFINITY),))
    assert rig.output().split() == [b"%d" % resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2
