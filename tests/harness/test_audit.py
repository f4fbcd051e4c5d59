"""The audit that ends every scenario notices each broken promise."""

from types import SimpleNamespace

import pytest

from pilotage.harness.audit import BrokenPromise, PayloadLaunch, audit


def job(state, *outcomes, ended_at=3.0):
    attempts = [
        SimpleNamespace(number=number, outcome=outcome, matched_at=1.0, started_at=2.0, ended_at=ended_at)
        for number, outcome in enumerate(outcomes, 1)
    ]
    return SimpleNamespace(id=1, state=state, attempts=attempts)


@pytest.mark.parametrize(
    ("jobs", "launched", "complaint"),
    [
        ([job("Matched", None)], [], "stuck in Matched"),
        ([], [], "were lost"),
        ([job("Done", "succeeded", "succeeded")], [1, 2], "doubly accepted"),
        ([job("Done", "succeeded", "lost")], [1, 2], "run again"),
        ([job("Done", "lost")], [1], "Done with 0"),
        ([job("Failed", "succeeded")], [1], "Failed with 1"),
        ([job("Done", "lost", "succeeded")], [1], "never ran"),
        ([job("Done", "succeeded")], [1, 1], "launched 2 times"),
        ([job("Done", "succeeded", ended_at=1.5)], [1], "negative duration"),
        ([job("Killed"), SimpleNamespace(id=2, state="Killed", attempts=[])], [], "nobody submitted"),
    ],
)
def test_a_broken_promise_is_noticed(jobs, launched, complaint):
    with pytest.raises(BrokenPromise, match=complaint):
        audit({1}, jobs, [PayloadLaunch(1, number, 0, 0, "-") for number in launched])
