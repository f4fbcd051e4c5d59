"""A fleet whose allocations are on the matcher's own machine."""

from commands import pilotage  # noqa: F401
from waiting import wait_until

ADD = ("fleet", "add", "--backend", "local", "--walltime", "10m")


def wait_for_the_allocations_end(commands):
    """Its job can be Done before the fleet has stored the allocation."""
    wait_until(
        lambda: [each["state"] for each in commands.look("fleets")[0]["allocations"][:1]] == ["ended"], 60
    )


def test_it_starts_a_pilot_while_jobs_wait_and_ends_it_when_none_do(pilotage):  # noqa: F811
    pilotage.start_matcher()
    pilotage(*ADD, "--idle-timeout", "1s", "--cpus", 1)
    pilotage.submit("--", "true")
    pilotage.wait_for(1, "Done")
    wait_for_the_allocations_end(pilotage)
    [allocation] = pilotage.look("fleets")[0]["allocations"]
    assert allocation["reason"] == "idle for 1s"


def test_it_cannot_have_two_allocations_on_the_same_cpus(pilotage):  # noqa: F811
    assert "one allocation of one node" in pilotage(*ADD, "--max-allocations", 2, exit_code=2).stderr


def test_its_allocation_is_not_called_a_job_of_slurm(pilotage):  # noqa: F811
    pilotage.start_matcher()
    pilotage(*ADD, "--idle-timeout", "5s", "--cpus", 1)
    pilotage.submit("--", "true")
    wait_until(lambda: "Running as allocation " in pilotage("fleet", "list").stdout, 60)
    said = pilotage("matcher", "stop").stderr
    assert "scancel" not in said and "to end them now: kill " in said
    pilotage.start_matcher()
    wait_for_the_allocations_end(pilotage)


def test_modify_changes_only_what_it_is_given(pilotage):  # noqa: F811
    pilotage.start_matcher()
    pilotage(*ADD, "--idle-timeout", "1s", "--cpus", 1, "--tag", "it's")
    said = pilotage("submit", "--cpus", 2, "--tag", "it's", "--time", "15m", "--", "true").stderr
    assert "No fleet can ever run job 1" in said
    assert "say what to change" in pilotage("fleet", "modify", exit_code=2).stderr
    assert "no arguments" in pilotage("fleet", "modify", 1, "--", "-px", exit_code=2).stderr
    pilotage("fleet", "modify", "--cpus", 2, "--walltime", "20m", env={"PILOTAGE_CONFIG_TAGS": "other"})
    pilotage.wait_for(1, "Done")
    wait_for_the_allocations_end(pilotage)
    [fleet] = pilotage.look("fleets")
    assert (fleet["walltime"], fleet["idle_timeout"], fleet["node"]["cpus"]) == (1200, 1, 2)
