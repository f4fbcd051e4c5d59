"""A workflow job's table, each and param, read from YAML."""

import pytest

from pilotage.core.errors import InputError
from pilotage.inputs.formats.workflow import counterparts as matching
from pilotage.inputs.python_values import workflow_work
from pilotage.inputs.work import file_work


@pytest.fixture
def read(saved, options):
    saved("s.csv", "sample,gb\nliver,1\nbrain,2\n")
    saved("items", "a.fa\n")
    return lambda text, **values: file_work(saved("w.yaml", text), options(**values))


@pytest.mark.parametrize(
    "param",
    ["{n: 1..2}", "{n: [1, 2]}", "{n: [1..2]}", "{n: '1, 2'}", "n=1..2", "['n=1,2']", "\n      n: 1,2"],
)
def test_parameters_may_be_written_in_many_ways(read, commands, param):
    assert commands(read(f"jobs:\n  a:\n    run: [x, {{n}}]\n    param: {param}")) == ["x 1", "x 2"]


def test_quotes_in_a_list_and_a_last_comma_keep_text(read, commands):
    assert commands(read("jobs: {a: {run: 'x {n} {m}', param: {n: ['1..2'], m: '1-2,'}}}")) == ["x 1..2 1-2"]


def test_an_element_is_named_by_one_value_of_each_factor(read, spelt_out, commands):
    work = read(
        "jobs:\n  a: {run: [x, {sample}, {}], table: s.csv, each: items, array: 3, env: {A: , B: {gb}}}\n"
        "  b: {run: 'y {k} {}', table: [{k: a b}], each: [$(i)]}"
    )
    names = [blanks.fill(template.name) for template, blanks in spelt_out(work)]
    assert names == [b"a[liver,a.fa,3]", b"a[brain,a.fa,3]", b"b[a b,$(i)]"]
    assert commands(work) == ["x liver a.fa", "x brain a.fa", "y 'a b' '$(i)'"]
    assert {(b"A", (b"",)), (b"B", (1,))} < set(work.stages[0].template.program.env)


def test_a_value_from_python_is_no_duration_for_its_name(options, commands):
    job = {"run": "x {time} {min_time}", "table": [{"time": 5}], "param": {"min_time": range(2, 0, -1)}}
    assert commands(workflow_work({"a": job}, options())) == ["x 5 2", "x 5 1"]


def test_a_jobs_own_need_wins_over_a_default_from_a_column(read):
    work = read(
        "defaults: {mem: '{gb}G'}\njobs:\n  a: {run: 'x {sample}', table: s.csv}\n"
        "  b: {run: x, mem: 5G, after: a}"
    )
    assert [stage.template.needs.resources.mem >> 30 for stage in work.stages] == [1, 2, 5]
    assert work.stages[2].dependencies.after == (0, 1)


def test_the_roles_of_a_gang_see_its_row(read):
    [stage] = read("jobs: {g: {table: s.csv, gang: {a: [x, {sample}], b: 'echo $gb'}}}").stages
    first, second = (role.program for role in stage.template.roles)
    assert (first.argv[1], dict(second.env)[b"gb"]) == ((0,), (1,))


def test_a_jobs_limit_is_its_own(read):
    work = read("jobs:\n  a: {run: x, array: 1-9%2}\n  b: {run: x, array: 1-9%2, max_running: 3}\n  c: x")
    throttles = [stage.template.needs.throttle for stage in work.stages]
    assert [each and (each.label, each.most) for each in throttles] == [("a", 2), ("b", 3), None]
    assert (work.max_running, work.notices) == (None, ())


def test_python_gives_the_same_keys(options, commands):
    job = {
        "run": "x {a} {time} {c} {}",
        "table": [{"a": 1}],
        "param": {"time": range(1, 4, 2), "c": ["1..2"]},
    }
    assert commands(workflow_work({"param": job | {"each": range(1)}}, options())) == [
        "x 1 1 1..2 0",
        "x 1 3 1..2 0",
    ]


def test_jobs_that_line_up_store_no_groups(read):
    step = "run: x, param: {a: 1..3, b: 1..3}"
    needs = read(f"jobs:\n  a: {{{step}}}\n  b: {{{step}, after_each: a}}").stages[1].dependencies
    assert (needs.after_each, needs.counterparts) == ((0,), ())


def test_following_only_some_draws_a_notice(read):
    work = read(
        "jobs:\n  a: {run: 'x {gb}', table: s.csv}\n  b: {run: x, param: {Sample: liver}, after_each: a}"
    )
    assert work.notices == ("w.yaml, line 3: 'b' does not follow 1 job of 'a', such as Sample=brain",)


A = "jobs:\n  a: {run: 'x {sample}', table: s.csv}\n  b: "


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (
            "{run: x, param: {sample: lung}, after_each: a}",
            "after_each 'a', but 'a' has no job with sample=lung",
        ),
        ("{run: x, array: 1-2, after_each: a}", r"share no parameter \(index against sample, gb\)"),
        ("{run: x, after_each: a}", "'b' is not an array and has no parameters"),
        ("{run: x, param: {sample: liver, n: 1..9}, after_each: a}", "9 jobs are more than the 8"),
        ("{run: x, param: {n: 1-20}}", "param: n: 1-20 is ambiguous"),
        ("{run: x, param: {n: [1-20]}}", "ambiguous.*in quotes"),
        ("{run: x, param: {n: 1,2}}", "'2' has no values; put several in brackets"),
        ("{run: x, param: {n: []}}", "'n' has no values"),
        ("{run: x, param: {n: [[1]]}}", "must be text"),
        ("{run: x, param: {}}", "names no parameter"),
        ("{run: x, param: {gb: 1}, table: s.csv}", "give a value for 'gb'"),
        ("{run: x, table: none.csv}", "table: .*none.csv"),
        ("{run: x, table: '-'}", "cannot read stdin"),
        ("{run: x, table: {a: 1}}", "a list of rows"),
        ("{run: x, table: [{a: 1}, {b: 1}]}", "row 2 has the columns"),
        ("{run: x, each: []}", "list of items"),
        ("{run: x, each: items}", r"has no \{\}"),
        ("{run: 'x {smple}', table: s.csv}", r"did you mean \{sample\}"),
        ("{gang: {r: x}, table: s.csv, cpus: {gb}}", "gang's needs cannot come from a column"),
        ("{gang: {r: {run: x, cpus: {gb}}}, table: s.csv}", "gang's needs cannot come from a column"),
    ],
)
def test_a_bad_job_is_refused_with_its_line(read, monkeypatch, job, cause):
    monkeypatch.setattr(matching, "MAX_MATCHED", 8)
    with pytest.raises(InputError, match=f"^w.yaml, line 3: job 'b'.*{cause}"):
        read(A + job)


def test_the_hook_is_read_from_the_top_level_and_nowhere_else(read):
    hook = read("on_end: echo over\njobs: {a: x}", on_end="lost", on_end_timeout="9s").on_end
    assert (hook.line, hook.timeout) == (b"echo over", 9)
    assert read("on_end:\njobs: {a: x}").on_end is None
    for text in ("jobs: {a: {run: x, on_end: y}}", "defaults: {on_end: y}\njobs: {a: x}"):
        with pytest.raises(InputError, match="line 1: `on_end` is for the whole workflow"):
            read(text)
    with pytest.raises(InputError, match=r"line 2: the workflow: .*which is not given"):
        read("jobs: {a: x}\non_end_timeout: 1m")


@pytest.mark.parametrize("line", ['echo "over', "jobs |", "if true; then mail"])
def test_an_unfinished_hook_is_refused_at_submission(read, line):
    with pytest.raises(InputError, match="the line is not finished"):
        read("jobs: {a: x}", on_end=line)
    with pytest.raises(InputError, match=r"line 2.*the line is not finished"):
        read(f"jobs: {{a: x}}\non_end: '{line}'")
