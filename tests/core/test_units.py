import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.core.errors import InputError
from pilotage.core.units import (
    format_duration,
    format_size,
    parse_duration,
    parse_ranges,
    parse_size,
    parse_thousandths,
)


@pytest.mark.parametrize(
    ("parser", "text", "value"),
    [
        (parse_duration, "0.5s", 0.5),
        (parse_duration, "1h30m", 5400),
        (parse_duration, "01:30:00", 5400),
        (parse_duration, "2-00:00:01", 172801),
        (parse_size, "512", 512 * 2**20),
        (parse_size, "4G", 4 * 2**30),
        (parse_size, "4GiB", 4 * 2**30),
        (parse_size, "1.5k", 1536),
        (parse_thousandths, "0.25", 250),
        (parse_thousandths, "0", 0),
        (parse_ranges, "0-99:3", [range(0, 100, 3)]),
        (parse_ranges, "4,1,7-9", [range(4, 5), range(1, 2), range(7, 10)]),
    ],
)
def test_values_are_read(parser, text, value):
    assert parser(text) == value


@pytest.mark.parametrize(
    ("parser", "text", "cause"),
    [
        (parse_duration, "90", "ambiguous"),
        (parse_duration, "10:00", "not a duration"),
        (parse_duration, "-1s", "not a duration"),
        (parse_size, "4X", "not a size"),
        (parse_size, "999999P", "too large"),
        (parse_thousandths, "nan", "not an amount"),
        (parse_thousandths, "0.0001", "too small"),
        (parse_ranges, "9-1", "empty"),
        (parse_ranges, "1-9:0", "empty"),
        (parse_ranges, "1,,2", "not a range"),
    ],
)
def test_bad_values_are_refused_with_the_cause(parser, text, cause):
    with pytest.raises(InputError, match=cause):
        parser(text)


@pytest.mark.parametrize("parser", [parse_duration, parse_size, parse_thousandths, parse_ranges])
@given(text=st.text("0123456789.:-, dhmsGiB\u0663e", max_size=12))
def test_any_text_is_read_or_refused_by_name(parser, text):
    try:
        assert parser(text) is not None
    except InputError as error:
        assert "'" in str(error)


@given(st.floats(0.001, 1e8))
def test_a_shown_duration_reads_back_nearly(seconds):
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.06)


@given(st.integers(0, 2**52))
def test_a_shown_size_reads_back_nearly(size):
    assert parse_size(format_size(size)) == pytest.approx(size, rel=0.05)
