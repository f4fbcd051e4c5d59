"""Asking Slurm, from threads, whether a step has ended."""

from unittest.mock import Mock

from pilotage.run.steps import StepEndWatch
from waiting import wait_until


def test_a_question_that_raises_is_asked_again():
    answers = Mock(side_effect=[MemoryError(), False, True])
    end = StepEndWatch(answers)
    wait_until(lambda: end.seconds_since_end() is not None, 10, "the step's end")
    assert answers.call_count == 3
