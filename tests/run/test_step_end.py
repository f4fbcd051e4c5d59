"""Asking Slurm, from threads, whether a step has ended."""

from unittest.mock import Mock

import pytest

from pilotage.run import step_end
from waiting import wait_until


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_question_that_raises_is_asked_again(monkeypatch):
    answers = Mock(side_effect=[MemoryError(), False, True])
    monkeypatch.setattr(step_end, "step_has_ended", answers)
    end = step_end.StepEnd("1", "pilots", ["node"])
    wait_until(lambda: end.ended_for() is not None, 10, "the step's end")
    assert answers.call_count == 3
