import os
import signal
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.core.errors import InputError
from pilotage.core.model.resources import Resources
from pilotage.core.model.settings import Settings
from pilotage.core.model.spec import ATTEMPT, JOB_ID, Needs, Policy
from pilotage.inputs.options.job_options import OPTION_KEYS, job_options
from pilotage.inputs.work import command_work


def test_typed_and_natural_values_mean_the_same(options):
    typed = options(cpus="4", env=["A=1", "B=x=y"], tag=["b,a"], time="10m", resource=["lic=2"], after="1-3")
    natural = options(
        cpus=4,
        env={"B": "x=y", "A": 1},
        tag=["a", "b"],
        time=timedelta(minutes=10),
        resource={"lic": 2},
        after=[3, 1, 2],
    )
    assert typed == natural
    assert typed.needs == Needs(Resources(4000, counted=(("lic", 2),)), ("a", "b"), time=600)
    assert typed.dependencies.after_ids == [(1, 4)]


def test_the_policy_takes_its_defaults_from_the_settings():
    values = {
        "max_reschedules": "0",
        "checkpoint_signal": "SIGUSR1@5m",
        "requeue_on_exit": ["75", 3],
        "retries": None,
    }
    assert job_options(values, Settings(retries=2, launch_timeout=9)).policy == Policy(
        2, 0, False, (3, 75), signal.SIGUSR1, 300, 9
    )


def test_paths_start_from_the_submitters_folder(options, tmp_path):
    given = options(
        cwd=Path("a/../b"), image="i.sif", bind=["d:/data:ro,/x"], stdout="none", stderr="{id}.{attempt}"
    )
    program = command_work("true", given).stages[0].template.program
    here = os.fsencode(tmp_path)
    assert (program.cwd, program.image) == ((here + b"/b",), here + b"/i.sif")
    assert program.binds == (here + b"/d:/data:ro", b"/x")
    assert (program.stdout, program.stderr) == ((b"/dev/null",), (JOB_ID, b".", ATTEMPT))
    assert options(image="docker://alpine:3").image == b"docker://alpine:3"


def test_later_values_replace_earlier_ones_but_collections_add_up(options):
    both = options(cpus=2, env={"A": 1, "B": 1}, tag="x").updated({"cpus": 3, "env": {"B": 2}, "tag": "y"})
    assert (both.cpus, both.env, both.tag) == (3000, ((b"A", b"1"), (b"B", b"2")), ("x", "y"))


def test_several_setup_lines_stop_at_the_first_failure(options):
    setup = options(setup=["echo a  # one", "false", "echo b"]).setup
    done = subprocess.run(["bash", "-c", setup], capture_output=True)
    assert (done.returncode, done.stdout) == (1, b"a\n")


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"cpu": 1}, "did you mean 'cpus'"),
        ({"cpus": "-1"}, "cpus: .* not an amount"),
        ({"cpus": True}, "cpus: expected"),
        ({"cpus": "{n}"}, "not a table"),
        ({"gpus": "1.5"}, "neither whole"),
        ({"time": "90"}, "ambiguous"),
        ({"time": "0s"}, "more than zero"),
        ({"time": float("nan")}, "not a duration"),
        ({"time": "1m", "min_time": "2m"}, "longer than"),
        ({"env": "A"}, "NAME=VALUE"),
        ({"env": "=1"}, "name of a variable"),
        ({"env": {"A": "\0"}}, "NUL"),
        ({"resource": "mem=1"}, "option of its own"),
        ({"retries": "-1"}, "whole number"),
        ({"max_running": 0}, "from 1"),
        ({"after": "0"}, "out of range"),
        ({"checkpoint_signal": "USR1"}, "SIGNAL@DURATION"),
        ({"checkpoint_signal": "KILL@1m"}, "cannot catch"),
        ({"requeue_on_exit": 256}, "1 to 255"),
        ({"bind": "a:b"}, "SOURCE"),
        ({"pipefail": "maybe"}, "neither true nor false"),
    ],
)
def test_a_bad_value_is_refused_by_name(options, values, cause):
    with pytest.raises(InputError, match=cause):
        command_work("true", options(**values))


def test_a_deleted_working_folder_is_named(options, tmp_path):
    tmp_path.rmdir()
    with pytest.raises(InputError, match="working folder no longer exists"):
        options()


VALUES = st.recursive(
    st.text("01.:-=,@{}smG/~ \0é\udcff", max_size=8) | st.integers() | st.floats() | st.booleans(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


@given(st.dictionaries(st.sampled_from(OPTION_KEYS), VALUES, min_size=1, max_size=2))
def test_any_values_give_a_job_or_an_explanation(values):
    try:
        assert len(command_work("true", job_options(values, Settings())).stages) == 1
    except InputError as error:
        assert str(error).isprintable()


@pytest.mark.parametrize(
    ("mem", "time"),
    [
        ("2G..32G", "1h..8h"),
        (" 2048 .. 32768", "1:00:00...480m"),
        (("2G", 32768), (3600, timedelta(hours=8))),
    ],
)
def test_a_range_is_a_first_guess_and_a_ceiling(options, mem, time):
    ranged = options(mem=mem, time=time)
    assert ranged.needs == Needs(Resources(1000, 2 << 30), time=3600, max_mem=32 << 30, max_time=8 * 3600)
    assert ranged.updated({"mem": "1G", "time": "1h..1h"}).needs == Needs(Resources(1000, 1 << 30), time=3600)


@pytest.mark.parametrize(
    ("values", "problem"),
    [
        ({"mem": "32G..2G"}, "goes down"),
        ({"mem": "2..32G"}, "give both ends a unit"),
        ({"mem": "0..32G"}, "more than zero"),
        ({"mem": "2G.."}, "a first guess and a ceiling"),
        ({"mem": "1G..2G..3G"}, "a first guess and a ceiling"),
        ({"time": "1..8h"}, "ambiguous"),
    ],
)
def test_a_bad_range_is_refused(options, values, problem):
    with pytest.raises(InputError, match=problem):
        options(**values)
