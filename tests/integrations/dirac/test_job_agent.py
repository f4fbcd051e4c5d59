"""DIRAC's own JobAgent drives the computing element."""

import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(900)  # The first test to run installs DIRAC.


def test_a_killed_worker_loses_every_result_of_the_stock_pool_and_costs_ours_one_reschedule(scenario):
    stock, ours = scenario("killed_worker", "Pool"), scenario("killed_worker", "Pilotage")

    assert stock["results"] == {}
    assert (stock["finalize"], stock["unaccounted"]) == ("hangs", ["102", "103", "104"])
    assert stock["rescheduled"] == [101]  # With the error of job 104, which never ran.
    assert (stock["orphan"], 104 in stock["done"]) == (True, False)

    assert ours["results"] == {"101": True, "102": False, "103": True}
    assert (ours["finalize"], ours["unaccounted"]) == ("returns", [])
    assert ours["rescheduled"] == [102]
    assert "its worker died" in ours["states"]["102"]
    assert (ours["orphan"], ours["done"]) == (False, [101, 103, 104])


def test_each_ending_of_a_wrapper_reaches_its_own_job(scenario):
    found = scenario("endings")
    assert (
        found["states"].pop("7").startswith("Rescheduled: Pilotage cannot start job 7: it needs 9 processors")
    )
    assert found["states"] == {
        "1": "Matched",  # The wrapper reports Done itself.
        "2": "Rescheduled: job wrapper failed: exit code 255",
        "3": "Failed: Payload failed",
        "4": "Matched",  # The wrapper has rescheduled it.
        "5": "Rescheduled: job wrapper failed: exit code 137",
        "6": "Matched",  # The agent ignores a failure before Running.
    }
    assert sorted(found["rescheduled"]) == [2, 5, 7]
    assert (found["finalize"], found["done"], found["left"]) == ("returns", [], [])


def test_an_idle_agent_reads_no_result_until_it_ends(scenario):
    found = scenario("idle_agent")
    assert (found["while_idle"], found["rescheduled"]) == ([], [1])


def test_a_job_that_is_matched_again_gets_the_result_of_its_newest_run(scenario):
    found = scenario("matched_again")
    assert found["unread"] == {"OK": True, "Value": 4}
    assert (found["rescheduled"], found["done"], found["finalize"]) == ([1], [1], "returns")


def test_processors_are_offered_granted_and_told_to_the_payload(scenario):
    found = scenario("processors")
    assert found["granted"] == {"1": 1, "2": 2, "4": 3}
    assert found["offered"] == [6, 5, 3, 3]
    assert found["full"] == "Job Agent cycle complete with 3 running jobs"
    assert (found["rescheduled"], found["done"]) == ([3], [1, 2, 4])
    assert found["asked"] == [
        [["WholeNode"], ["6Processors"], ["MultiProcessor"], None],
        [["3Processors"], ["MultiProcessor"], None],
    ]


def test_the_proxy_is_private_renewed_and_removed(scenario):
    found = scenario("proxy")
    assert (found["mode"], found["content"], found["done"], found["kept"]) == ("600", "first", [1], False)


def test_a_submission_never_fails_and_its_error_is_stored_under_its_job(scenario):
    found = scenario("bad_submissions")
    assert found["answers"] == [{"OK": True, "Value": job} for job in "123"]
    assert "No such file" in found["errors"]["1"]
    assert "launch failed" in found["errors"]["2"]
    assert "'many'" in found["errors"]["3"]


def test_a_site_that_asks_for_containers_matches_nothing(scenario):
    found = scenario("one_job", "Pilotage/Singularity")
    assert (found["cycle"], found["states"], found["done"]) == ("CE Not Available", {}, [])
    assert Path(found["installed_at"]).resolve().parent.parent.name == "site-packages"


def test_an_installation_that_selects_another_ce_never_meets_pilotage(scenario):
    found = scenario("one_job", "Pool")
    assert (found["done"], found["extensions"], found["ours"]) == ([1], ["DIRAC"], [])


def test_pilotage_leaves_dirac_unimported_where_it_is_installed(dirac_python, tmp_path):
    (tmp_path / "job.jdl").write_text('Executable = "echo"; Arguments = "hello";')
    argv = [dirac_python, "-X", "importtime", dirac_python.with_name("pilotage"), "run", "job.jdl"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert done.stdout == "hello\n"
    assert "pilotage.inputs.formats.jdl" in imported
    assert not [name for name in imported if name.startswith("DIRAC")]
