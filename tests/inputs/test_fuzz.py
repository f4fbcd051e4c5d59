"""Damaged samples of every format."""

import runpy
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pilotage.inputs.work import array_work

FUZZ = runpy.run_path(str(Path(__file__).with_name("fuzz.py")))
SCRAPS = st.sampled_from(
    [b"", b"\n", b"\xff", b"\xc2\xa0", b"\x1b", *(b"%c" % byte for byte in b"\"'{}[]:,#\\-0 ")]
)


@pytest.mark.parametrize(("reader", "seed"), FUZZ["SEEDS"], ids=[reader for reader, _ in FUZZ["SEEDS"]])
@settings(max_examples=settings().max_examples // 2, suppress_health_check=list(HealthCheck))
@given(edits=st.lists(st.tuples(st.floats(0, 1), st.integers(0, 8), SCRAPS), min_size=1, max_size=3))
def test_a_damaged_file_gives_jobs_or_an_explanation(reader, seed, edits):
    for place, length, scrap in edits:
        at = int(place * len(seed))
        seed = seed[:at] + scrap + seed[at + length :]
    FUZZ["check"](reader, seed)


@pytest.mark.parametrize(("reader", "seed"), FUZZ["SEEDS"], ids=[reader for reader, _ in FUZZ["SEEDS"]])
def test_each_seed_is_valid(saved, reader, seed):
    FUZZ["read"](saved(reader, seed), seed)


@pytest.mark.parametrize("key", ["cwd", "stdout"])
def test_a_name_after_a_tilde_may_have_any_bytes(options, key):
    path = getattr(
        array_work("1", ["x"], options(**{key: b"~\xff\xc3\xa9/{index}"})).stages[0].template.program, key
    )
    assert path[0].endswith(b"~\xff\xc3\xa9/")
