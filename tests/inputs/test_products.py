"""--table, --each, --param and --array together, and a parameter's ranges."""

import itertools
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.core.errors import InputError
from pilotage.inputs.python_values import combined_work, grid_work
from pilotage.inputs.sweeps.product import Product
from pilotage.inputs.work import sweep_work


@pytest.fixture
def sweep(saved, options):
    saved("s.csv", "sample,gb\nliver,1\nbrain,2\n")
    saved("items", "in/a.fa\nb.fa\n")

    def read(command, given=None, **factors):
        return sweep_work(command.split(), options(**given or {}), **factors)

    return read


def test_the_array_changes_fastest_and_gives_the_index(sweep, commands, variables):
    work = sweep(
        "x {sample} {stem} {n} {index}", tables=["s.csv"], each="items", params=["n=1..2"], array="7,9"
    )
    combinations = itertools.product(["liver", "brain"], "ab", "12", "79")
    assert commands(work) == [" ".join(["x", *values]) for values in combinations]
    assert variables(work)[1] == {
        "sample": "liver",
        "gb": "1",
        "n": "1",
        "PILOTAGE_ITEM": "in/a.fa",
        "PILOTAGE_INDEX": "9",
        "SLURM_ARRAY_TASK_ID": "9",
    }
    assert (work.stages[0].template.array.count, work.notices) == (2, ())


def test_without_an_array_the_index_counts_the_combinations(sweep, saved, commands):
    work = sweep("x {sample} {dose} {index}", tables=["s.csv", saved("d.tsv", "dose\n5\n6")])
    assert commands(work) == ["x liver 5 1", "x liver 6 2", "x brain 5 3", "x brain 6 4"]


def test_a_row_gives_its_needs_to_all_of_its_combinations(sweep, saved):
    stages = sweep("x {sample}", {"mem": "{gb}G"}, tables=["s.csv"], array="1-3").stages
    assert [(len(stage), stage.template.needs.resources.mem >> 30) for stage in stages] == [(3, 1), (3, 2)]
    assert list(stages[1].rows) == [(b"brain", b"2", b"%d" % index) for index in (1, 2, 3)]
    for cell, cause in (("lots", "mem: 'lotsG'"), ("", r"\{gb\} is empty")):
        saved("bad.csv", f"sample,gb\na,1\nb,{cell}\n")
        with pytest.raises(InputError, match=f"bad.csv, line 3: {cause}"):
            sweep("x {sample}", {"mem": "{gb}G"}, tables=["bad.csv"], array="1-3")


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("1..3", "1|2|3"),
        ("-1..1", "-1|0|1"),
        ("7..7", "7"),
        ("0..10:5,100", "0|5|10|100"),
        ("0..10..5", "0|5|10"),
        ("08..10", "08|09|10"),
        ("1..3,", "1..3"),
        ("1-20,", "1-20"),
        ("20-1,", "20-1"),
        ("0.1..0.5,", "0.1..0.5"),
        ("1-20,21-40", "1-20|21-40"),
        ("2024-01", "2024-01"),
        ("01-20", "01-20"),
        ("5-5", "5-5"),
        ("1e-5", "1e-5"),
        ("../a,v1..v2", "../a|v1..v2"),
        ("--fast,", "--fast|"),
    ],
)
def test_the_values_of_a_parameter(sweep, variables, typed, values):
    assert "|".join(each["n"] for each in variables(sweep("x", params=[f"n={typed}"]))) == values


@pytest.mark.parametrize(
    ("command", "factors", "cause"),
    [
        ("x", {"params": ["n=1-20"]}, r"n: 1-20 is ambiguous.*write 1\.\.20.*comma"),
        ("x", {"params": ["n=0-9"]}, "ambiguous"),
        ("x", {"params": ["n=3..1"]}, "not a rising range"),
        ("x", {"params": ["n=1..3:0"]}, "not a rising range"),
        ("x", {"params": ["n=0.1..0.5"]}, "not a rising range of integers"),
        ("x", {"params": ["n=1.." + "9" * 5000]}, "not a rising range"),
        ("x", {"params": ["n=1..999999999999999"]}, "more than the limit"),
        ("x", {"tables": ["s.csv"], "array": "1-5000001"}, r"\(2 x 5,000,001\) are more than the limit"),
        ("x", {"tables": ["s.csv"], "params": ["Sample=a"]}, "both s.csv and the parameter 'Sample'"),
        ("x", {"params": ["index=a"], "array": "1"}, "and the array give a value for 'index'"),
        ("x {name}", {"params": ["name=a"], "each": "items"}, r"\{name\} could come from items or"),
        ("x {n}", {"params": ["n=a"], "each": "items"}, r"has no \{\}"),
        ("x {smple}", {"tables": ["s.csv"], "array": "1"}, r"did you mean \{sample\}"),
        ("x", {"tables": ["-"], "each": "-"}, "only one"),
        ("x", {"array": "1-3%many"}, "after % comes how many"),
    ],
)
def test_a_bad_product_is_refused(sweep, command, factors, cause):
    with pytest.raises(InputError, match=cause):
        sweep(command, **factors)


def test_a_column_called_name_may_stand_beside_items(sweep, variables):
    assert variables(sweep("x {}", params=["name=n"], each="items"))[0]["name"] == "n"


def test_two_combinations_may_not_share_an_output_file(sweep):
    with pytest.raises(InputError, match=r"sample=liver, gb=1, index=1 and the job with sample=brain"):
        sweep("x {sample}", {"stdout": "out{index}"}, tables=["s.csv"], array="1-2")


def test_a_throttle_limits_the_batch_and_is_no_part_of_the_work(sweep):
    plain, throttled = sweep("x", array="1-9"), sweep("x", array="1-9%2")
    assert (throttled.max_running, throttled.key, throttled.source) == (2, plain.key, plain.source)
    assert sweep("x", array="1-9%0").max_running is None
    assert sweep("x", {"max_running": 5}, array="1-9%2").max_running == 5


def test_the_product_is_not_held_in_memory(sweep):
    sweep("x {sample}", tables=["s.csv"])
    tracemalloc.start()
    try:
        [stage] = sweep("x {sample} {n}", tables=["s.csv"], params=["n=1..1000000"], array="1-5").stages
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (len(stage), stage.rows[-1]) == (10**7, (b"brain", b"2", b"1000000", b"5"))
    assert peak < 5 * 2**20


@given(st.lists(st.integers(0, 3), max_size=4), st.slices(30), st.slices(10))
def test_a_product_is_like_the_list_of_its_rows(sizes, one, other):
    lists = [[(b"%d" % at,) for at in range(size)] for size in sizes]
    rows = [sum(parts, ()) for parts in itertools.product(*lists)][one][other]
    view = Product(lists)[one][other]
    assert list(view) == [view[at] for at in range(len(view))] == rows


def test_python_values_are_never_ranges_and_combine_with_files(sweep, options, commands):
    assert commands(grid_work({"a": ["1..2"], "b": "1-20"}, ["x", "{a}", "{b}"], options())) == [
        "x 1..2 1-20"
    ]
    command = ["x", "{sample}", "{}", "{n}", "{index}"]
    work = combined_work(command, options(), "s.csv", ["i"], {"n": range(2, 0, -1)}, "4%3")
    assert commands(work) == ["x liver i 2 4", "x liver i 1 4", "x brain i 2 4", "x brain i 1 4"]
    assert work.max_running == 3
