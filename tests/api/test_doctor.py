import json
import resource
import signal

import pytest


@pytest.fixture
def doctor(here):
    """On a machine with no programs but the test's stand-ins."""

    def examine(*arguments, env=None, **options):
        env = {"PATH": f"{here.folder}/bin", **(env or {})}
        lines = here("doctor", "--json", *arguments, env=env, **options).stdout.splitlines()
        return {each["check"]: f"{each['level']}: {each['detail']}" for each in map(json.loads, lines)}

    return examine


def test_a_laptop_passes_and_is_left_untouched(here, doctor):
    found = doctor()
    assert list(found) == ["slurm", "scratch", "state-folder", "locks", "limits", "containers", "matcher"]
    assert found["slurm"].startswith("ok: not on PATH")
    assert not here.state.exists()
    assert not here.scratch.exists()
    assert here("doctor", env={"PATH": f"{here.folder}/bin"}).stdout.split()[:2] == ["ok", "slurm"]


def test_folders_that_cannot_be_written_fail(here, doctor):
    here.write("file", "")
    found = doctor("--scratch", "file/scratch", "--dir", "file/state", exit_code=3)
    assert found["scratch"].startswith(f"failed: cannot write in {here.folder}/file/scratch")
    assert found["state-folder"].startswith("failed: cannot write")


def test_a_broken_slurm_fails_only_within_a_job(here, doctor):
    here.program("srun", "echo no controller >&2; exit 1")
    assert doctor()["slurm"].startswith("warning:")
    assert doctor(env={"SLURM_JOB_ID": "7"}, exit_code=3)["slurm"].endswith("no controller")


def test_low_limits_and_a_broken_runtime_are_pointed_out(here, doctor):
    here.program("apptainer", "echo no namespaces >&2; exit 1")
    found = doctor(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (50, 50)))
    assert found["limits"].startswith("warning: 50 open files")
    assert found["containers"].endswith("does not work: no namespaces")


def test_it_tells_whether_the_matcher_answers(here, doctor):
    matcher = here.start_matcher()
    assert doctor()["matcher"].startswith(f"ok: pid {matcher.pid} on ")
    matcher.send_signal(signal.SIGSTOP)
    found = doctor(env={"PILOTAGE_CONFIG_REQUEST_TIMEOUT": "1s"}, exit_code=3)
    assert found["matcher"].startswith("failed:")
    assert "tried tcp://127.0.0.1:" in found["matcher"]
