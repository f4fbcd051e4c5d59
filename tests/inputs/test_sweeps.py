import csv
import io
import os
import shlex
from contextlib import nullcontext

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pilotage.core.errors import InputError
from pilotage.inputs.sweeps.ranges import parse_indices
from pilotage.inputs.work import array_work, command_work, each_work, sweep_work, table_work


@pytest.fixture
def table(saved, options):
    def read(text, command="echo {sample} {dose}", **values):
        return table_work(saved("t.csv", text), shlex.split(command), options(**values))

    return read


def test_a_bare_command_has_no_key_and_no_placeholders(options, commands):
    work = command_work(["echo", "{index}", "", "{id}"], options())
    assert (work.key, commands(work)) == (None, ["echo '{index}' '' '{id}'"])


@pytest.mark.parametrize(("command", "cause"), [([], "empty"), (" ", "empty"), (["a", "b\0"], "NUL")])
def test_a_bad_command_is_refused(options, command, cause):
    with pytest.raises(InputError, match=cause):
        command_work(command, options())


def test_an_array_is_a_template_and_ranges(options, commands):
    work = array_work("7,0-4:3", ["sim", "in{index}.dat"], options())
    assert commands(work) == ["sim in7.dat", "sim in0.dat", "sim in3.dat"]
    assert (work.stages[0].rows, work.stages[0].template.kind) == ((), "array")
    assert len(array_work("1-100000000", ["true"], options()).stages[0]) == 10**8
    assert len(array_work("1-99999999:2,2-99999999:2", ["true"], options()).stages[0]) == 10**8 - 1


@pytest.mark.parametrize(
    ("array", "word", "cause"),
    [
        ("1-5,5", "a", "5 is given twice"),
        ("0-100000000", "a", "one batch"),
        ("1", "{indx}", "mean {index}"),
        ("1-10,000", "a", "write 10,000 as 10000"),
        ("1", "{index:03d}", "takes no format"),
    ],
)
def test_a_bad_array_is_refused(options, array, word, cause):
    with pytest.raises(InputError, match=cause):
        array_work(array, [word], options())


@pytest.mark.parametrize(
    "word",
    [
        "{print $1}",
        "{print}",
        "${HOME}",
        "${dose}",
        "{a,b}",
        "{1..3}",
        "x{2}",
        "{}",
        "{{dose}}",
        "{ dose }",
        '{"a": 1}',
    ],
)
def test_braces_that_belong_to_the_command_are_left_alone(table, word):
    assert table("sample,dose\na,1", shlex.join(["awk", word])).stages[0].template.program.argv[1] == (
        word.encode(),
    )


@given(st.lists(st.tuples(*[st.integers(1, most) for most in (30, 40, 9)]), min_size=1, max_size=4))
def test_an_index_is_doubled_exactly_when_two_ranges_share_it(ranges):
    indices = [index for first, span, step in ranges for index in range(first, first + span + 1, step)]
    doubled = len(set(indices)) < len(indices)
    with pytest.raises(InputError, match="twice") if doubled else nullcontext():
        parse_indices(",".join(f"{first}-{first + span}:{step}" for first, span, step in ranges))


def test_a_backslash_keeps_a_name_in_braces(table, commands):
    assert commands(table("dose\n1", r"jq '\{name} \{dose} {dose}'")) == ["jq '{name} {dose} 1'"]
    assert commands(table("dose\n1", r"x '\{dose:.2f} {dose:1}'")) == ["x '{dose:.2f} {dose:1}'"]


def test_each_gives_a_line_its_name_and_its_stem(saved, options, commands):
    work = each_work(saved("f", "in/a b.tar.gz\r\n\n# no\nd/\n"), ["x", "{}", "{name}", "{stem}"], options())
    assert commands(work) == ["x 'in/a b.tar.gz' 'a b.tar.gz' 'a b.tar'", "x d/ d d"]
    assert work.notices == ()
    with pytest.raises(InputError, match="line 2: this line could be a comment or data"):
        each_work(saved("g", "a\n#b"), ["x", "{}"], options())
    assert commands(each_work(saved("g", "## a\n\\#b"), ["x", "{}"], options())) == ["x '#b'"]
    with pytest.raises(InputError, match="GNU parallel"):
        each_work("f", ["x", "{.}"], options())


def test_a_command_that_never_sees_its_line_is_refused(saved, options):
    items = saved("f", "a\nb")
    saved("sim.sh", "python3 fit.py")
    saved("fit.py", "print(1)")
    for command in (["gzip"], ["bash", "sim.sh"]):
        with pytest.raises(InputError, match=r"has no \{\}.*--env PILOTAGE_ITEM"):
            each_work(items, command, options(stdout="{name}.out"))
    saved("fit.py", "import os; print(os.environ['PILOTAGE_ITEM'])")
    for command, values in (
        (["bash", "sim.sh"], {}),
        (["printenv", "PILOTAGE_ITEM"], {}),
        (["make"], {"env": "PILOTAGE_ITEM={}"}),
        (["make"], {"cwd": "{}"}),
        (["x", "{index}"], {}),
    ):
        assert each_work(items, command, options(**values)).notices == ()


def test_params_give_every_combination(options, commands, variables):
    work = sweep_work(["x", "{n}-{mode}"], options(), params=["n=1,2", "Mode=a,007"])
    assert commands(work) == ["x 1-a", "x 1-007", "x 2-a", "x 2-007"]
    assert variables(work)[1] == {"n": "1", "Mode": "007", "mode": "007"}
    with pytest.raises(InputError, match="'n' is given twice"):
        sweep_work(["x"], options(), params=["n=1", "n=2"])


@pytest.mark.parametrize(
    "text",
    [
        "sample,dose\na,007\nb c,1.0\n",
        "sample;dose\na;007\nb c;1.0",
        "sample\tdose\r\na\t007\r\nb c\t1.0\r\n",
        "sep=;\nsample;dose\na;007\nb c;1.0",
        'Doses, 2024\n\n"sample","dose"\n"a","007"\n"b c","1.0"\n',
        "Doses;;\n;;\nsample;dose;\na;007;\n;;\nb c;1.0;\n",
        "# it's \"made\n Sample , DOSE\na, 007\n# x,y\n\nb c , 1.0\n",
        "```csv\nsample,dose\na,007\nb c,1.0\n```\n",
        "# made today\n#sample\tdose\na\t007\nb c\t1.0\n",
        "# sample,dose\nsample,dose\na,007\nb c,1.0\n",
        "| sample | dose |\n|---|--:|\n| a | 007 |\n| b c | 1.0 |\n",
        ",dose,sample\n0,007,a\n1,1.0,b c\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(table, commands, text):
    assert commands(table(text)) == ["echo a 007", "echo 'b c' 1.0"]


def test_cells_stay_text(table, commands):
    work = table('sample;dose\n{dose};1,5\n"$(x); ""y""\n#z";=1+1\n')
    assert commands(work) == ["echo '{dose}' 1,5", "echo '$(x); \"y\"\n#z' =1+1"]


def test_quotes_keep_the_spaces_of_a_cell(table, commands):
    assert commands(table('sample,dose\n" a ", 1 \n')) == ["echo ' a ' 1"]


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        ("sample,dose\n,3\nb,2", "line 2: the column 'sample' is empty"),
        ("sample,dose\nb\xa0c,2", "line 2: there is a no-break space"),
    ],
)
def test_a_doubtful_row_draws_a_notice(table, text, notice):
    [said] = table(text).notices
    assert notice in said


def test_the_header_is_shown_if_the_command_cannot_confirm_it(table):
    assert "header: Run 4, March" in table("Run 4, March\nsample,dose\na,1", "./align").notices[0]
    assert table("sample,dose\na,1\n# b,2").notices == ()


def test_a_misspelt_name_with_punctuation_is_refused(table):
    with pytest.raises(InputError, match=r"did you mean {dose \(mg\)}"):
        table("dose (mg)\n1", "echo '{dose (ml)}'")


def test_a_name_that_the_shell_has_split_is_refused(table, commands):
    with pytest.raises(InputError, match=r"split {Sample ID}; quote it, or write {sample_id}"):
        table("Sample ID,R\na,1", "touch {Sample ID}.bam")
    assert commands(table("Sample ID,R\na,1", "find {R} {a b}")) == ["find 1 '{a' 'b}'"]


def test_no_variable_is_silently_wrong_or_empty(table, variables):
    text = "a.b,a/b,c.d,c_d,2x,größe\n1,2,3,4,5,6"
    assert variables(table(text, "x")) == [{"c_d": "4", "_2x": "5", "größe": "6"}]
    for variable, cause in (("a_b", "'a.b' or 'a/b'"), ("größe", "printenv größe")):
        with pytest.raises(InputError, match=cause):
            table(text, f"bash -c 'echo ${variable}'")


def test_a_table_may_have_one_column(table, commands):
    assert commands(table("dose\n1,5\n2;5\n", "echo {dose}")) == ["echo 1,5", "echo '2;5'"]
    assert commands(table("Doses\ndose\n1\n", "echo {dose}")) == ["echo 1"]


def test_cells_are_variables_but_never_take_over_path(table, variables):
    assert variables(table("Sample ID,PATH,id\na,b,c", "x {sample-id} {id}", env={"Z": "{path}"})) == [
        {"Sample_ID": "a", "sample_id": "a", "path": "b", "id": "c", "Z": "b"}
    ]


def test_a_cell_in_a_shell_script_is_quoted_or_refused_with_its_line(table, commands):
    [command] = commands(table("dose\na; b", "bash -c 'echo {dose}'"))
    assert shlex.split(command) == ["bash", "-c", "echo 'a; b'"]
    with pytest.raises(InputError, match=r"line 3: '1\.5' is not a whole number"):
        table("dose\n1\n1.5", "bash -c 'echo $(({dose} * 2))'")


def test_rows_with_different_resources_become_consecutive_stages(table):
    stages = table("sample,dose\na,1\nb,1\nc,2\nd,1", cpus="{dose}", mem="{dose}G").stages
    assert [(stage.indices, stage.template.needs.resources.cpus) for stage in stages] == [
        (((1, 3, 1),), 1000),
        (((3, 4, 1),), 2000),
        (((4, 5, 1),), 1000),
    ]
    assert stages[1].template.needs.resources.mem == 2 * 2**30
    with pytest.raises(InputError, match="line 4: cpus: 'many'"):
        table("sample,dose\na,1\n\nb,many", cpus="{dose}")


def test_a_folder_from_a_cell_may_be_absolute_or_relative(table, spelt_out, tmp_path):
    jobs = spelt_out(table("sample,dose\n/a,1\nb,1", cwd="{sample}/x"))
    assert [blanks.fill(template.program.cwd) for template, blanks in jobs] == [
        b"/a/x",
        os.fsencode(tmp_path / "b/x"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sample,dose\na,1\nb\n", "line 3: the row has 1 cell, but the header on line 1 has 2"),
        ("sample,dose\na,1,5\n", "line 2: the row has 3 cells"),
        ("sample,dose,Dose\na,1,2\n", "line 1: .*'Dose' twice"),
        ("sample,doses\na,1\n", "{dose}; did you mean {doses}"),
        ("sample,x\na,1\n", "{dose}; the choices are {sample}, {x}"),
        ('sample,dose\na,"1\nb,2\n', "line 2: .*stray quote"),
        ("sample,dose\n", "no rows"),
        ("sample,dose\n#ff0000,1\nb,2", "line 2: this row could be a comment or data"),
        pytest.param("sample,dose\na," + "1" * 140_000, "line 2: a cell is longer than", id="long"),
        (b"sample,d\xf6s\xe9\na,1", "header is not UTF-8"),
        ("sample,dose\na,1\nsample,dose\nb,2", "line 3: the header is repeated"),
    ],
)
def test_a_bad_table_is_refused_by_name(table, text, cause):
    with pytest.raises(InputError, match=cause):
        table(text)


CELLS = st.text('ab1,;\t"\n {}$#é', min_size=1, max_size=5).map(lambda cell: f"x{cell}x")


@settings(suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_whatever_a_spreadsheet_writes_is_read_back(table, rows, delimiter):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([("sample", "dose"), *rows])
    assert table(file.getvalue()).stages[0].rows == [(a.encode(), b.encode()) for a, b in rows]


@settings(suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(["sample", "dose", "sep=", *',,;\t"\n\n\r #a']), max_size=16).map("".join))
def test_any_table_gives_rows_or_an_explanation(table, text):
    try:
        [stage] = table(text, "echo").stages
    except InputError as error:
        assert "t.csv" in str(error)
    else:
        assert {len(row) for row in stage.rows} == {len(stage.template.columns)}
