"""A run fills its allocation, and says so when it cannot."""

import shutil
from collections import Counter
from operator import itemgetter

import pytest

from histories import histories
from sites import GATED
from waiting import wait_until


@pytest.mark.parametrize("nodes", [1, 2, 3, 4])
def test_400_jobs_each_run_once_and_every_node_does_some(site, nodes):
    # Nothing ends before every node has begun, however late its pilot is.
    meet = f": > $SLURMD_NODENAME.seen; until set -- *.seen; [ $# = {nodes} ]; do sleep 0.1; done"
    site.write("tasks", "".join(f"{meet}; echo {n} $SLURMD_NODENAME >> ran\n" for n in range(400)))
    site.ended(site.sbatch_run(f"-N{nodes} --exclusive --mem=3000", "tasks"), 0)

    ran = [line.split() for line in (site.folder / "ran").read_text().splitlines()]
    assert Counter(int(number) for number, _ in ran) == Counter(range(400))
    offers = {pilot["name"]: (pilot["cpus"], pilot["mem"]) for pilot in site.pilots()}
    assert len(offers) == nodes
    assert offers == {node: (site.cluster.cpus[node], 3000 << 20) for _, node in ran}
    assert histories(site) == [["succeeded"]] * 400
    site.assert_nothing_is_left()


def test_a_run_on_part_of_its_nodes_can_be_watched_from_outside(site):
    site.write("tasks", "echo first\n" + f"{GATED}\n" * 8)
    job = site.sbatch_run("--nodelist=n1,n4 --ntasks=3", "tasks")
    site.wait_until_up(3)
    wait_until(lambda: itemgetter("Done", "Running")(site.status()["jobs"]) == (1, 3), 60)

    assert site.status()["matcher"]["alive"]
    assert sum(pilot["cpus"] for pilot in site.pilots()) == 3
    assert site("logs", 1).stdout == "first\n"
    site.release()
    assert "first\n" in site.ended(job, 0).output


def test_a_job_that_no_node_fits_fails_and_one_that_some_fit_runs(site):
    site.write("sizes.csv", "n\n4\n5\n1\n")
    site.ended(
        site.sbatch_run("-w n3,n4 --exclusive", "--table", "sizes.csv", "--cpus", "{n}", "--", "true"), 1
    )
    assert site.states() == ["Done", "Failed", "Done"]
    assert "it needs 5 CPUs, and the most that a pilot has is 4" in site.job(2)["reason"]


def srun_that_hangs_on(site, nodes):
    """The real srun, with pilots that never come up on some nodes."""
    site.program("gate", f'case $SLURMD_NODENAME in {nodes}) exec sleep 600;; esac; exec "$@"')
    insert = 'for word; do [[ $word != /bin/bash ]] || words+=(gate); words+=("$word"); done'
    site.program("srun", f'{insert}\nexec {shutil.which("srun")} "${{words[@]}}"')


def test_a_run_goes_on_without_a_pilot_that_never_joins(site):
    srun_that_hangs_on(site, "n2")
    job = site.sbatch_run("-w n1,n2,n3", "--start-timeout", "10s", "--array", "1-6", "--", "sh", "-c", GATED)
    wait_until(lambda: "Going on without" in site.cluster.output(job), 60)
    site.release()

    said = site.ended(job, 0).output
    assert "n2, the pilot started by srun did not join within 10s" in said
    assert "tcp://127.0.0.1:" in said
    assert {pilot["name"] for pilot in site.pilots()} == {"n1", "n3"}
    site.assert_nothing_is_left()


def test_a_run_that_ends_before_a_pilot_joins_does_not_wait_for_it(site):
    srun_that_hangs_on(site, "n2")
    said = site.ended(site.sbatch_run("-w n1,n2", "--start-timeout", "1h", "--", "true"), 0).output
    assert "on n2, its pilot had not joined when the run ended" in said
    site.assert_nothing_is_left()


def test_a_run_whose_pilots_all_hang_exits_3(site):
    srun_that_hangs_on(site, "*")
    matcher = site.start_matcher()  # Its own start must not fall under the short deadline.
    said = site.ended(site.sbatch_run("-w n1,n2", "--start-timeout", "2s", "--", "true"), 3).output
    assert "no pilot is left: on n1, n2, the pilot started by srun did not join within 2s" in said
    assert site.states() == ["Waiting"]
    matcher.terminate()
    site.assert_nothing_is_left()


def test_a_run_within_one_task_of_a_step_keeps_to_that_task(site):
    run = "exec pilotage run --dir state.$SLURM_PROCID --cpus 2 -- true"
    said = site.ended(site.sbatch(f"srun sh -c '{run}'", "--nodelist=n1,n2", "--ntasks=2"), 1).output
    assert said.count("the most that a pilot has is 1 CPU") == 2
