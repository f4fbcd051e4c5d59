"""Real jobs that use more memory than they asked for."""

import sys

HOLD = "import sys, time; held = b'x' * (int(sys.argv[1]) << 20); time.sleep(1)"


def test_jobs_with_no_mem_take_turns_and_only_one_that_is_too_big_fails(pilotage):
    pilotage.start_matcher()
    pilotage.submit("--param", "mb=170,171,172,400", "--", sys.executable, "-IS", "-c", HOLD, "{mb}")
    pilotage.start_pilot("--cpus", 4, "--mem", "300M")
    *fitting, too_big = pilotage.wait_for("all", "Done", "Failed", timeout=150)
    assert [job["state"] for job in fitting] == ["Done"] * 3
    assert too_big["attempts"][-1]["outcome"] == "out_of_memory"
    assert too_big["reason"] == "it needs more memory than any pilot has (300M)"


def test_a_range_grows_in_place_up_to_its_ceiling(pilotage):
    command = sys.executable, "-IS", "-c", HOLD, "{mb}"
    pilotage(
        "run", "--param", "mb=60,200", "--mem", "20M..100M", "--time", "0.1s..2m", "--", *command, exit_code=1
    )
    outcomes = [[attempt["outcome"] for attempt in job["attempts"]] for job in pilotage.jobs()]
    assert outcomes == [["succeeded"], ["out_of_memory"]]
