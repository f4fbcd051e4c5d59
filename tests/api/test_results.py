"""`results`, and the other listings of finished work, on a real matcher and pilot."""

import csv
import io
import json
import math
import os

import pandas
import pytest

from commands import PATIENCE
from pilotage import InputError
from pilotage.cli.command_table import dispatch
from pilotage.tables.results import LONGEST_LINE

OWN = {"id", "job_batch", "state", "seconds", "max_rss_bytes"}


@pytest.fixture
def printed(project, capsys):
    """Runs a command on the last batch, and gives its stdout."""

    def run(command, *flags):
        chosen = "--batch", str(project.batch.number), "--dir", str(project.client.dir)
        assert dispatch([command, *chosen, *flags]) == 0
        return capsys.readouterr().out

    return run


def outputs(project, *texts, **options):
    """A job for each text, which prints it. Gives what the rows have beyond our columns."""
    for number, text in enumerate(texts, 1):
        (project.folder / f"text{number}").write_bytes(os.fsencode(text))
    project.run("array", range(1, len(texts) + 1), "cat text{index}", **options)
    rows = project.client.results(project.batch, on_notice=lambda notice: None)
    return [{name: row[name] for name in row.keys() - OWN - {"index"}} for row in rows]


LAST_LINES = [
    ('warming up\n{"loss": 0.5, "ok": true}\n', {"loss": 0.5, "ok": True}),
    ('{"loss": 1}\nall done', {"output": "all done"}),
    ('\ufeff {"loss": 2}\r\n\r\n  \n', {"loss": 2}),
    ('10%\r99%\r{"loss": 3}\n', {"loss": 3}),
    ('{"fit": {"a": [1, 2]}}', {"fit": {"a": [1, 2]}}),
    ('{"cut": 1, "sh', {"output": '{"cut": 1, "sh'}),
    ("[1, 2]", {"output": "[1, 2]"}),
    ("42\n", {"output": "42"}),
    ("", {}),
    ("\udcff\0é", {"output": "\\xff\0é"}),
    ('{"long": "' + "x" * 300_000 + '"}' + "\n" * 5000, {"long": "x" * 300_000}),
    ('{"a":' * 100_000, {"output": '{"a":' * 100_000}),
    ('{"huge": "' + "x" * LONGEST_LINE + '"}\n', {"output": "..." + "x" * 998 + '"}'}),
]


@pytest.mark.parametrize("options", [{}, {"stdout": "out/{index}"}], ids=["kept", "redirected"])
def test_the_last_line_gives_the_fields(project, options):
    texts, fields = zip(*LAST_LINES, strict=True)
    assert outputs(project, *texts, **options) == list(fields)
    with pytest.warns(UserWarning, match="A last line over 1M"):
        list(project.client.results(project.batch))


def test_a_row_has_parameters_state_time_and_memory(project):
    project.run("grid", {"n": [1, 2]}, "echo said {n}; test {n} = 1", name="try-{n}", failures=1)
    done, failed = project.client.results(project.batch)
    assert list(done) == ["id", "job_batch", "job_name", "n", "state", "seconds", "max_rss_bytes", "output"]
    assert (done["id"], done["job_name"], done["n"], done["state"]) == (
        project.batch[0].id,
        "try-1",
        "1",
        "Done",
    )
    assert done["seconds"] > 0 and done["max_rss_bytes"] > 0
    assert (failed["state"], failed["output"]) == ("Failed", "said 2")
    assert list(project.client.results(project.batch, where={"n": 2})) == [failed]


def test_no_name_overwrites_another(project):
    fields = {"id": 1, "state": "ok", "lr": 0.001, "seed": 8, "output.seed": 9, "job_name": "x"}
    project.write("line", json.dumps(fields))
    params = {"id": ["S1"], "param.id": ["taken"], "output": ["out.txt"], "lr": ["1e-3"], "seed": [7]}
    project.run("table", [{name: value for name, [value] in params.items()}], "cat line # {seed}")
    [row] = project.client.results(project.batch)
    assert (row["id"], row["state"]) == (project.batch[0].id, "Done")
    assert {name: row[name] for name in row.keys() - OWN} == {
        "param.param.id": "S1",
        "param.id": "taken",
        "param.output": "out.txt",
        "lr": "1e-3",
        "seed": "7",
        "output.id": 1,
        "output.state": "ok",
        "output.job_name": "x",
        "output.output.seed": 8,
        "output.seed": 9,
    }


def test_a_job_that_has_not_ended_gives_no_fields(project):
    job = project.client.submit("echo '{\"loss\": 9}'; until test -e go; do sleep 0.05; done")
    next(project.client.logs(job, follow=True))
    [row] = project.client.results(job)
    project.write("go", "")
    assert row.keys() == OWN and job.wait(PATIENCE).state == "Done"


def test_a_gang_gives_its_leaders_line(project):
    roles = {"helper": {"run": "echo helped; touch helped; sleep 60"}}
    roles["main"] = {"run": "until test -e helped; do sleep 0.05; done; echo led", "leader": True}
    job = project.client.submit_gang(roles)
    job.wait(PATIENCE)
    assert [row["output"] for row in project.client.results(job)] == ["led"]


def test_a_missing_file_costs_only_its_own_row(project):
    outputs(project, "one", "two", stdout="out/{index}")
    (project.folder / "out/1").unlink()
    with pytest.warns(UserWarning, match=r"Cannot read the output of job \d+, .*out/1: No such file"):
        assert [row.get("output") for row in project.client.results(project.batch)] == [None, "two"]


def test_both_forms_load_into_pandas(project, printed):
    lines = {
        "-1": 'not JSON, and "quoted"',
        "-2.5": '{"loss": 1.25e-12, "fit": {"é": [1]}}',
        "3": '{"loss": NaN}',
        "4": '{"loss": -Infinity, "late": true}',
    }
    for shift, line in lines.items():
        project.write(f"line{shift}", line)
    project.run("grid", {"shift": lines}, "cat line{shift}")
    table = pandas.read_csv(io.StringIO(printed("results", "--csv")))
    assert list(table.columns[2:]) == [
        "shift",
        "state",
        "seconds",
        "max_rss_bytes",
        "output",
        "loss",
        "fit",
        "late",
    ]
    assert list(table["shift"]) == [-1, -2.5, 3, 4] and table["output"][0] == lines["-1"]
    assert table["loss"][1] == 1.25e-12 and math.isnan(table["loss"][2]) and table["loss"][3] == -math.inf
    assert json.loads(table["fit"][1]) == {"é": [1]} and table["late"][3] is True
    text = printed("results", "--json")
    assert "NaN" not in text and "Infinity" not in text
    for table in (
        pandas.read_json(io.StringIO(text), lines=True),
        pandas.DataFrame(project.client.results(project.batch)),
    ):
        assert table["loss"][1] == pytest.approx(1.25e-12, abs=0) and table["fit"][1] == {"é": [1]}
        assert list(table["state"]) == ["Done"] * 4


def test_a_later_jobs_parameters_also_stand_before_the_results(project, printed):
    project.run("workflow", {"a": "echo one", "b": {"run": "echo {n}", "param": {"n": [1]}}})
    header = printed("results", "--csv").splitlines()[0]
    assert header == "id,job_batch,job_name,n,state,seconds,max_rss_bytes,output"


def test_users_text_stays_text(project, printed):
    outputs(project, '{"=cmd()": "@SUM(1)", "b": "-1+2", "c\\u001b[2J": "x;=1\\u001b[2J"}')
    header, row = csv.reader(io.StringIO(printed("results", "--csv")))
    assert (header[-3:], row[-3:]) == (["'=cmd()", "b", "c\\x1b[2J"], ["'@SUM(1)", "'-1+2", "x;'=1\\x1b[2J"])
    assert "\x1b" not in printed("results") + printed("results", "--json")


def test_a_table_too_wide_for_anyone_is_refused_before_it_is_printed(project, printed, capsys):
    outputs(project, json.dumps({f"k{number}": 0 for number in range(20_000)}))
    with pytest.raises(InputError, match="past 16,384 columns: use --json"):
        printed("results", "--csv")
    assert capsys.readouterr().out == ""


def test_a_replaced_job_is_neither_a_result_nor_counted_as_done(project, printed):
    client, before = project.client, project.client.status()
    project.write("one.sh", "#!/bin/sh\necho old")
    project.lines("./one.sh", "echo kept")
    first = project.batch
    project.write("one.sh", "#!/bin/sh\necho mended")
    project.lines("./one.sh", "echo kept")
    after = client.status()
    assert (after.jobs["Done"] - before.jobs["Done"], after.replaced - before.replaced) == (2, 1)
    with pytest.warns(UserWarning, match="Left out 1 job that a resume has replaced"):
        assert [row["output"] for row in client.results([first, project.batch])] == ["kept", "mended"]
    assert [row["output"] for row in client.results(batch=first.number)] == ["old", "kept"]
    shown = [json.loads(line)["batch"] for line in printed("jobs", "--json").splitlines()]
    assert shown == [job.batch for job in project.batch.records()] == [project.batch.number] * 2


def test_a_workflow_has_one_result_for_each_job_however_it_grew(project):
    batches = []

    def results(samples, verb):
        table = [{"sample": sample} for sample in samples]
        jobs = {
            "align": {"run": f"echo {verb} {{sample}}", "table": table},
            "merge": {"run": "echo merged", "after": "align"},
        }
        project.write("w.yaml", json.dumps({"jobs": jobs}))
        project.run("file", project.folder / "w.yaml")
        batches.append(project.batch)
        return sorted(row["output"] for row in project.client.results(batches, on_notice=lambda _: None))

    results("a", "old")
    assert results("ab", "old") == ["merged", "old a", "old b"]
    assert results("ab", "new") == ["merged", "new a", "new b"]
    assert results("ab", "old") == ["merged", "old a", "old b"]


def test_an_edited_line_leaves_the_earlier_result_listed(project):
    project.lines("echo one")
    first = project.batch
    project.lines("echo two")
    assert [row["output"] for row in project.client.results([first, project.batch])] == ["one", "two"]


def test_a_parameter_called_time_has_that_heading_to_itself(project, printed):
    project.run("grid", {"time": [5]}, ["true"])
    heading = ["id", "job_batch", "time", "state", "seconds", "memory"]
    assert printed("results").splitlines()[0].split() == heading


def test_jobs_are_sorted_with_the_unknown_last(project, printed):
    jobs = {"a": "exit 2", "b": "exit 10", "c": {"run": "true", "after": "a"}, "d": "exit 2"}
    project.run("workflow", jobs, failures=4)

    def order(key):
        return "".join(
            json.loads(line)["name"] for line in printed("jobs", "--json", "--sort", key).splitlines()
        )

    assert (order("exit"), order("-exit"), order("-name"), order("-state")) == (
        "adbc",
        "badc",
        "dcba",
        "cabd",
    )
    with pytest.raises(InputError, match="cannot sort by 'size': the keys are id, "):
        order("size")
