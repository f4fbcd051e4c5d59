"""The same jobs are submitted to Slurm and to us, and the same command lines must print the same."""

import json
import re
import shlex
import subprocess
from io import StringIO

import pytest

from commands import Pilotage
from pilotage import Client
from pilotage.integrations.slurm.dispatch import dispatch
from pilotage.integrations.slurm.invocation import Invocation
from slurm_cluster import running_cluster
from waiting import wait_until

# Each job's name, and its flags. Both sides have two nodes of four CPUs.
JOBS = {
    "ok": "--wrap true",
    "bad": "--wrap 'exit 3'",
    "shot": "--wrap 'kill -9 $$'",
    "arr": "-a 1-3 --wrap 'exit $((SLURM_ARRAY_TASK_ID == 2))'",
    "two": "-N2 -n2 --wrap 'exec sleep 600'",
    "running-with-a-long-name": "-t 1-2:03 -c2 --mem 2G --wrap 'exec sleep 600'",
    "thr": "-a 0-9%2 --wrap 'exec sleep 600'",
    "stopped": "--wrap 'exec sleep 600'",
    "held": "-d afterok:{two} --no-requeue --wrap true",
    "sparse": "-a 1-5:2,9 -d afterany:{two} --wrap true",
    "wide": "-a 1-99:2 -d afterany:{two} --wrap true",
    "holes": "-a 1-5 -d afterany:{two} --wrap true",
    "dropped": "-d afterany:{two} --wrap true",
}
COMMON = "--parsable -p main -A root -t 5 --mem 100"
# These differ by their nature, or with the order in which jobs were placed.
VARYING = {
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d": "TIME",
    r"\w{3} \w{3} \d\d \d\d:\d\d:\d\d \d{4}": "DATE",
    r"(?<![-:\d])(?<!ExitCode=)(?:00:0[0-4]|[0-4]):\d\d(?![:\d])|(?<=\|)1-02:0[0-3]:\d\d(?=\|left)": "SPAN",
    r"\bn[12]\b": "nX",
    r"n\[2,1\]": "n[1-2]",
    r"\bpilotage\b": "main",
}

SAME_TEXT = r"""
squeue -j {bad},{running},{held} -t all -o '%j|%8j|%.8j|%.3T|%5t x %u %U %P %a %q %C %c %D %m %l %r %Z%'
squeue -j {running} -O 'name:5,name:.8|,state:|,partition:0,username:.,numcpus,timelimit,minmemory'
squeue -j {running} -O cpus-per-task,numtasks,ntpernode,requeue,restartcnt,batchflag,exit_code,groupname
squeue -j {running} -o '%d %f %g %G %h %H %I %J %k %n %o %O %s %v %w %W %x %X %y %Y %z %b' --noconvert
squeue -j {running} -h -o %m --noconvert
squeue -o hello --job {held}
squeue -j {ok}
squeue -h -n nobody
squeue -h -p other
squeue -h -S j -o %j
sacct -j {running} -o jobname,state,workdir%5,account%-12,ncpus%-4,exitcode%2,partition,reqmem,timelimit,user
sacct -j {bad},{shot} -p -o jobname%5 -o State,ExitCode,DerivedExitCode,NNodes,AllocNodes,NTasks,Account
sacct -j {two} -XP --delimiter=, -o ncpus,nnodes,reqnodes,reqcpus,reqtres,timelimitraw,uid,group,qos
sacct -j {running} -Xn -o reqmem --noconvert
sacct -j {bad} -Xn -o reqmem --units=G
sacct -j {bad}.0 --format=Reason --noheader
sacct -n -X -s CD
sacct -n -X -s CD,F -S now-1hour
scancel {ok}
scancel -Q {ok}
scancel -n nobody
scancel -t RUNNING {held}
scancel {thr}_99
scontrol show hostnames a[08-11],b,c[1,3]
scontrol show hostlist a1,a2,a3,b,a09,a10,c1,c3
scontrol show hostlistsorted b,a2,a1,a10
scontrol show reservation
scontrol show node nowhere
sinfo -h -o '%a %l %L %s %p %c %D %F %A %z %r %h %g %f %E'
sinfo -h -N -o '%N %c'
sinfo -R
"""
# IDs differ in length, so spaces are not counted.
SAME_WORDS = r"""
squeue
squeue -l -t all
squeue --me -o %i -h -r -t all -n arr,thr,sparse,held
squeue -O JobArrayID,StateCompact,Reason -t R,PD,CD,F --me
squeue -t R,PD,CD,F -h -o '%i|%F|%K|%t|%T|%r|%R|%N|%B|%C|%D|%l|%M|%S|%e|%E|%V'
squeue -j {running} -h -o '%i|%L|left'
squeue --start -S i
squeue -j {thr}_5,{thr}_1 -o '%i %F %K'
squeue -j {thr}_99
squeue --user=root --states=R,S,CG --noheader --format=%i -r -S -i
squeue --format=%i|%T --states=all --noheader --name arr,bad
squeue -h -o %i -w n[1-2] -t r
sacct -j {ok},{bad},{shot},{stopped},{dropped},{held} -o jobid%20,jobname,partition,account,alloccpus,state%20
sacct -j {ok},{bad},{shot},{stopped},{dropped},{held} -P -o jobid,exitcode,nodelist,start,end,elapsed
sacct -o JobID,State,NodeList --parsable2 -j {arr} -j {thr} -j {sparse}
sacct -j {arr}_2 -bP
sacct -j {bad}.batch -nbP
sacct -n -j {ok},{bad} --format JobIDRaw,State,ExitCode -P -S 1970-01-01
sacct -XP --clusters all --noheader --format=JobIdRaw,State -S now-2days --endtime now --name ok,bad,held
sacct -nXP -o jobid -s CD,F -S now-1hour -E now
sacct -nXP -o jobid -s R
sacct -nXP -o jobid -s F -j {ok},{bad}
scontrol requeue {held}
scancel -s USR1 {ok}
sinfo -s
"""
FAILING = r"""
squeue --bogus
squeue -t nonsense
squeue -j abc
squeue 5
squeue -o %i -O name
sacct -o nonsense
sacct -s nonsense
sacct -S nonsense
sacct -S now+1hour
sacct -nu root -o Account%256 | tail -1
scancel
scancel abc
scancel -s NONSENSE {two}
scancel -t nonsense
scontrol nonsense
scontrol show nonsense
scontrol show job {thr}_99
scontrol requeue
"""


class Side:
    """Slurm's commands or ours, and the IDs that they gave to JOBS."""

    def __init__(self, run):
        self._run, self.ids = run, {}

    def __call__(self, line):
        return self._run(shlex.split(line.format_map(self.ids)))

    def submit_all(self):
        for name, flags in JOBS.items():
            exit_code, said, errors = self(f"sbatch {COMMON} -J {name} {flags}")
            assert exit_code == 0, errors
            self.ids[name.partition("-")[0]] = said.strip()

    def settle(self):
        self._await("squeue -h -t R,CD,F -o %t", "CD CD CD F F F R R R R R")
        for line in ("scancel -n stopped", "scancel {dropped}", "scancel {holes}_2 {holes}_[4-5]"):
            assert self(line) == (0, "", "")
        self._await("squeue -h -t CA,CG -n stopped,dropped -o %t", "CA CA")

    def await_accounts(self):
        states = "CANCELLED CANCELLED CANCELLED PENDING RUNNING RUNNING RUNNING RUNNING"
        self._await("sacct -n -o state%9 -j {stopped},{dropped},{thr}", states, "CANCELLE+", "CANCELLED")

    def _await(self, line, words, *spellings):
        def is_so():
            said = self(line)[1]
            return sorted((said.replace(*spellings) if spellings else said).split()) == words.split()

        wait_until(is_so, 60, f"{line} to print {words}")

    def scrubbed(self, text):
        for name, number in self.ids.items():
            text = re.sub(rf"\b{number}(?!\d)", f"<{name}>", text)
        for pattern, word in VARYING.items():
            text = re.sub(pattern, word, text)
        return text


@pytest.fixture(scope="module")
def sides(slurm_is_installed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("listings")
    cluster = running_cluster((4, 4), "22.05", "FirstJobId=7000001", accounting=True)
    with cluster as slurm, Pilotage(folder) as pilotage, Client(pilotage.state) as client:

        def real(argv):
            done = subprocess.run(argv, env=slurm.env, cwd=folder, capture_output=True, text=True)
            return done.returncode, done.stdout, done.stderr

        def ours(argv):
            out, err = StringIO(), StringIO()
            call = Invocation(argv[0], argv[1:], slurm.env, str(folder), out, err, client)
            return dispatch(call), out.getvalue(), err.getvalue()

        both = Side(real), Side(ours)
        both[0].submit_all()
        pilotage.start_matcher()
        for name in ("n1", "n2"):
            pilotage.start_pilot("--name", name, "--cpus", 4, "--mem", "8000M", env={"SLURMD_NODENAME": name})
        both[1].submit_all()
        for step in (Side.settle, Side.await_accounts):
            for side in both:
                step(side)
        yield both


def lines_of(text):
    return text.strip().splitlines()


@pytest.mark.parametrize("line", lines_of(SAME_TEXT))
def test_a_command_prints_slurms_very_text(sides, line):
    real, ours = (side(line) for side in sides)
    assert ours == real


@pytest.mark.parametrize("line", lines_of(SAME_WORDS))
def test_a_command_prints_slurms_words(sides, line):
    def words(side):
        exit_code, *texts = side(line)
        rows = [[" ".join(row.split()) for row in side.scrubbed(text).splitlines()] for text in texts]
        # We also list the tasks of `holes` that were cancelled, which Slurm forgets.
        rows[0] = [row for row in rows[0] if not re.search(r"<holes>_(\[2,4-5\]|[245])", row)]
        # Slurm's order among ended jobs is that of its table, and its accounting goes by the clock.
        is_ordered = not re.search(r"-t all|=all|CD,F|^sacct", line)
        return "\n".join([*(rows[0] if is_ordered else sorted(rows[0])), *rows[1], f"exit {exit_code}"])

    assert words(sides[1]) == words(sides[0])


@pytest.mark.parametrize("line", lines_of(FAILING))
def test_what_slurm_refuses_we_refuse(sides, line):
    real, (exit_code, printed, errors) = (side(line) for side in sides)
    assert (exit_code, printed) == (real[0], "") == (1, "")
    assert errors


@pytest.mark.parametrize(
    "job", ["{bad}", "{shot}", "{running}", "{two}", "{held}", "{stopped}", "{thr}", "{arr}_2"]
)
def test_show_job_has_slurms_keys_in_slurms_lines(sides, job):
    # These follow Slurm's own scheduling and configuration.
    differing = r" (LastSchedEval|Scheduler|AllocNode:Sid)=\S+|(?<=Priority=)\d+"
    differing += r"|(Accrue|Eligible)Time=\S+|,mem=\w+|(?<=^JobId=)\S+(?= Array)"
    real, ours = (
        re.sub(differing, "", side.scrubbed(side(f"scontrol show job {job}")[1]), flags=re.M)
        for side in sides
    )
    assert ours == real


@pytest.mark.parametrize("what", ["partition main", "node n1", "config"])
def test_other_descriptions_use_only_slurms_keys(sides, what):
    real, ours = (
        set(re.findall(r"(?:^| )(\w+) *=", side(f"scontrol show {what}")[1], re.M)) for side in sides
    )
    assert len(ours) >= 10
    assert ours <= real


@pytest.mark.parametrize("line", ["squeue --json", "sacct --json -j {ok},{shot},{running},{held}"])
def test_json_has_slurms_names_and_values(sides, line):
    def flat(value, path=""):
        if not isinstance(value, dict):
            return {path: value}
        return {
            key: leaf for name, each in value.items() for key, leaf in flat(each, f"{path}/{name}").items()
        }

    real, ours = (json.loads(side(line)[1]) for side in sides)
    assert (ours["meta"], ours["errors"]) == (real["meta"], real["errors"])
    varying = r"job_id|time(/(?!limit)\w+)?$|nodes$|host|cluster|standard_(out|err)"
    varying += "|tres_(req|alloc)|depend|steps|/reason"
    for name in ("ok", "shot", "running-with-a-long-name", "held"):
        theirs, mine = (
            flat(next(job for job in each["jobs"] if job["name"] == name)) for each in (real, ours)
        )
        assert mine.keys() <= theirs.keys()
        same = [key for key in mine if not re.search(varying, key)]
        assert {key: mine[key] for key in same} == {key: theirs[key] for key in same}


@pytest.mark.parametrize(
    "line", ["squeue -j {running} -s -o %j", "sacct -lP -j {bad}", "scontrol show job {bad}"]
)
def test_the_sites_ids_go_to_the_real_command_with_all_their_flags(sides, line):
    real, ours = sides
    assert ours(line.format_map(real.ids)) == real(line)


def test_a_list_of_both_kinds_of_id_gives_one_table(sides):
    real, ours = sides
    ids = ours.ids["two"], real.ids["two"]
    assert ours(f"squeue -o %i -u root -j {ids[1]},{ids[0]}") == (0, "JOBID\n{}\n{}\n".format(*ids), "")
    assert ours(f"squeue -ho %i -j {ids[0]},999") == (0, f"{ids[0]}\n", "")
    assert ours(f"sacct -XP -o jobid --name two -j {ids[1]} -j {ids[0]}") == (
        0,
        "JobID\n{}\n{}\n".format(*ids),
        "",
    )


def test_a_selection_cancels_only_our_jobs_and_an_id_its_own(sides):
    real, ours = sides
    for side in sides:
        side.ids["extra"] = side(f"sbatch {COMMON} -J extra -d afterany:{{two}} --wrap true")[1].strip()
    assert ours("scancel -u root -n extra") == (0, "", "")
    assert [side("squeue -h -n extra -o %t")[1] for side in sides] == ["PD\n", ""]
    assert ours(f"scancel --name extra {ours.ids['extra']} {real.ids['extra']}") == (0, "", "")
    assert real("squeue -h -n extra -o %t")[1] == ""


# This comes last, since it adds a job. The job waits for one that never ends.
CHANGES = r"""
squeue -h -j {paused} -o '%T %r %Q %K'
scontrol update JobId={paused} TimeLimit=10 ArrayTaskThrottle=3 Nice=5
scontrol update job {paused} timelimit=+2
squeue -h -j {paused} -o '%T %r %l %y %K'
scontrol release {paused}
scontrol hold {ok}
scontrol uhold {paused}
squeue -h -j {paused} -o '%T %r'
"""


def test_hold_release_and_update_do_as_slurms(sides):
    def story(side):
        said = side(f"sbatch {COMMON} --hold -a 1-4%2 -d afterany:{{two}} --wrap true")[1]
        side.ids["paused"] = said.strip()
        # Slurm says a refusal twice, in two forms.
        answers = ((code, out, errors.splitlines()[:1]) for code, out, errors in map(side, lines_of(CHANGES)))
        return [side.scrubbed(str(answer)) for answer in answers]

    assert story(sides[1]) == story(sides[0])
