"""Failures that a pipeline hides, under today's bash and under RHEL 8's."""

import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pilotage.ce.job import PlainJob
from pilotage.core.model.states import Outcome
from pool_rig import Rig
from shells import bash_folder


@pytest.fixture(scope="module", params=["today", "4.4"])
def shells(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipelines")
    (folder / "crash").write_text("#!/bin/sh\necho part; exit 3\n")
    (folder / "crash").chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{folder}:{bash_folder(request.param)}:{os.environ['PATH']}")
        rig = Rig(folder)
        with rig.pool:
            rig.run("echo $BASH_VERSION")
            assert rig.output().startswith(b"4.4") == (request.param == "4.4")
            yield rig


def assert_runs_as_in_bash(rig, line):
    real = subprocess.run(
        ["bash", "--norc", "-c", "--", line], cwd=rig.folder, capture_output=True, stdin=subprocess.DEVNULL
    )
    result = rig.run(line)
    assert (rig.output(), rig.output(stream="stderr")) == (real.stdout, real.stderr), line
    assert real.returncode in (0, result.exit_code), line
    return real.returncode, result


HIDDEN = r"""
crash | gzip >out.gz
crash | cat && echo next
echo a | crash | cat; echo next # a | b
crash |& cat
(crash | cat); echo $?
n=$(crash | wc -l); echo "$n"
echo "`crash | wc -l`"
for i in 1 2; do crash | cat; done
if true; then crash | cat; fi
false || crash | cat
case a in a|b) crash | cat;; esac
f() { crash | cat; }; f
f() { crash | cat; }; export -f f; bash -c f
{ echo a; crash; } | cat
crash | cat; exec echo replaced
trap 'echo bye' EXIT; crash | cat; exit 0
crash | cat; echo "${PIPESTATUS[@]}" $?
echo last; crash | cat; echo $_ $LINENO
set -eu; IFS=:; crash | cat; echo next
set -x; crash >/dev/null | { :; } 2>/dev/null; echo next
trap 'echo err' ERR; crash | grep nothing; echo $?
cd /; crash | cat
crash | cat & wait
bash -c 'crash | cat'
sh -ec "crash | cat; echo next"
eval 'crash | cat'
crash | grep x | wc -l
cat <<E | crash | cat<NL>a | b<NL>E
f() { cat <<E | crash | cat<NL>a<NL>E<NL>}; export -f f; bash -c f
crash |<NL> cat # more<NL>echo next
"""
HARMLESS = r"""
yes | head -1
while :; do echo y; done | head -1
sh -c 'yes | head -1'
echo a | grep b | wc -l
echo a | LC_ALL=C timeout 5 /bin/grep -E b | wc -l
echo crash | xargs grep nothing | wc -l
(cd . && grep nothing crash) | wc -l
for i in 1; do [ $i = 2 ] && echo $i; done | wc -l
diff crash /dev/null | wc -l
cmp crash /etc/passwd | wc -l
if crash | cat; then echo yes; fi
if false; then :; elif [ "$(crash | wc -l)" = 1 ]; then echo yes; fi
while crash | cat; do break; done
until crash | cat; do :; done
! crash | false
crash | cat || echo no
crash | cat && echo yes || echo no
{ crash | cat; } || true
f() { crash | cat; }; g() { f; }; if g; then :; fi
echo 'crash | cat' "crash | cat" \| $((1|2)) ${x:-a|b} # crash | cat
[[ a =~ ^(a|b)$ ]] && echo a >| out
echo bash -c 'crash | cat'
x=$(cat <<E | cat<NL>a | b<NL>E<NL>); echo $x
sleep 0.1 & jobs | wc -l
shopt -s lastpipe; echo a | read x; echo $x
"""


@pytest.mark.parametrize("line", HIDDEN.strip().split("\n"))
def test_a_hidden_failure_fails_the_job_at_its_end(shells, line):
    code, result = assert_runs_as_in_bash(shells, line.replace("<NL>", "\n"))
    assert (code, result.outcome, result.reason) == (0, Outcome.FAILED, "crash, in a pipeline: exit code 3")


@pytest.mark.parametrize("line", HARMLESS.strip().split("\n"))
def test_an_answer_or_a_tested_pipeline_is_no_failure(shells, line):
    assert assert_runs_as_in_bash(shells, line.replace("<NL>", "\n"))[1].outcome == Outcome.SUCCEEDED


@pytest.mark.parametrize(
    ("line", "code"),
    [("grep a missing | cat", 2), ("missing | cat", 127), ("crash | cat; exit 5", 5)],
)
def test_other_failures_keep_their_codes(shells, line, code):
    assert shells.run(line).exit_code == code


@pytest.mark.parametrize("shell_words", [None, ["bash", "-c"], ["env", "A=1", "bash", "-eu", "-c"]])
def test_pipefail_is_bashs_own_and_can_be_refused(shells, shell_words):
    def run(line, pipefail):
        result = shells.run([*shell_words, line] if shell_words else line, pipefail=pipefail)
        return result.exit_code, shells.output()

    line = "crash | wc -l && echo next"
    assert [run(line, on) for on in (None, True, False)] == [
        (3, b"1\nnext\n"),
        (3, b"1\n"),
        (0, b"1\nnext\n"),
    ]
    assert [run("yes | head -1", on)[0] for on in (None, True)] == [0, 141]


def test_the_setup_is_watched_and_the_next_job_is_not_blamed(shells):
    assert shells.run(["true"], setup=b"crash | cat").exit_code == 3
    assert shells.run("true | true; ls -A $TMPDIR").outcome == Outcome.SUCCEEDED
    assert shells.output() == b""


def test_a_line_with_no_pipeline_is_not_read():
    assert not PlainJob(1, b"a && b > c").has_pipe
    assert PlainJob(1, (b"sh", b"-c", b"a | b")).has_pipe


def compound(inner):
    forms = [
        "%s | cat", "%s | %s", "%s && %s", "%s || %s", "%s; %s", "%s\n%s", "! %s", "( %s )", "{ %s; }",
        ': "$( %s )"', "if %s; then %s; fi", "for i in 1; do %s; done", "case a in (a) %s ;; esac",
        "f() { %s; }; f", "%s # ) | '\ntrue",
    ]  # fmt: skip
    return st.builds(
        lambda form, a, b: form % (a, b)[: form.count("%s")], st.sampled_from(forms), inner, inner
    )


# None writes to a pipe, whose reader may or may not have gone by then.
LEAVES = ["true", "false", "(exit 3)", 'echo "$? ${PIPESTATUS[*]}" >&2', "x='|'", "exit 0"]


@settings(max_examples=60, deadline=None)
@given(st.recursive(st.sampled_from(LEAVES), compound, max_leaves=6), st.sampled_from(["", "set -e; "]))
def test_any_line_does_what_bash_would(shells, line, start):
    line = start + line
    real = subprocess.run(["bash", "-c", line], capture_output=True, stdin=subprocess.DEVNULL)
    result = shells.run(line)
    assert (
        sorted(shells.output(stream="stderr").split(b"\n")) == sorted(real.stderr.split(b"\n"))
        or b"syntax" in real.stderr
    )
    assert result.exit_code == real.returncode or (not real.returncode and "in a pipeline" in result.reason)
