"""Sheets that hold more than a header and its rows."""

import shlex

import pytest

from pilotage.core.errors import InputError
from pilotage.inputs.work import array_work, table_work

SHEET = """[Header],,
FileFormatVersion,2,
,,
[Convert_Data],,
Sample_ID,Index,Lane
S1,ACGT,1
S2,GGTT,1
,,
"""


@pytest.fixture
def jobs(saved, options, commands):
    def read(text, command="x {sample} {dose}", **values):
        return commands(table_work(saved("t.csv", text), shlex.split(command), options(**values)))

    return read


@pytest.mark.parametrize(
    "later",
    [
        "[Cloud_Data],,\nSample_ID,Project,Library\nS1,p,a\nS2,p,b\n",
        "[Settings]\nAdapter,CTGT\n[Empty]\n",
    ],
)
def test_a_later_section_is_no_part_of_the_table(jobs, later):
    assert jobs(SHEET + later, "x {Sample_ID}") == ["x S1", "x S2"]
    assert jobs(SHEET + later, "x {Sample_ID} {Index}") == ["x S1 ACGT", "x S2 GGTT"]


def test_the_command_chooses_the_section(jobs):
    assert jobs(SHEET + "[Cloud],,\nSample_ID,Library,\nS1,a,", "x {Sample_ID} {Library}") == ["x S1 a"]


def test_a_later_section_with_other_samples_is_refused(jobs):
    with pytest.raises(InputError, match=r"line 9: the section \[More\] is a second table"):
        jobs(SHEET + "[More],,\nLane,Sample_ID,\n1,S1,\n2,S3,", "x {Sample_ID}")


@pytest.mark.parametrize(
    "rest",
    [
        "[Controls],\nc,3",
        "Controls,\nname,amount\nc,3",
        "name,amount\nc,3",
        "Sample,volume\nc,3",
        "Source: the lab,",
    ],
)
def test_a_second_table_or_a_note_is_refused(jobs, rest):
    with pytest.raises(InputError, match=r"line 5: .*(section|second table)"):
        jobs("sample,dose\na,1\nb,2\n,\n" + rest)


def test_an_empty_row_alone_ends_nothing(jobs):
    assert jobs("sample,dose\na,1\nb,2\n\nc,NA\n\n[1],4") == ["x a 1", "x b 2", "x c NA", "x '[1]' 4"]


@pytest.mark.parametrize("word", ["index", "ID", "attempt"])
@pytest.mark.parametrize("gap", ["\n", "\n\n"])
def test_a_cell_that_reads_like_a_placeholder_is_data(jobs, word, gap):
    text = gap.join(["page,n", "about,1", f"{word},2", "news,3"])
    assert len(jobs(text, "x {index} {id} {attempt}")) == 3
    assert len(jobs(gap.join(["page", word, "news"]), "x {index} {id} {attempt}")) == 2
    assert jobs(text, "x {page} {index}") == ["x about 1", f"x {word} 2", "x news 3"]


def test_a_cell_never_stands_in_for_a_missing_column(jobs):
    for text in ("kind,n\na,1\nsample,2\nb,3", "kind,dose\nsample,dose\nb,3"):
        with pytest.raises(InputError, match=r"unknown placeholder \{sample\}"):
            jobs(text)


def test_a_table_with_no_header_loses_no_row(jobs):
    with pytest.raises(InputError, match=r"line 1: .*seems to be data"):
        jobs("a,1\nb,2", "x {index}")


@pytest.mark.parametrize(
    "rows",
    [
        "a;1\nb;2\nTotal;3",
        "a;1\nb;2\n;\nGrand total:;3",
        "a;1,5\nb;2,25\nSumme;3,75",
        "a;1,200\nb;900\nTOTAL (n=2);2,100",
        "a;0.3\nb;0.3\nSum;0.7",
        "a;$5\nb;-$2\nTotal;$3",
        "a;1\nb;NA\nTotal;1",
        "a;1\nb;2\nTotal;=SUM(B2:B3)",
        "a;1\nb;3\nTotal;4\nMean;2",
        "a;1\nb;2\n;3",
    ],
)
def test_a_row_of_totals_is_refused(jobs, rows):
    with pytest.raises(InputError, match=r"line [45]: this is a row of totals.*make it the first row"):
        jobs("sample;dose\n" + rows)


@pytest.mark.parametrize(
    "rows", ["a,1\nb,2\nc,3", "a,1\nb,2\nTotal,4", "Total,3\na,1\nb,2", "a,x\nb,y\nsum,z"]
)
def test_other_rows_are_jobs(jobs, rows):
    assert len(jobs("sample,dose\n" + rows)) == 3


@pytest.mark.parametrize(
    "command", ["rm -r out/{sample}", "x {sample}/log", "bash -c 'rm -r \"out/{sample}\"; x'"]
)
def test_an_empty_cell_never_shortens_a_path(jobs, command):
    with pytest.raises(InputError, match=r"line 3: \{sample\} is empty, and a path is made of it"):
        jobs("sample,dose\na,1\n,2", command)


def test_an_empty_cell_is_a_value_elsewhere(jobs):
    assert jobs("sample,dose\na,", "x out/a{dose} {dose} s/a/{dose}/") == ["x out/a '' s/a//"]


def test_no_placeholder_removes_a_limit(jobs, options):
    with pytest.raises(InputError, match=r"line 2: \{dose\} is empty, and mem is made of it"):
        jobs("sample,dose\na,", mem="{dose}00M")
    for size in ("{attempt}00M", "{id}G"):
        with pytest.raises(InputError, match="mem: it is fixed when the job is submitted"):
            jobs("sample,dose\na,1", mem=size)
        with pytest.raises(InputError, match="mem: it is fixed when the job is submitted"):
            array_work("1-2", ["x"], options(mem=size))


def test_bytes_are_not_taken_for_mebibytes(options):
    assert (options(mem=4096).mem, options(mem="20T").mem) == (4 * 2**30, 20 * 2**40)
    for size in (4 * 2**30, 4.0 * 2**30, "4294967296"):
        with pytest.raises(InputError, match="is 4P; if it is bytes, write 4G"):
            options(mem=size)


@pytest.mark.parametrize("units", [",mg", "-,ng/µl", ",[mg per kg]", "units,%", ",-"])
def test_a_row_of_units_is_refused(jobs, units):
    with pytest.raises(InputError, match="line 2: this is a row of units"):
        jobs(f"sample,dose\n{units}\nS1,4\nS2,8\n")


@pytest.mark.parametrize("first", ["S0,-", "m,4", "control,none"])
def test_a_first_row_with_a_name_or_a_number_is_a_job(jobs, first):
    assert len(jobs(f"sample,dose\n{first}\nS1,4\nS2,8\n")) == 3


def test_a_formulas_error_is_refused_where_it_is_used(jobs):
    text = "sample,dose\nS1,4\nS2,#DIV/0!\n"
    assert jobs(text, "x {sample}") == ["x S1", "x S2"]
    with pytest.raises(InputError, match="line 3: 'dose' is #DIV/0!, a formula's error"):
        jobs(text)
