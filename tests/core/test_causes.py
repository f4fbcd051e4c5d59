"""A cause is read back from the words that every version has stored for it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.core.model.causes import JobCause, UnmetDependency, cause_of
from pilotage.core.model.states import State

STORED = {
    "it was cancelled": JobCause.CANCELLED,
    "its line was edited or deleted": JobCause.RETIRED,
    "it was out of date, and a new job took its place": JobCause.REPLACED,
    "it depends on job 3, which is Killed": UnmetDependency(3, None, State.KILLED),
    "it depends on job 12 (align), which is Failed": UnmetDependency(12, "align", State.FAILED),
    "it depends on job 7, which was forgotten": UnmetDependency(7, None, State.ABSENT),
}


@pytest.mark.parametrize(("words", "cause"), STORED.items())
def test_stored_words_and_causes_stand_for_each_other(words, cause):
    assert (cause_of(words), str(cause)) == (cause, words)


@pytest.mark.parametrize("reason", [None, "", "exit code 1", "cannot run it was cancelled: no such file"])
def test_an_attempts_reason_is_no_cause(reason):
    assert cause_of(reason) is None


@given(st.integers(1), st.text(min_size=1) | st.just("a), which is Failed\n("))
def test_any_label_is_read_back(job, label):
    cause = UnmetDependency(job, label, State.KILLED)
    assert cause_of(str(cause)) == cause
