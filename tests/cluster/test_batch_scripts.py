"""The same batch scripts under real Slurm and under Pilotage, which must not be told apart."""

import json
import os
import re
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from commands import pilotage  # noqa: F401 (a fixture)
from pilotage.client import Client
from pilotage.core.errors import InputError
from pilotage.inputs.formats.batch_script.reading import read_sbatch
from pilotage.inputs.formats.batch_script.values import as_mebibytes, as_seconds
from waiting import wait_until

# Slurm's own plumbing, and what names the site.
NOT_COMPARED = (
    "CONF|CLUSTER_NAME|GET_USER_ENV|JOB_PARTITION|NODE_ALIASES|TASK_PID|TOPOLOGY_.*|WORKING_CLUSTER|"
    "(JOB_)?NODELIST|JOB_GPUS"
)
VARIABLES = (
    f"env | grep -E '^(SLURM_|ENVIRONMENT=|OMP_|MY_)' | grep -vE '^SLURM_({NOT_COMPARED})=' |"
    " sed -E 's/(JOB_?ID=)/\\1@/' | sort"
)
TALK = "echo out $SLURM_ARRAY_TASK_ID; echo err >&2; echo more"
CASES = {
    "plain": ("", VARIABLES),
    "sized": ("-c 2 --mem=100M -J 'two words' -A acc --open-mode=append", VARIABLES),
    "tasks": ("-N1 -n2 -c2 --mem-per-cpu=10", VARIABLES),
    "per-node": ("-N1 --ntasks-per-node=2 --overcommit", VARIABLES),
    "gpus": ("-N1 --gres=gpu:1 --cpus-per-gpu=2 --mem-per-gpu=50", VARIABLES),
    "steps": ("--array=0-4:2,9%2", VARIABLES),
    "doubled": ("--array=5,1,3,1", VARIABLES),
    "export-all": ("--export=ALL,MY_A=inner,MY_C='1,2'", VARIABLES),
    "export-some": ("--export=MY_A,MY_C=3", VARIABLES),
    "export-none": ("--export=NONE", f"{VARIABLES}; echo $HOME $USER; type -t sed"),
    "both-streams": ("", TALK),
    "only-error": ("-e err-@%j", TALK),
    "patterns": ("-J nm -o '@%A-%a-@%J-%N-%n-%s-%3t-%u-%3x-%%-%z-%3z-%'", TALK),
    "array-patterns": ("-a 8-10 -o @%A_%3a.out -e @%j.err", TALK),
    "no-symbols": (r"-o a\\%j", TALK),
    "discarded": ("-o /dev/null -e none", TALK),
    "appended": ("-a 1-3%1 -o old.txt --open-mode=append", TALK),
    "truncated": ("-a 1-3%1 -o old.txt", TALK),
    "same-file": ("-o both -e ./both --open-mode=append", TALK),
    "own-output": ("-o log", "echo first; cp log copy; test -f /dev/stdout && echo a file"),
    "chdir": ("-D sub -o here -i ../old.txt", "pwd; echo $SLURM_SUBMIT_DIR; cat"),
    "arguments": ("", "printf '<%s>' \"$@\"; basename $0; test -x $0 && echo runnable; cat"),
    "no-pipefail": ("", "false | true; echo $?\n#SBATCH -o late"),
}
ARGUMENTS = ["a b", "{index}", "$HOME", "-x", "", "a|b"]


def files_in(folder):
    """By name. An ID, which follows @ or `slurm-`, is replaced by the index of the task that has it."""
    tasks = dict(line.split("=") for line in (folder / "ids").read_text().split())

    def without_ids(text):
        text = text.replace(str(folder), "FOLDER")
        return re.sub(r"(@|slurm-)(\d+)", lambda found: f"{found[1]}[{tasks[found[2]]}]", text)

    paths = (path for path in folder.rglob("*") if path.is_file() and path.name not in ("ids", "job.sh"))
    return {without_ids(str(path)): without_ids(path.read_text()) for path in paths}


@pytest.mark.filterwarnings("ignore:Not applied", "ignore:The #SBATCH in line")
def test_scripts_leave_the_same_files(slurm, pilotage, monkeypatch):  # noqa: F811
    monkeypatch.setenv("MY_A", "outer")
    monkeypatch.setenv("MY_B", "outer")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    pilotage.start_matcher()
    with Client(pilotage.state) as client:
        for name, (flags, body) in CASES.items():
            for side in ("slurm", "ours"):
                (folder := pilotage.folder / side / name).joinpath("sub").mkdir(parents=True)
                monkeypatch.chdir(folder)
                note_id = f"echo $SLURM_JOB_ID=$SLURM_ARRAY_TASK_ID >> {folder.parent}/ids"
                (folder / "job.sh").write_text(f"#!/bin/bash\n#SBATCH {flags}\n{note_id}\n{body}\n")
                (folder / "old.txt").write_text("from before\n")
                if side == "slurm":
                    slurm.run("sbatch", "job.sh", *ARGUMENTS, cwd=folder)
                else:
                    client.submit_file("job.sh", ARGUMENTS)
    pilotage("run", "-j", 4, env={"PILOTAGE_CONFIG_GPUS": "2", "CUDA_VISIBLE_DEVICES": "0,1"})
    wait_until(lambda: not slurm.run("squeue", "--noheader"), 150, "Slurm's jobs to end")

    ours, slurms = files_in(pilotage.folder / "ours"), files_in(pilotage.folder / "slurm")
    assert len(slurms) > 2 * len(CASES)
    assert ours.keys() == slurms.keys()
    assert {name: (text, slurms[name]) for name, text in ours.items() if text != slurms[name]} == {}


def test_in_an_allocation_each_task_is_a_job_of_its_own(site):
    site.write("job.sh", f"#!/bin/bash\n#SBATCH -a 1-2 -t 60 -o out.%a\n{VARIABLES}\n")
    lines = "pilotage run job.sh; echo refused with $?; pilotage run job.sh --min-time 0"
    allocation = site.sbatch(lines, "-N2", "-n4", "--mem=500", "-t10", "--array=7")
    said = site.ended(allocation, 0).output
    assert re.search(r"(?s)asks for 1h, but the allocation has (9m|10m).*--min-time.*refused with 2", said)
    seen = dict(line.split("=", 1) for line in (site.folder / "out.2").read_text().splitlines())
    assert int(seen["SLURM_JOB_ID"].removeprefix("@")) > 2**26
    assert (seen["SLURM_ARRAY_TASK_MAX"], seen["SLURM_NNODES"], seen["SLURM_JOB_NAME"]) == (
        "2",
        "1",
        "job.sh",
    )
    assert not seen.keys() & {"SLURM_NTASKS", "SLURM_MEM_PER_NODE", "SLURM_STEP_ID", "SLURM_OVERLAP"}


def test_a_fleet_takes_its_arguments_from_a_script(site):
    site.write("job.sh", "#!/bin/sh\n#SBATCH -p nowhere -A lab --gres=gpu:1 -c 2 -t 60\ntrue\n")
    adding = "fleet", "add", "--walltime", "10m", "--script", "job.sh"
    assert "partition" in site(*adding, exit_code=2).stderr
    site.start_matcher()
    assert "1 GPU" in site(*adding, "--", "--partition=main").stdout
    arguments = json.loads(site("fleet", "list", "--json").stdout)["sbatch_args"]
    assert arguments == ["--partition=nowhere", "--account=lab", "--gres=gpu:1", "--partition=main"]
    assert "asks for 1h, but the allocation has 10m" in site("submit", "job.sh").stderr


PIECES = ["a", "b=c", "#", r"\#", r"\\", r"\"", "\\ ", '"x y"', "'#z'", r'"\""', '"\'"', '"', "$v", "%j", "é"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=3).map(lambda pieces: "w" + "".join(pieces))
CLOCKS = st.lists(st.integers(0, 99).map(str), min_size=1, max_size=4).map(":".join)
TIMES = CLOCKS | st.tuples(st.sampled_from(["0-", "2-"]), CLOCKS).map("".join) | st.just("1h")
SIZES = st.tuples(st.integers(1, 3000).map(str), st.sampled_from(["", "K", "m", "MB", "kb", "B", ".5M"]))
FLAGS = st.one_of(
    st.tuples(st.sampled_from(["-J", "-J ", "--job-name=", "--job ", "--comment=", "-OJ "]), TEXTS),
    st.tuples(st.sampled_from(["-t", "-t\t", "--time=", "--time ", "--tim="]), TIMES),
    st.tuples(st.sampled_from(["--mem=", "--mem ", "--mem-per-cpu="]), SIZES.map("".join)),
    st.tuples(st.sampled_from(["-c", "-c=", "--cpus-per-t=", "--cpus="]), st.sampled_from("0123x")),
).map("".join)
LINES = st.one_of(
    *[st.lists(FLAGS, max_size=2).map(lambda flags: "#SBATCH " + " ".join(flags))] * 3,
    st.tuples(st.sampled_from(["##SBATCH ", "# SBATCH ", " #SBATCH ", "#SBATCH\t", "#sbatch "]), FLAGS).map(
        "".join
    ),
    st.sampled_from(["", " \t", "# note", "  # note", "true", "#SBATCH --no-such-flag"]),
)


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(LINES, max_size=4))
def test_directives_are_read_as_sbatch_reads_them(slurm, lines):
    script = os.fsencode("\n".join(["#!/bin/sh", *lines, "true\n"]))
    asked = subprocess.run(["sbatch", "-v", "--test-only"], input=script, env=slurm.env, capture_output=True)
    said = os.fsdecode(asked.stderr)
    try:
        request = read_sbatch([], {}, b"/", lambda path: script)
    except InputError as error:
        assert "end of defined options" not in said or "exclusive" in said, error
        return
    assert "end of defined options" in said, said
    options = dict(re.findall(r"(?m)^sbatch: ([a-z-]+) +: (.*)$", said))
    for flag in ("job-name", "comment", "cpus-per-task"):
        assert options.get(flag) == (request.given[flag].value if flag in request.given else None)
    assert as_seconds(options.get("time", "0")) == request.time
    for flag, size in (("mem", request.mem), ("mem-per-cpu", request.mem_per_cpu)):
        assert (as_mebibytes(options[flag]) if flag in options else None) == size
