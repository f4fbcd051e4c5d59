"""`--ranks` and Kubeflow's MPIJob, as far as the work that they describe."""

import pytest

from gang_rig import EXAMPLES
from pilotage.core.errors import InputError
from pilotage.core.model.resources import Resources
from pilotage.core.model.settings import Settings
from pilotage.core.model.spec import Mpi
from pilotage.inputs.options.job_options import job_options
from pilotage.inputs.work import array_work, command_work, file_work, table_work

EXAMPLE = (EXAMPLES / "mpijob.yaml").read_text()


def options(**values):
    return job_options(values, Settings())


@pytest.fixture
def read(tmp_path):
    def work(text, **values):
        (tmp_path / "job.yaml").write_text(text)
        return file_work(str(tmp_path / "job.yaml"), options(**values))

    return work


def test_needs_are_per_rank_and_the_launcher_has_none():
    given = options(ranks=8, ranks_per_node=2, mpi="Open MPI", cpus=3)
    template = array_work("1-3", ["./solve", "{index}"], given).stages[0].template
    assert template.mpi == Mpi(8, 2, "openmpi")
    assert [(role.name, role.replicas, role.per_pilot, role.resources) for role in template.roles] == [
        ("rank", 8, 2, Resources(cpus=3000)),
        ("launcher", 1, None, Resources()),
    ]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"ranks": 0}, "ranks"),
        ({"ranks_per_node": 2}, "it needs `ranks`"),
        ({"mpi": "mpich"}, "it needs `ranks`"),
        ({"ranks": 2, "mpi": "mpch"}, "mpich"),
        ({"ranks": 2, "image": "a.sif"}, "apptainer exec IMAGE"),
    ],
)
def test_bad_options_are_refused(values, cause):
    with pytest.raises(InputError, match=cause):
        command_work(["./solve"], options(**values))


@pytest.mark.parametrize("command", [["/usr/bin/mpirun", "./solve"], "mpiexec.mpich -n 2 ./solve"])
def test_a_launcher_is_refused_as_the_program(command):
    with pytest.raises(InputError, match="give the program itself"):
        command_work(command, options(ranks=2))


def test_a_column_may_give_the_ranks(tmp_path):
    (tmp_path / "cases.csv").write_text("mesh,n\na,2\nb,6\n")
    work = table_work(
        str(tmp_path / "cases.csv"), ["./solve", "{mesh}"], options(ranks="{n}", ranks_per_node=2)
    )
    assert [stage.template.roles[0].replicas for stage in work.stages] == [2, 6]


def test_ranks_are_refused_for_a_gang_and_an_mpijob(read):
    for text in ("jobs: {a: {ranks: 2, gang: {b: {run: x}}}}", EXAMPLE):
        with pytest.raises(InputError, match="not for a gang"):
            read(text, ranks=2)


def hostfile(work):
    (volume,) = work.stages[0].template.roles[-1].program.pod.volumes
    return next(file.content for file in volume.files if file.path == b"hostfile").decode()


def test_an_mpijob_is_idle_workers_and_a_leader(read):
    work = read(EXAMPLE)
    worker, launcher = work.stages[0].template.roles
    assert (worker.replicas, worker.resources.cpus) == (2, 2000)
    assert worker.program.pod.containers[0].command[0] == b"sleep"
    assert (launcher.leader, launcher.after, launcher.resources) == (True, ("worker",), Resources())
    assert hostfile(work) == "127.77.0.1 slots=2\n127.77.0.2 slots=2\n"
    assert work.notices == ()


def test_an_mpijobs_other_fields_are_honoured(read):
    more = "spec:\n  mpiImplementation: MPICH\n  runLauncherAsWorker: true\n  backoffLimit: 4\n"
    work = read(EXAMPLE.replace("spec:\n", more, 1))
    template = work.stages[0].template
    assert hostfile(work) == "localhost:2\n127.77.0.1:2\n127.77.0.2:2\n"
    assert (template.policy.retries, template.roles[-1].resources.cpus) == (4, 2000)


def test_a_workers_command_is_never_dropped_if_it_does_work(read):
    def with_command(command):
        return read(EXAMPLE.replace("[/usr/sbin/sshd, -De]", f"[bash, -c, '{command}']"))

    assert with_command("mkdir -p /run/sshd && /usr/sbin/sshd -D; sleep 9d").notices == ()
    with pytest.raises(InputError, match="Worker: its command cannot be honoured"):
        with_command("./prepare && /usr/sbin/sshd -D")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("replicas: 1", "replicas: 2", r"Launcher\.replicas: must be 1"),
        ("slotsPerWorker", "slotPerWorker", "slotsPerWorker"),
        ("Launcher:", "Master:", "Master"),
        ("activeDeadlineSeconds: 600", "suspend: true", "nothing here would resume it"),
        ("{cpu: 2}", "{cpu: lots}", r"Worker\.template\.spec\.containers\[0\]\.resources"),
    ],
)
def test_a_bad_mpijob_is_refused_by_field(read, old, new, cause):
    with pytest.raises(InputError, match=cause):
        read(EXAMPLE.replace(old, new))
