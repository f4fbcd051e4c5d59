"""Values in a shell's script, as real shells read them."""

import os
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pilotage.core.errors import InputError
from pilotage.core.model.spec import Blanks
from pilotage.inputs.python_values import items_work
from pilotage.inputs.work import array_work
from shells import bash_folder

PLACES = [
    "printf %s {}",
    "printf %s ''{}\"\"",
    "printf %s '{}'",
    'printf %s "{}"',
    "printf %s $'{}'",
    'e=; printf %s "$e{}"',
    "e=; printf %s $e{}>&1",
    'x={}; printf %s "$x" # {}',
    'printf %s "$(printf %s {})"',
    'printf %s "$(printf %s "{}")"',
    'printf %s "`printf %s {}`"',
    'x=`printf %s "{}"`; printf %s "$x"',
    "head -c -1 <<E\n{}\nE",
    "head -c -1 <<'E'\n{}\nE",
    "case {} in {}) printf %s {};; esac",
    '[[ {} == {} ]] && a=({}) && printf %s "${a[0]}"',
    "bash -c 'printf %s {}'",
    'sh -ec "printf %s \\"{}\\""',
]
NASTY = ["$(touch x)", "`touch x`", "a b", "it's", "\\", "\\$", "*", "~", "#", ";", "2", "if", "é", "\udcff"]
VALUES = st.lists(st.sampled_from([*NASTY, *"\"'\n${}(),=!|"]), max_size=4).map("".join)


@pytest.fixture
def run(options, tmp_path):
    def output(command, value, version="today"):
        [stage] = items_work([value], command, options()).stages
        words = Blanks(stage.rows[0], 1, 1, 1).words(stage.template.program)
        env = {"PATH": f"{bash_folder(version)}:/usr/bin"}
        done = subprocess.run(
            ["bash", "-c", *words] if isinstance(command, str) else words, env=env, capture_output=True
        )
        assert (done.stderr, list(tmp_path.iterdir())) == (b"", [])
        return os.fsdecode(done.stdout)

    return output


@pytest.mark.parametrize("version", ["today", "4.4"])
@pytest.mark.parametrize("script", PLACES)
@settings(max_examples=15, deadline=None, suppress_health_check=list(HealthCheck))
@given(value=VALUES)
def test_a_value_stays_text(run, version, script, value):
    for each in (value + "." * value.endswith("\n"), "$(touch x)'\"`touch x`\\"):
        assert run(["bash", "-c", script], each, version) == each


@pytest.mark.parametrize(
    "start",
    [None, ["sh", "-c"], ["/bin/bash", "-euo", "pipefail", "-c", "--"], ["timeout", "9", "bash", "-c"]],
)
def test_a_script_is_found_wherever_it_stands(run, start):
    assert run([*start, "printf %s {}"] if start else "printf %s {}", "a  $(touch x)") == "a  $(touch x)"


def test_an_argument_of_the_script_gets_no_quotes(run):
    assert run(["bash", "-c", 'printf %s "$1"', "-", "{}"], "a 'b") == "a 'b"


@pytest.mark.parametrize(
    "command", [["bash", "-c", "{}"], ["sh", "-c", " {} "], "{}", "eval {}", "bash -c {}"]
)
def test_a_script_that_is_only_a_placeholder_is_a_command(run, command):
    assert run(command, "echo a  b | tr a c") == "c b\n"


@pytest.mark.parametrize(
    ("script", "value", "output"),
    [
        ("echo $(( {} * 2 ))", "21", "42"),
        ('echo "$(({}*2))"', "010", "20"),
        ("(( x = 1 - {} )); echo $x", "-2", "3"),
        ("[[ {} -gt 8 ]] && echo more", "09", "more"),
        ("echo {1..{}}", "3", "1 2 3"),
        ("x=abc; echo ${x:{}} $(( $(wc -c <<<{}) ))", "1", "bc 2"),
    ],
)
def test_numbers_work_as_numbers(run, script, value, output):
    assert run(["bash", "-c", script], value) == output + "\n"


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        *(
            (each, "not a whole number")
            for each in ("echo $(({}))", "[[ '{}' -eq 1 ]]", "let x={}", "a[{}]=1")
        ),
        *(
            (each, "cannot be kept as text")
            for each in ('echo "${x:-{}}"', "echo {} '", "x=$(cat <<E\n{}\nE\n)")
        ),
        ("cat <<E\n{}\nE", "could end the here-document"),
    ],
)
def test_a_value_that_no_quoting_suits_is_refused(run, script, cause):
    with pytest.raises(InputError, match=cause):
        run(["bash", "-c", script], "a[$(touch x)]\nE")


def test_an_index_is_no_descriptor(options, commands):
    assert commands(array_work("2", "echo {index} {index}>out{index}", options())) == ["echo 2 '2'>out2"]
