"""Reading batch scripts. tests/cluster/test_batch_scripts.py compares the same with real Slurm."""

import os
import re

import pytest
from msgspec.structs import replace

from pilotage.core.errors import InputError
from pilotage.core.model.batch_job import Shape, TimeWarning
from pilotage.core.model.resources import Resources
from pilotage.core.model.spec import Array
from pilotage.core.payload.file_patterns import JobNames, expand_pattern
from pilotage.inputs.formats.batch_script import batch_work
from pilotage.inputs.formats.batch_script.allocation import fleet_arguments, time_problem
from pilotage.inputs.formats.batch_script.reading import read_sbatch, read_srun
from pilotage.inputs.work import file_work

MIB = 2**20


def script(*directives):
    return "#!/bin/bash\n" + "".join(f"#SBATCH {line}\n" for line in directives) + "./sim\n"


@pytest.fixture
def read(saved, options):
    return lambda *directives, **values: file_work(saved("job.sh", script(*directives)), options(**values))


def template_of(work):
    (stage,) = work.stages
    return stage.template


@pytest.mark.parametrize(
    ("flags", "cpus", "mem", "gpus"),
    [
        ("", 1, 0, 0),
        ("-c4 --mem 2G", 4, 2048, 0),
        ("-N1 -n3 -c2 --mem-per-cpu=100", 6, 600, 0),
        ("--mem=1500K", 1, 2, 0),
        ("--mem=0", 1, 0, 0),
        ("--gres=gpu", 1, 0, 1),
        ("--gres=gpu:a100:2 --cpus-per-gpu=3 --mem-per-gpu=1G", 6, 2048, 2),
        ("-N1 -G v100:2", 1, 0, 2),
        ("-N1 -n2 --gpus-per-task=2", 2, 0, 4),
    ],
)
def test_size(read, flags, cpus, mem, gpus):
    assert template_of(read(flags)).needs.resources == Resources(cpus * 1000, mem * MIB, gpus * 1000)


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        ("5", 5),
        ("5:01", 6),
        ("1:00:00", 60),
        ("1-2", 1560),
        ("1-0:30", 1470),
        ("0", None),
        ("UNLIMITED", None),
    ],
)
def test_time_is_in_whole_minutes(read, text, minutes):
    assert template_of(read(f"-t {text}")).needs.time == (minutes and minutes * 60)


def test_array_with_steps_and_a_throttle(read):
    work = read("--array=20,0-9:3,6%2")
    assert [index for bounds in work.stages[0].indices for index in range(*bounds)] == [0, 3, 6, 9, 20]
    assert (work.max_running, template_of(work).array) == (2, Array(count=5, min=0, max=20, step=3))


def test_policy_flags(read):
    template = template_of(read("--signal=B:usr1@90 --no-requeue --nice"))
    assert template.batch_job.signal == TimeWarning(10, 90, to_shell=True)
    assert (template.policy.at_most_once, template.needs.priority) == (True, -100)
    assert not template_of(read("--no-requeue", "--requeue")).policy.at_most_once


def test_command_line_beats_variables_which_beat_the_script():
    text = script("-J script -t 1 -c 2 --mem=1G").encode()
    environ = {"SBATCH_JOB_NAME": "variable", "SBATCH_TIMELIMIT": "2", "SBATCH_WAIT": "no"}
    request = read_sbatch(["-Jtyped", "--mem-per-cpu", "5"], environ, b"/", lambda path: text)
    assert (request.job_name, request.time, request.cpus_per_task) == (b"typed", 120, 2)
    assert (request.mem, request.mem_per_cpu, request.wait) == (None, 5, False)


def test_pilotages_options_beat_all(read):
    work = read(
        "-c8 --mem-per-cpu=1G -t 600 -J a -o x -D /tmp -a 1-9%4",
        cpus=2,
        mem="1G",
        time="90s",
        name="b",
        stdout="y",
        cwd="/",
        max_running=1,
    )
    template = template_of(work)
    assert (template.needs.resources, template.needs.time) == (Resources(2000, 1024 * MIB), 90)
    assert (template.name, template.program.stdout, template.program.cwd) == ((b"b",), (b"y",), (b"/",))
    assert template.batch_job.shape == Shape(cpus_per_task=2, mem=1024)
    assert work.max_running == 1


def test_flags_end_at_the_script_or_command(saved, tmp_path, options):
    saved("job", script())
    request = read_sbatch(["-c2", "job", "-c3", "x"], {}, bytes(tmp_path), None)
    assert (request.cpus_per_task, request.words) == (2, (bytes(tmp_path / "job"), b"-c3", b"x"))
    step = read_srun(["-ln2", "--cpu-bind=q", "ls", "-l"], {"SRUN_CPUS_PER_TASK": "3"})
    assert (step.label, step.ntasks, step.cpus_per_task, step.words) == (True, 2, 3, (b"ls", b"-l"))
    wrapped = batch_work(read_sbatch(["--wrap", "echo a"], {}, b"/", None), options())
    assert (template_of(wrapped).name, template_of(wrapped).batch_job.body) == ((b"wrap",), b"echo a\n")
    assert wrapped.key is None


def test_what_does_not_apply_is_named_once(read):
    (notice,) = read("-p a -A b", "-p c --mail-type=END").notices
    assert notice.endswith(": --partition, --account, --mail-type.")
    assert read("--gres=gpu:a100:2").notices[0].endswith(": the GPU type in --gres.")
    assert read("--gres=gpu:2").notices == read("-G 1").notices == ()
    assert read("--kill-on-invalid-dep=yes").notices == ()
    assert read("--kill-on-invalid-dep=no").notices[0].endswith(": --kill-on-invalid-dep.")


def test_a_late_directive_is_ignored_and_named(saved, options):
    work = file_work(saved("job.sh", "#!/bin/sh\n##SBATCH -c 3\ncd /\n#SBATCH -c 2\n"), options())
    assert template_of(work).needs.resources.cpus == 1000
    assert "line 4 is ignored" in work.notices[0]


def test_exclusive_takes_a_whole_pilot(saved, options):
    work = file_work(saved("job.sh", script("--exclusive")), replace(options(), pilot_cpus=6000))
    assert template_of(work).needs.resources.cpus == 6000


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--partiton=x", "unrecognized option '--partiton'; did you mean --partition?"),
        ("--cpus 2", "option '--cpus' is ambiguous"),
        ("-Y", "unrecognized option '-Y'"),
        ("--mem = 2G", "'2G' is not a flag"),
        ("--mem=$MEM", "--mem: '$MEM' is not a size"),
        ("--mem=1G --mem-per-cpu=1G", "--mem-per-cpu: it cannot be combined with --mem"),
        ("-t 1h", "--time: '1h' is not MINUTES"),
        ("-c 0", "--cpus-per-task: '0' is too small"),
        ("-J", "--job-name: it needs a value"),
        ("--requeue=1", "--requeue: it takes no value"),
        ("-J 'a", "the quote ' is not closed"),
        ("--array=9-1", "--array: the range '9-1' is empty"),
        ("--array=1-999999999999", "--array: 999,999,999,999 jobs are more than"),
        ("--gres=lscratch:10", "--gres: 'lscratch:10' is not honoured"),
        ("--begin=16:00", "--begin: '16:00' is not honoured"),
        ("--uid=me", "--uid: it is not honoured"),
        ("--container=/x", "--container: it is not honoured"),
        ("--signal=NOPE", "--signal: 'NOPE' is not a signal"),
        ("--test-only", "--test-only: sbatch would run nothing"),
        ("hetjob", "heterogeneous jobs are not honoured"),
        ("\u2013\u2013mem=1G", "'\u2013\u2013mem=1G' is not a flag"),
    ],
)
def test_a_bad_directive_is_refused_with_its_line(read, flags, cause):
    with pytest.raises(InputError, match=re.escape(f"job.sh, line 3: {cause}")):
        read("-N1", flags)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("#SBATCH -c 2\ntrue\n", "line 1: a batch script must start with #!"),
        ("#!/bin/sh\n#SBATCH -c 2\n#PBS -N x\ntrue\n", "line 3: sbatch would obey #PBS"),
        ("#!/bin/sh\n#SBATCH -c 2\n" + "true\n" * MIB, "larger than a batch script's limit"),
    ],
)
def test_a_bad_script_is_refused(saved, options, text, cause):
    with pytest.raises(InputError, match=cause):
        file_work(saved("job.sh", text), options())


def test_a_no_break_space_does_not_make_it_a_task_list(saved, options):
    with pytest.raises(InputError, match=r"line 2: .* is not a flag"):
        file_work(saved("job.sh", "#!/bin/sh\n#SBATCH\xa0-c2\na\nb\n"), options())


def test_a_bad_variable_is_refused_by_name(read, monkeypatch):
    monkeypatch.setenv("SBATCH_TIMELIMIT", "soon")
    with pytest.raises(InputError, match="SBATCH_TIMELIMIT: --time: 'soon'"):
        read("-t 5")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_script_saved_on_windows_is_the_same_script(read, saved, options, encoding):
    text = script("-c 2").replace("\n", "\r\n").encode(encoding)
    assert file_work(saved("job.sh", text), options()) == read("-c 2")


def test_only_a_batch_script_takes_arguments(saved, options):
    with pytest.raises(InputError, match="only a batch script takes arguments"):
        file_work(saved("tasks.txt", "true\n"), options(), ["x"])
    work = file_work(saved("bare.sbatch", "#!/bin/sh\na\nb\n"), options(), ["{index}"], array="1-2")
    assert template_of(work).program.argv == ((os.path.abspath(b"bare.sbatch"),), (b"{index}",))
    assert len(work.stages[0]) == 2


def test_patterns_of_a_step():
    names = JobNames(128, b"fit", b"me", node=b"n2", node_number=1, step=0, task=3)
    assert expand_pattern(b"%4J-%s-%2t-%n-%N-%x", names) == b"0128.0-0-03-1-n2-fit"


def test_a_padded_time_names_the_flag_that_runs_it(read):
    assert "asks for 2d, but the allocation has 1h" in time_problem(read("-t 2-0"), 3600)
    assert time_problem(read("-t 2-0", min_time="0"), 3600) is None
    assert time_problem(read("-t 2-0"), None) is time_problem(read("-t 59"), 3600) is None


def test_a_fleet_takes_what_chooses_an_allocation(saved):
    path = saved("job.sh", script("-p gpu -A 'my lab' -t 5 -c 2 -a 1-9 -o log -G a100:2"))
    assert fleet_arguments(path) == ["--partition=gpu", "--account=my lab", "--gpus-per-node=a100:2"]
