"""The flags of `sbatch` and `srun`, and how words are split into them.

In the tables, `-c/cpus-per-task=` takes a value, `nice?` takes one only if it is attached, and `requeue`
takes none.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from pilotage.core.errors import InputError
from pilotage.core.text import printable
from pilotage.inputs.options.values import nearest


class Treatment(Enum):
    """What Pilotage does with a flag."""

    HONOURED = "It has a field in `SlurmRequest`."
    ALLOCATION = "It chooses an allocation. It does not apply to a job, and a fleet can take it."
    UNUSED = "It changes no result. It does not apply."
    REFUSED = "It could change a result."


_OF_BOTH = {
    Treatment.HONOURED: """
        -D/chdir= -c/cpus-per-task= cpus-per-gpu= -d/dependency= -m/distribution= -e/error= exclusive? export=
        -G/gpus= gpus-per-node= gpus-per-task= gres= -h/help -i/input= -J/job-name= mem= mem-per-cpu=
        mem-per-gpu= mincpus= nice? -N/nodes= -n/ntasks= ntasks-per-gpu= ntasks-per-node= tasks-per-node=
        open-mode= -o/output= -O/overcommit -Q/quiet signal= test-only -t/time= time-min= usage -v/verbose
        -V/version -b/begin=""",
    Treatment.ALLOCATION: """
        -A/account= -M/clusters= cluster= cluster-constraint= -C/constraint= contiguous -S/core-spec=
        cores-per-socket= delay-boot= -x/exclude= -B/extra-node-info= -L/licenses= mail-type= mail-user=
        mcs-label= network= -p/partition= prefer= -q/qos= reboot reservation= sockets-per-node= switches=
        thread-spec= tmp= wckey=""",
    Treatment.UNUSED: """
        acctg-freq= comment= cpu-freq= extra= gpu-bind= gpu-freq= gres-flags= hint= mem-bind= -k/no-kill?
        -F/nodefile= ntasks-per-core= ntasks-per-socket= -s/oversubscribe power= priority= profile= spread-job
        oom-kill-step? propagate? segment= stepmgr threads-per-core= tres-bind= use-min-nodes""",
    Treatment.REFUSED: """
        bb= bbf= container= deadline= gid= gpus-per-socket= tres-per-task= uid=""",
}
_OF_SBATCH = {
    Treatment.HONOURED: "-a/array= -H/hold ignore-pbs no-requeue parsable requeue -W/wait wrap=",
    Treatment.UNUSED: "batch= get-user-env? kill-on-invalid-dep= -w/nodelist= wait-all-nodes=",
    Treatment.REFUSED: "export-file=",
}
_OF_SRUN = {
    Treatment.HONOURED: """
        exact jobid= -K/kill-on-bad-exit? -l/label mpi= multi-prog -w/nodelist= overlap -r/relative=
        -u/unbuffered -W/wait= external-launcher""",
    Treatment.UNUSED: """
        accel-bind= cpu-bind= cpu_bind= -X/disable-status msg-timeout= quit-on-interrupt resv-ports?
        slurmd-debug= -T/threads=""",
    Treatment.REFUSED: """
        bcast? bcast-exclude= compress? epilog= het-group= -H/hold -I/immediate? -Z/no-allocate
        -E/preserve-env prolog= pty send-libs? task-epilog= task-prolog= x11?""",
}
_SYNONYMS = {
    "tasks-per-node": "ntasks-per-node",
    "cluster": "clusters",
    "cpu_bind": "cpu-bind",
    "usage": "help",
    "external-launcher": "overlap",
}

# Each of these flags has a variable of the same name, after SBATCH_ or SLURM_.
_SBATCH_NAMESAKES = """
    account acctg-freq batch clusters constraint container core-spec cpus-per-gpu delay-boot distribution
    error exclusive export get-user-env gpu-bind gpu-freq gpus gpus-per-node gpus-per-task gres gres-flags
    hint ignore-pbs input job-name mem-bind mem-per-cpu mem-per-gpu network no-kill no-requeue open-mode
    output overcommit partition power profile qos requeue reservation signal spread-job thread-spec
    threads-per-core use-min-nodes wait wait-all-nodes wckey"""
_SBATCH_VARIABLES = {"SBATCH_ARRAY_INX": "array", "SBATCH_MEM_PER_NODE": "mem", "SBATCH_TIMELIMIT": "time"}
_SRUN_NAMESAKES = "distribution exact open-mode overcommit overlap wait"
_SRUN_VARIABLES = {
    "SLURM_EXPORT_ENV": "export",
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
    "SLURM_LABELIO": "label",
    "SLURM_MPI_TYPE": "mpi",
    "SLURM_STDERRMODE": "error",
    "SLURM_STDINMODE": "input",
    "SLURM_STDOUTMODE": "output",
    "SLURM_UNBUFFEREDIO": "unbuffered",
    "SRUN_CPUS_PER_TASK": "cpus-per-task",
    "SRUN_EXPORT_ENV": "export",
}


class SlurmFlag(NamedTuple):
    """One flag of `sbatch` or `srun`, under its long name."""

    name: str
    takes: str
    """As in the tables: "=", "?" or nothing."""
    treatment: Treatment


class Given(NamedTuple):
    """One use of a flag."""

    flag: SlurmFlag
    value: str | None
    place: str
    """Its file and line, or its variable. It is empty for the command line."""

    def error(self, problem: object) -> InputError:
        return _error(self.place, f"--{self.flag.name}: {problem}")

    @property
    def word(self) -> str:
        return f"--{self.flag.name}" if self.value is None else f"--{self.flag.name}={self.value}"


class FlagTable:
    """The flags of one command."""

    def __init__(
        self, own: Mapping[Treatment, str], prefix: str, namesakes: str, variables: Mapping[str, str]
    ) -> None:
        self._by_name: dict[str, SlurmFlag] = {}
        self._by_letter: dict[str, SlurmFlag] = {}
        for treatment, text in (*_OF_BOTH.items(), *own.items()):
            for letter, name, takes in re.findall(r"(?:-(\w)/)?([\w-]+)([=?]?)", text):
                self._by_name[name] = self._by_letter[letter] = SlurmFlag(
                    _SYNONYMS.get(name, name), takes, treatment
                )
        self._variables = {prefix + name.upper().replace("-", "_"): name for name in namesakes.split()}
        self._variables |= variables

    def split(self, words: Sequence[tuple[str, str]]) -> tuple[list[Given], list[tuple[str, str]]]:
        """The flags at the head of `words`, and the words after them. Each word comes with its place."""
        given: list[Given] = []
        rest = iter(words)
        for word, place in rest:
            if word == "--":
                break
            if not word.startswith("-") or word == "-":
                return given, [(word, place), *rest]
            for flag, value in self._long(word, place) if word.startswith("--") else self._short(word, place):
                if value is None and flag.takes == "=":
                    value = next(rest, (None,))[0]
                given.append(Given(flag, value, place))
                if flag.takes != "?" and (value is None) == bool(flag.takes):
                    raise given[-1].error("it needs a value" if flag.takes else "it takes no value")
        return given, list(rest)

    def in_variables(self, environ: Mapping[str, str]) -> Iterator[Given]:
        for variable, name in self._variables.items():
            if (value := environ.get(variable)) is None:
                continue
            flag = self._by_name[name]
            if flag.takes:
                yield Given(flag, value if flag.takes == "=" else value or None, variable)
            elif re.fullmatch(r"(?i)|yes|0*[1-9][0-9]*", value):
                yield Given(flag, None, variable)

    def _long(self, word: str, place: str) -> Iterator[tuple[SlurmFlag, str | None]]:
        """A name may be cut short, as long as it stands for only one flag."""
        name, equals, value = word[2:].partition("=")
        names = [name] if name in self._by_name else [each for each in self._by_name if each.startswith(name)]
        if len(flags := {self._by_name[each] for each in names}) > 1:
            raise _error(place, f"option '--{name}' is ambiguous: it could be --{' or --'.join(names[:6])}")
        if not flags:
            hint = f"; did you mean --{near}?" if (near := nearest(name, self._by_name)) else ""
            raise _error(place, f"unrecognized option '--{printable(name, 80)}'{hint}")
        yield flags.pop(), value if equals else None

    def _short(self, word: str, place: str) -> Iterator[tuple[SlurmFlag, str | None]]:
        for end, letter in enumerate(word[1:], 2):
            if (flag := self._by_letter.get(letter)) is None:
                raise _error(place, f"unrecognized option '-{printable(letter)}'")
            if flag.takes:
                yield flag, word[end:] or None
                return
            yield flag, None


def _error(place: str, problem: str) -> InputError:
    return InputError(f"{place}: {problem}" if place else problem)


SBATCH = FlagTable(_OF_SBATCH, "SBATCH_", _SBATCH_NAMESAKES, _SBATCH_VARIABLES)
SRUN = FlagTable(_OF_SRUN, "SLURM_", _SRUN_NAMESAKES, _SRUN_VARIABLES)
"""The variables that repeat a job's own size are not read: a step finds that in the job's `Shape`."""
