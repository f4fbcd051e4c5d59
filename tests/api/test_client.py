"""`pilotage.Client`, with a real matcher and pilot."""

import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest

from commands import PATIENCE, Pilotage
from pilotage import Client, InputError, JobError, PilotageError
from waiting import wait_until

GATE = "until test -e {}; do sleep 0.02; done"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Pilotage(tmp_path_factory.mktemp("service")) as commands:
        commands.start_matcher()
        commands.start_pilot("--cpus", 4)
        yield commands


@pytest.fixture
def client(service, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Client(dir=service.state) as client:
        yield client


def test_a_job_has_its_record_and_its_output(client, tmp_path):
    job = client.submit(["printf", "%s|", "a b", "{index}", 3, tmp_path], cpus=4, retries=1, time=600)
    record = job.wait(timeout="2m")
    assert (record.state, record.resources, record.time) == ("Done", {"cpus": 4}, 600)
    assert job.logs() == f"a b|{{index}}|3|{tmp_path}|"
    assert record == job.record() == client.job(job.id)


def test_a_failed_job_is_retried_with_other_needs(client, tmp_path):
    job = client.submit("test -e mended || { echo broken >&2; exit 7; }")
    assert (job.wait().exit_code, job.logs(stderr=True)) == (7, "broken\n")
    (tmp_path / "mended").touch()
    assert job.retry(cpus=2, mem="64M", time=timedelta(minutes=5))
    record = job.wait()
    assert (record.state, record.resources, record.time) == ("Done", {"cpus": 2, "mem": 64 * 2**20}, 300)
    assert not job.retry()


def test_a_timeout_leaves_the_job_and_cancel_kills_it(client):
    job = client.submit(["sleep", "600"])
    with pytest.raises(TimeoutError):
        job.wait(timeout=0.05)
    with pytest.raises(TimeoutError):
        next(client.as_completed(job, timeout=0.05))
    assert job.cancel()
    assert job.wait().state == "Killed"
    assert not job.cancel()


def test_many_commands_of_every_shape_make_one_batch(client):
    batch = client.submit_many(["echo $((1 + 1))", ["echo", "$HOME"], ["echo", "a", "b"], "echo\necho x"])
    assert [(record.batch, record.index) for record in batch.wait()] == [
        (batch.number, n) for n in (1, 2, 3, 4)
    ]
    assert [job.logs() for job in batch] == ["2\n", "$HOME\n", "a b\n", "\nx\n"]
    assert batch[-1].id == batch[0].id + 3


def test_arrays_tables_and_files(client, tmp_path):
    (tmp_path / "rows.csv").write_text("word\nfile\n")
    (tmp_path / "tasks.txt").write_text("echo listed\n")
    batches = [
        client.submit_array(range(2, 7, 2), ["echo", "{index}"]),
        client.submit_table([{"word": "a; b", "n": 1}, {"n": 2, "word": "c"}], ["echo", "{word}", "{n}"]),
        client.submit_table("rows.csv", ["echo", "{word}"]),
        client.submit_file(tmp_path / "tasks.txt"),
    ]
    assert client.wait(batches).all_done
    assert b"".join(client.logs(batches)) == b"2\n4\n6\na; b 1\nc 2\nfile\nlisted\n"
    assert client.submit_file("tasks.txt", resume=True).ids == batches[-1].ids


def test_items_grids_and_listed_indices(client, tmp_path):
    (tmp_path / "items").write_text("in/file.txt\n")
    batches = [
        client.submit_each([tmp_path / "a b.csv", "#c"], ["echo", "{stem}"]),
        client.submit_each("items", ["echo", "{name}"]),
        client.submit_grid({"n": range(2), "word": ["x,y"], "fixed": "z"}, ["echo", "{n}{word}{fixed}"]),
        client.submit_array([3, 9], ["echo", "{index}"]),
    ]
    assert client.wait(batches).all_done
    assert b"".join(client.logs(batches)) == b"a b\n#c\nfile.txt\n0x,yz\n1x,yz\n3\n9\n"
    assert "Done" in client.why(batches[0][0])
    assert client.forget(batches[0]) == 2


@pytest.mark.parametrize(
    "submit",
    [
        lambda client, value, **more: client.submit_many([["echo", value]], **more),
        lambda client, value, **more: client.submit_array([value], "true", **more),
        lambda client, value, **more: client.submit_each([value], ["echo", "{}"], **more),
        lambda client, value, **more: client.submit_grid({"n": [value]}, ["echo", "{n}"], **more),
        lambda client, value, **more: client.submit_table([{"n": value}], ["echo", "{n}"], **more),
    ],
)
def test_the_same_values_resume_and_other_values_leave_them_alone(client, submit):
    first = submit(client, 1, tag="nowhere")
    other = submit(client, 2, tag="nowhere", resume=True)
    assert [record.state for record in client.jobs([first, other])] == ["Waiting"] * 2
    assert submit(client, 1, tag="nowhere", resume=True).ids == first.ids
    client.cancel([first, other])


def test_ranks_make_gangs_of_a_list_too(client):
    batch = client.submit_many([["true"]], ranks=3, tag="nowhere")
    assert batch[0].record().resources == {"cpus": 3}
    batch.cancel()


def test_a_client_can_run_its_own_pilots(tmp_path):
    with Client(tmp_path / "state") as client:
        queued = client.submit(["true"], cpus=3)
        with client.running(cpus=3):
            assert queued.wait().state == "Done"
            left = client.submit(["sleep", "600"])
            wait_until(lambda: left.record().state == "Running", PATIENCE)
        assert (left.record().state, client.status().matcher.alive) == ("Waiting", False)
        assert [path.is_file() for path in client.profile(tmp_path / "profiles")] == [True, True]


def test_a_client_tends_the_service_and_its_fleets(slurm, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(slurm.conf))
    with Client(tmp_path) as client:
        try:
            assert client.start_matcher().alive
            number = client.add_fleet(["--cpus-per-task=2"], walltime="10m", max_allocations=2)
            client.resume_fleet(number)
            assert [(fleet.walltime, fleet.max_allocations) for fleet in client.fleets()] == [(600, 2)]
            client.remove_fleet(number)
            assert "active" not in [fleet.state for fleet in client.fleets()]
            assert {finding.check: finding.level for finding in client.doctor()}["matcher"] == "ok"
        finally:
            assert client.stop_matcher()
        assert not client.stop_matcher()


def test_dependencies_take_handles_ids_and_ranges(client, tmp_path):
    first, bad = client.submit_many([GATE.format("go"), "false"])
    waiting = [client.submit("true", after=after) for after in (first, [first.id], f"{first.id}-{first.id}")]
    assert client.submit("true", after=[first, bad]).wait().state == "Skipped"
    assert client.submit("true", after=[]).wait().state == "Done"
    assert list(client.select(waiting, state="Blocked")) == [job.id for job in waiting]
    (tmp_path / "go").touch()
    assert client.wait(waiting).all_done


def test_a_workflow_and_a_gang(client):
    flow = client.submit_workflow(
        {
            "join": {"run": "cat part0 part1", "after": ["make"], "time": 600},
            "make": {"run": "echo {index} > part{index}", "array": range(2), "pipefail": True},
        }
    )
    assert [(record.name, record.time) for record in flow.wait()][-1] == ("join", 600)
    gang = client.submit_gang(
        {"worker": {"run": "echo $PILOTAGE_RANK", "replicas": 2}, "boss": ["cat", "part1"]}, after=flow
    )
    assert (gang.wait().state, flow[-1].logs()) == ("Done", "0\n1\n")
    assert (gang.logs(container="worker"), gang.logs(container="boss")) == ("0\n1\n", "1\n")


def test_as_completed_follows_the_order_of_ending(client, tmp_path):
    batch = client.submit_many([GATE.format(name) for name in "abc"])
    endings = batch.as_completed(timeout=PATIENCE)
    for name, position in ("c", 2), ("a", 0), ("b", 1):
        (tmp_path / name).touch()
        assert next(endings).id == batch[position].id
    assert list(endings) == []


def test_a_thread_that_waits_holds_up_no_other(client, tmp_path):
    gated = client.submit(GATE.format("go"))

    def echo(number):
        job = client.submit(["echo", number])
        job.wait()
        return job.logs()

    with ThreadPoolExecutor(9) as threads:
        waiter = threads.submit(gated.wait, PATIENCE)
        assert list(threads.map(echo, range(24))) == [f"{number}\n" for number in range(24)]
        client.close()
        assert not waiter.done()
        (tmp_path / "go").touch()
        assert waiter.result().state == "Done"


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda client: client.submit("true", cpu=1), "did you mean 'cpus'"),
        (lambda client: client.submit([]), "the command is empty"),
        (lambda client: client.submit("true", after=10**6), "job 1000000, which does not exist"),
        (lambda client: client.submit_many("true"), "expected a list of commands"),
        (lambda client: client.submit(print), "use pilotage.Executor"),
        (lambda client: client.submit_array(range(0), "true"), "there must be some"),
        (lambda client: client.submit_table([{"a": 1}, {"b": 2}], ["true"]), "row 2 has the columns"),
        (
            lambda client: client.submit_workflow({"a": {"run": "x", "after": "b"}}),
            "^job 'a': after: unknown",
        ),
        (lambda client: client.submit_array(3, "true"), "a range, a list or text"),
        (lambda client: client.submit_grid({"n": []}, "true"), "combinations, not 0"),
        (lambda client: client.add_fleet(walltime="1h", nodes=0), "^nodes: "),
        (lambda client: client.cancel(None), "say which jobs"),
        (lambda client: client.cancel(1.5), "names no jobs"),
        (lambda client: client.wait(timeout="5"), "^timeout: "),
    ],
)
def test_a_mistake_is_named_and_queues_nothing(client, mistake, complaint):
    before = client.select()
    with pytest.raises(InputError, match=complaint):
        mistake(client)
    assert client.select() == before


@pytest.mark.parametrize("resume", [False, True])
def test_an_empty_list_is_an_empty_batch(client, tmp_path, resume):
    bystander = client.submit(["sleep", "600"])
    for each in (client, Client(tmp_path / "unused")):
        for batch in (each.submit_many(iter([]), resume=resume), each.submit_each([], "echo {}")):
            assert (len(batch), list(batch), batch.wait(check=True), batch.cancel()) == (0, [], [], 0)
            assert (list(batch.as_completed()), each.wait(batch).all_done, each.forget(batch)) == (
                [],
                True,
                0,
            )
    assert client.submit("true", after=client.submit_many([])).wait().state == "Done"
    assert bystander.cancel()


def test_a_lone_command_owes_its_output_too(client):
    record = client.submit("true", output="table.csv").wait()
    assert (record.state, record.reason) == ("Failed", "did not make its --output table.csv")


def test_a_checked_wait_raises_with_the_first_cause(client):
    jobs = {
        "a": {"run": "true"},
        "b": {"run": "echo no input >&2; exit 3"},
        "c": {"run": "true", "after": "b"},
    }
    batch = client.submit_workflow(jobs)
    with pytest.raises(JobError, match=r"(?s)^2 of 3 jobs .* \(b\) is Failed: .*3.*no input$"):
        client.wait(batch, check=True)
    with pytest.raises(JobError, match=rf"^Job {batch[2].id} \(c\) is Skipped: "):
        batch[2].wait(check=True)
    assert batch[0].wait(check=True).state == "Done"


def test_numpys_numbers_and_booleans_are_options(client):
    options = {"cpus": np.int64(2), "time": np.int32(60), "priority": np.uint8(3), "at_most_once": np.True_}
    job = client.submit(["echo", np.int64(7), np.float32(0.1)], mem=np.int64(200), **options)
    record = job.wait(np.int64(PATIENCE))
    assert (record.resources["cpus"], record.time, record.priority, job.logs()) == (2, 60, 3, "7 0.1\n")
    assert client.job(np.int64(job.id)) == record
    assert client.why(np.int64(job.id)) == job.why()
    batch = client.submit_grid({"n": np.arange(2)}, ["echo", "{n}"], pipefail=np.False_)
    assert [each.params for each in batch.wait()] == [{"n": "0"}, {"n": "1"}]
    flow = client.submit_workflow({"a": {"run": "true", "time": np.int64(9), "at_most_once": np.True_}})
    assert flow.wait()[0].time == 9
    with pytest.raises(InputError, match=r"^cpus: "):
        client.submit("true", cpus=np.True_)


def test_a_views_options_add_up_and_leave_the_client_alone(client):
    view = client.with_options(cpus=2, env={"A": "a"}).with_options(env={"B": "b"}, priority=1)
    job = view.submit("echo $A$B", priority=2)
    assert (job.wait().resources, job.record().priority, job.logs()) == ({"cpus": 2}, 2, "ab\n")
    assert client.submit("true").wait().resources == {"cpus": 1}
    with pytest.raises(InputError, match="did you mean 'cpus'"):
        client.with_options(cpu=1)


def test_no_handles_mean_no_jobs(client):
    job = client.submit(["sleep", "600"])
    assert (client.cancel([]), client.wait([]).total, list(client.as_completed([]))) == (0, 0, [])
    assert job.cancel()


def test_waiting_goes_on_through_a_restart_of_the_matcher(pilotage, monkeypatch):
    monkeypatch.setenv("PILOTAGE_CONFIG_REQUEST_TIMEOUT", "2m")
    matcher = pilotage.start_matcher()
    pilotage.start_pilot()
    with Client(pilotage.state) as client, ThreadPoolExecutor(2) as threads:
        job = client.submit(GATE.format("go"), cwd=pilotage.folder)
        from_before = threads.submit(job.wait)
        wait_until(lambda: job.record().state == "Running", PATIENCE)
        matcher.kill()
        matcher.wait()
        from_the_gap = threads.submit(lambda: next(client.as_completed(job)))
        pilotage.write("go", "")
        pilotage.start_matcher()
        assert from_before.result().state == from_the_gap.result().state == "Done"
        assert len(job.record().attempts) == 1
        assert client.submit("true").wait().state == "Done"


def test_waiting_where_there_never_was_a_matcher_is_an_error(tmp_path):
    with Client(tmp_path) as client, pytest.raises(PilotageError, match="no matcher is running"):
        client.submit("true").wait()


def test_a_client_loads_nothing_for_submitting_or_calling(programs):
    loaded = programs.run(
        sys.executable, "-P", "-c", "import pilotage, sys; pilotage.Client().status(); print(*sys.modules)"
    )
    heavy = {
        "cloudpickle",
        "yaml",
        "concurrent.futures",
        "pilotage.handles",
        "pilotage.inputs.options.job_options",
    }
    assert heavy.isdisjoint(loaded.split())
