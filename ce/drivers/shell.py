"""Running a job under bash, or without it where no difference would show: bash costs twice a short job."""

import os
import re
from collections.abc import Mapping
from functools import cache

from pilotage.ce.errors import LaunchError
from pilotage.ce.job import PlainJob
from pilotage.ce.processes.spawn import DEFAULT_PATH, find_on_own_path, search_path
from pilotage.ce.scratch.folders import Scratch
from pilotage.core.bash.quoting import joined, quoted
from pilotage.core.results import Fault

_LONGEST_ARGUMENT = 128 * 1024 - 1
_PLAIN_LINE = re.compile(rb"[ \t]*[\w./][\w./+,:@-]*(?:[ \t][\w./+,:@%=^ \t-]*)?")
_ABSOLUTE_FOLDERS = re.compile(rb"/[^:]*(?::/[^:]*)*")
_SHELL_LEVEL = re.compile(rb"0|[1-9][0-9]?")
_BASH_WORDS = frozenset(
    b""". alias bg bind break builtin caller case cd command compgen complete compopt continue coproc declare
    dirs disown do done echo elif else enable esac eval exec exit export false fc fg fi for function getopts
    hash help history if in jobs kill let local logout mapfile popd printf pushd pwd read readarray readonly
    return select set shift shopt source suspend test then time times trap true type typeset ulimit umask
    unalias unset until wait while""".split()
)
# Variables that change what bash does, or that it rewrites before it passes them on.
_BASH_VARIABLES = frozenset(
    b"""BASH BASHOPTS BASHPID BASH_ALIASES BASH_ARGC BASH_ARGV BASH_ARGV0 BASH_CMDS BASH_COMMAND BASH_COMPAT
    BASH_ENV BASH_EXECUTION_STRING BASH_LINENO BASH_SOURCE BASH_SUBSHELL BASH_VERSINFO BASH_VERSION
    BASH_XTRACEFD COMP_WORDBREAKS DIRSTACK EPOCHREALTIME EPOCHSECONDS EXECIGNORE FUNCNAME GROUPS HISTCMD IFS
    LINENO OPTERR OPTIND PIPESTATUS POSIXLY_CORRECT POSIX_PEDANTIC PPID PS4 RANDOM SECONDS SHELLOPTS
    SRANDOM""".split()
)


@cache
def find_bash() -> bytes:
    """The pilot's bash is used, since a job's PATH may hold none."""
    if bash := find_on_own_path(b"bash", DEFAULT_PATH):
        return bash
    raise LaunchError("bash is not installed on this node", Fault.PILOT)


def script_of(job: PlainJob) -> bytes:
    """The job's setup and command as one script."""
    # An argv is not passed as "$@", which the setup could change and the files that it sources would see.
    command = job.command
    return after_setup(job.setup, command if isinstance(command, bytes) else b"exec -- " + joined(command))


def after_setup(setup: bytes | None, line: bytes) -> bytes:
    if setup is None:
        return line
    # Not `|| exit`, which would switch off a `set -e` in the setup.
    return b"eval -- " + quoted(setup) + b"; case $? in 0) ;; *) exit ;; esac\n" + line


def bash_words(script: bytes, pipefail: bool | None, scratch: Scratch) -> list[bytes]:
    if len(script) > _LONGEST_ARGUMENT:
        script = b'eval -- "$(<%s)"' % quoted(scratch.write_private(b"script-%x" % hash(script), script))
    # Without --norc, bash reads ~/.bashrc when it believes that sshd started it.
    return [b"bash", b"--norc", *[b"-o", b"pipefail"] * bool(pipefail), b"-c", b"--", script]


def without_bash(
    line: bytes, env: Mapping[bytes, bytes]
) -> tuple[bytes, list[bytes], dict[bytes, bytes]] | None:
    """The program, argv and environment that bash would execute for this line. None on any doubt."""
    if not _PLAIN_LINE.fullmatch(line) or not env.keys().isdisjoint(_BASH_VARIABLES):
        return None
    argv = line.split()
    name = argv[0]
    if name in _BASH_WORDS or b"BASH_FUNC_%s%%%%" % name in env or b"BASH_FUNC_%s()" % name in env:
        return None
    if b"/" not in name and not _ABSOLUTE_FOLDERS.fullmatch(env.get(b"PATH", b"")):
        return None
    program = name if b"/" in name else search_path(name, env[b"PATH"])
    if program is None or not _SHELL_LEVEL.fullmatch(level := env.get(b"SHLVL", b"0")):
        return None
    passed_on = {**env, b"_": program, b"SHLVL": level}
    passed_on.pop(b"PS1", None)
    passed_on.pop(b"PS2", None)
    if b"OLDPWD" in env and not os.path.isdir(env[b"OLDPWD"]):
        del passed_on[b"OLDPWD"]
    return program, argv, passed_on
