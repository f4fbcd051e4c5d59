"""A resume as `run` and `submit` show it."""

import pytest

from slow_fs import SlowFs

SIM = "--array", "1-3", "--", "./sim", "{index}"


def write_sim(pilotage, text):
    (pilotage.folder / pilotage.write("sim", f"#!/bin/sh\n{text}\n")).chmod(0o755)


def test_a_mended_program_runs_again_and_a_dry_run_says_so_first(pilotage):
    write_sim(pilotage, "echo old $1")
    pilotage("run", *SIM)
    write_sim(pilotage, "echo new $1")
    said = (
        "Out of date, and so run again:\n  2 jobs: ./sim changed\nChecked for changes: the commands; ./sim.\n"
    )
    assert said in pilotage("run", "--dry-run", "--limit", 2, *SIM).stdout
    assert len(pilotage.jobs()) == 3
    assert said in pilotage("run", "--limit", 2, *SIM).stderr
    assert pilotage("run", "--dry-run", *SIM).stdout.endswith("3 jobs (2 kept), each with 1 CPU\n  ./sim 3\n")
    last = pilotage("run", *SIM)
    assert sorted(last.stdout.splitlines()) == ["new 1", "new 2", "new 3"] and "3 Done" in last.stderr
    assert pilotage("logs", "all").stdout == "new 1\nnew 2\nnew 3\n"
    assert pilotage("logs", 1).stdout == "old 1\n"
    assert pilotage("jobs").stdout.count("a new job took its place") == 3


def test_a_replaced_job_counts_again_once_the_edit_is_undone_and_its_successor_forgotten(pilotage):
    for word in ("old", "new"):
        write_sim(pilotage, f"echo {word}")
        pilotage("run", *SIM)
    write_sim(pilotage, "echo old")
    pilotage("forget", 2)
    assert "kept 3 jobs" in pilotage("run", *SIM).stderr
    assert pilotage("logs", "all").stdout == "old\n" * 3


def test_a_refusal_exits_with_2_until_the_user_chooses(pilotage):
    work = "--stdout", "out{index}", *SIM
    write_sim(pilotage, "echo old")
    pilotage("run", *work)
    write_sim(pilotage, "echo new")
    pilotage.write("out2", "mine")
    for command in (("run",), ("run", "--dry-run"), ("submit", "--resume")):
        refused = pilotage(*command, *work, exit_code=2)
        assert "overwrite your changes to out2" in refused.stderr and "Resuming" not in refused.stdout
    assert "cannot be combined" in pilotage("run", "--redo", "--keep-done", *work, exit_code=2).stderr
    assert pilotage.submit("--keep-done", *work) == {"batch": 2, "first": 1, "last": 3}
    assert "Out of date" not in pilotage("run", *work).stderr
    assert pilotage.states() == ["Done"] * 3


def test_a_new_file_gets_the_kept_jobs_stdout_and_a_growing_one_does_not(pilotage):
    for mode, word, content in (("w", "a", "a\n"), ("w", "b", "a\nb\n"), ("a", "c", "a\nb\nc\n")):
        with open(pilotage.folder / "tasks", "a") as tasks, open(pilotage.folder / "all", mode) as file:
            print(f"echo {word}; echo said-{word} >&2", file=tasks, flush=True)
            stderr = pilotage("run", "tasks", stdout=file).stderr
        assert ((pilotage.folder / "all").read_text(), stderr.count("said-")) == (content, 1)


def test_a_renamed_project_keeps_its_jobs_and_still_notices_changes(pilotage):
    study, paper = pilotage.folder / "study", pilotage.folder / "paper"
    study.mkdir()
    (study / "a").write_text("a")
    (study / "b").write_text("b")

    def run(folder):
        items = f"{folder}/a\n{folder}/b\n"
        work = "--each", "-", "--stdout", "{name}.out", "--", "sh", "-c", 'cat "$PILOTAGE_ITEM"; : $DATA'
        return pilotage("run", *work, input=items, cwd=folder, env={"DATA": f"{folder}/data"}).stderr

    run(study)
    study.rename(paper)
    assert "kept 2 jobs already Done, 0 to run" in run(paper)
    (paper / "b").write_text("new")
    assert "kept 1 job already Done, 1 to run" in run(paper)
    assert (paper / "b.out").read_text() == "new"


def test_trying_the_first_jobs_afresh_leaves_no_stale_descendant(pilotage):
    flow = "jobs:\n  a: {run: 'echo a', array: 1-2}\n  b: {run: echo b, after: a}\n  c: echo c\n"
    pilotage("run", pilotage.write("flow.yaml", flow))
    pilotage("run", "--fresh", "--limit", 2, "flow.yaml")
    said = pilotage("run", "flow.yaml").stderr
    assert "kept 3 jobs already Done, 1 to run" in said and "1 job: after a new run of a" in said


def test_a_second_list_from_a_pipe_leaves_the_first_one_queued(pilotage):
    for items in ("a\nb\n", "c\n"):
        pilotage("submit", "--resume", "--each", "-", "--", "echo", "{}", input=items)
    assert pilotage.states() == ["Waiting"] * 3


def test_what_a_script_tidied_away_stays_away(pilotage):
    write_sim(pilotage, "rm part")
    pilotage("run", pilotage.write("flow.yaml", "jobs:\n  a: echo >part\n  b: {run: ./sim, after: a}\n"))
    pilotage.write("notes", "This changes the time of the folder.")
    assert "kept 2 jobs" in pilotage("run", "flow.yaml").stderr


def test_a_run_says_what_changed_under_it(pilotage):
    write_sim(pilotage, "touch started; until test -e gate; do sleep 0.02; done; exit")
    run = pilotage.start("run", "--array", "1", "--", "./sim")
    pilotage.wait_for_file("started")
    with open(pilotage.folder / "sim", "a") as file:
        file.write("# mended\n")
    pilotage.write("gate", "")
    assert run.wait(60) == 0
    assert "due at the next run:\n  1 job: ./sim changed" in run.log.read_text()


@pytest.mark.parametrize("look", ["first", "second"])
def test_a_file_that_hangs_holds_up_neither_a_cancel_nor_the_next_job(pilotage, look):
    (data := pilotage.folder / "data").mkdir()
    faults = SlowFs(data)
    pilotage.start_matcher()
    pilotage.start_pilot("--cpus", 1, env=faults.env)
    write_sim(pilotage, "touch started; until test -e gate; do sleep 0.02; done")
    work = "--array", "1", "--", "./sim", "data/in"
    if look == "second":
        pilotage.submit(*work)
        pilotage.wait_for_file("started")
    with faults.hang("stat"):
        pilotage.write("gate", "")
        if look == "first":
            pilotage.submit(*work)
        faults.wait_for_hit()
        pilotage("cancel", 1)
        pilotage("submit", "--wait", "--array", "1", "--", "./sim", "elsewhere")
        assert pilotage.states() == ["Killed", "Done"]


def test_a_misspelt_input_is_named_and_a_misspelt_output_fails_the_job(pilotage):
    write_sim(pilotage, "echo >out$1")
    failed = pilotage("run", "--output", "typo{index}", *SIM, exit_code=1)
    assert "did not make its --output typo1" in failed.stderr
    for kept in (0, 3):
        said = pilotage("run", "--input", "nosuch.ini", "--output", "ou?{index}", *SIM).stderr
        assert f"kept {kept} jobs" in said and "never there: nosuch.ini." in said


def test_a_run_names_a_file_that_was_there_before_its_job_and_changed_under_it(pilotage):
    write_sim(pilotage, "echo 2 >$1")
    work = "--array", "1", "--", "./sim", pilotage.write("conf", "1")
    assert "conf changed while jobs ran" in pilotage("run", *work).stderr
