"""A study that grows, shrinks or is sorted anew, on a real matcher and pilot."""

from commands import PATIENCE

WORKFLOW = """
jobs:
  align: {run: "echo {sample}", table: s.csv, mem: "{mb}M"}
  fit: {run: "echo {sample} {seed}", table: s.csv, param: {seed: 1..%d}, after_each: align}
  merge: {run: "echo {sample}", table: s.csv, after_each: fit}
  plot: {run: echo, after: merge}
"""


def test_only_the_new_combinations_run_when_a_factor_grows(project):
    project.write("sim", "#!/bin/sh\necho $1 $PILOTAGE_INDEX $SLURM_ARRAY_TASK_ID\n")

    def run(samples, array):
        project.write("s.csv", "\n".join(["sample", *samples]))
        return project.run("sweep", ["./sim", "{sample}"], table="s.csv", array=array)

    assert run("ab", "5-6") == [5, 5, 6, 6]
    assert run("ab", "5-7") == [7, 7]
    assert run("cab", "5-7") == [5, 6, 7]
    printed = b"".join(project.client.logs(project.batch)).decode().splitlines()
    assert sorted(printed) == [f"{sample} {index} {index}" for sample in "abc" for index in (5, 6, 7)]


def test_each_sample_keeps_the_steps_that_a_change_does_not_touch(project):
    def run(rows, seeds):
        project.write("s.csv", "\n".join(["sample,mb", *rows.split()]))
        project.write("w.yaml", WORKFLOW % seeds)
        return " ".join(project.run("file", "w.yaml"))

    assert run("a,100 b,200", 1) == "align[a] align[b] fit[a,1] fit[b,1] merge[a] merge[b] plot"
    assert run("c,200 a,100 b,200", 1) == "align[c] fit[c,1] merge[c] plot"
    assert run("a,100 b,200 c,200", 1) == ""
    assert run("a,100 b,200", 3) == "fit[a,2] fit[a,3] fit[b,2] fit[b,3] merge[a] merge[b] plot"
    assert run("a,100 b,200", 2) == "merge[a] merge[b] plot"
    assert "3 jobs: a job that it waits for changed" in project.notes


def test_a_changed_input_renews_only_its_own_samples_steps(project):
    jobs = {
        "first": {"run": "cat {sample}", "param": {"sample": ["a", "b"], "n": [1, 2]}},
        "second": {"run": "true", "param": {"sample": ["b", "a"]}, "after_each": "first"},
    }
    project.write("a", "one")
    project.write("b", "one")
    project.run("workflow", jobs)
    project.write("a", "another")
    assert project.run("workflow", jobs) == ["first[a,1]", "first[a,2]", "second[a]"]


def test_after_any_follows_a_job_that_failed(project):
    failed = project.client.submit("exit 1")
    assert project.client.submit("true", after_any=failed).wait(PATIENCE).state == "Done"
