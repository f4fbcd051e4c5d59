"""Bash lines, and the plain ones that skip bash."""

import os
import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pilotage.ce.drivers import shell
from pilotage.core.model.states import Outcome
from pool_rig import Rig

AWKWARD = ["a b", "", "it's", '"', "$(touch hacked)", "*", "\n", "\\", "\udcff"]


def test_setup_runs_in_the_same_shell_and_leaves_an_argv_as_it_is(rig):
    rig.run(["sh", "-c", 'printf "%s\\0" "$A" "$@"', "sh", *AWKWARD], setup=b"export A=$#; set -- x # note")
    assert os.fsdecode(rig.output()).split("\0")[:-1] == ["0", *AWKWARD]
    rig.run("greet", setup=b"greet() { echo hello; }")
    assert rig.output() == b"hello\n"


@pytest.mark.parametrize("setup", [b"(exit 4)", b"set -e; (exit 4); true"])
def test_a_failing_setup_fails_the_job(rig, setup):
    assert (rig.run(["echo", "ran"], setup=setup).reason, rig.output()) == ("exit code 4", b"")


def test_a_line_may_be_longer_than_an_argument(rig):
    assert rig.run(f"x={'y' * 300_000}; echo ${{#x}}; ls -A $TMPDIR").outcome == Outcome.SUCCEEDED
    assert rig.output() == b"300000\n"


def test_plain_lines_do_skip_bash():
    env = {b"PATH": b"/usr/bin", b"PS1": b"(base) ", b"BASH_FUNC_module%%": b"() { :; }"}
    program, argv, _ = shell.without_bash(b"env --unset=A  data/x.csv", env)
    assert (program, argv) == (b"/usr/bin/env", [b"env", b"--unset=A", b"data/x.csv"])


def test_no_builtin_or_keyword_skips_bash():
    words = subprocess.check_output(["bash", "-c", "compgen -b -k"]).split()
    assert {word for word in words if re.fullmatch(rb"[\w.]+", word)} <= shell._BASH_WORDS


def test_no_variable_that_bash_rewrites_is_overlooked():
    for name in subprocess.check_output(["bash", "-c", "compgen -v"], env={}).split():
        env = {b"PATH": b"/usr/bin", name: b"7", b"PWD": os.getcwdb()}
        if direct := shell.without_bash(b"/usr/bin/env -0", env):
            printed = subprocess.check_output(["/bin/bash", "-c", "/usr/bin/env -0"], env=env)
            assert dict(entry.split(b"=", 1) for entry in printed.split(b"\0")[:-1]) == direct[2], name


@pytest.fixture(scope="module")
def playground(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lines")
    files = {
        "first/show": ("#!/bin/sh\necho shadowed", 0o644),
        "bin/show": ('#!/bin/sh\necho "$0"; printf "[%s]" "$@"; exit $#', 0o755),
        "bin/echo": ("#!/bin/sh\necho not the builtin", 0o755),
        "bin/a=b": ("#!/bin/sh\necho not an assignment", 0o755),
        "bin/bare": ('echo "${BASH_VERSION:+under bash}" "$@"', 0o755),
        "bin/orphan": ("#!/nowhere", 0o755),
        "bin/dies": ("#!/bin/sh\nkill -9 $$", 0o755),
        "bin/data": ("", 0o644),
        "first/env/is-a-folder": ("", 0o644),
        "startup": ("echo starting", 0o644),
    }
    for name, (text, mode) in files.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_text(text + "\n")
        (folder / name).chmod(mode)
    rig = Rig(folder)
    with rig.pool:
        yield rig


PROGRAMS = (
    "show show env env /usr/bin/env bin/show ./bin/../bin/show echo a=b A=1 bare orphan dies data bin/data"
)
PROGRAMS += " bin missing ./missing time if %1 -x . exit"
VARIABLES = {
    "PATH": ["{0}/first:{0}/bin/:/usr/bin", "bin:/usr/bin", ":/usr/bin", "~/bin:/usr/bin", ""],
    "SHLVL": ["0", "3", "07", "x", "999"],
    "OLDPWD": ["/usr", "/nowhere", ""],
    "PS1": ["> "],
    "_": ["/usr/bin/python"],
    "odd.name": ["1"],
    "SSH_CLIENT": ["127.0.0.1 1 22"],
}
DISTURBANCES = [
    *[{}] * 8,
    {"BASH_ENV": "startup"},
    {"BASH_FUNC_show%%": "() {  echo function\n}"},
    {"IFS": "o"},
    {"SHELLOPTS": "xtrace"},
    {"EXECIGNORE": "*/show"},
]


@settings(max_examples=max(300, settings().max_examples))
@given(
    program=st.sampled_from(PROGRAMS.split()),
    words=st.lists(
        st.text("ab1-=%^,:@./+_ \t", max_size=4) | st.text("a#~*{,}'\\!é\r", max_size=3), max_size=2
    ),
    variables=st.fixed_dictionaries(
        {}, optional={name: st.sampled_from(each) for name, each in VARIABLES.items()}
    ),
    disturbance=st.sampled_from(DISTURBANCES),
)
def test_a_line_behaves_as_under_real_bash(playground, program, words, variables, disturbance):
    rig = playground
    line = " ".join([program, *words])
    texts = {"PATH": "{0}/bin:/usr/bin", "HOME": "{0}", **variables}
    env = {name: text.format(rig.folder) for name, text in texts.items()} | disturbance
    env |= {"PWD": str(rig.folder), "TMPDIR": "/tmp"}
    real = subprocess.run(
        ["bash", "--norc", "-c", "--", line],
        executable=shell.find_bash(),
        cwd=rig.folder,
        env=env,
        capture_output=True,
        stdin=subprocess.DEVNULL,
    )
    result = rig.run(line, base_env={}, env=env)

    def lines(output):
        return sorted(line for line in output.split(b"\n") if not line.startswith(b"PILOTAGE_SCRATCH="))

    assert (-result.signal if result.signal else result.exit_code) == real.returncode
    assert lines(rig.output()) == lines(real.stdout)
    assert rig.output(stream="stderr") == real.stderr or program == "time"
