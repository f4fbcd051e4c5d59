"""A call that crashed its runner, or whose runner was stopped for its node's memory, spends no reschedule."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from pilotage.executor.program.calls import CallQueue, CallTerms, ConnectedRunner, SubmittedCall
from pilotage.executor.program.dispatcher import Dispatcher, RunnerRules
from pilotage.executor.program.runner_jobs import RunnerJobs


@pytest.mark.parametrize(("outcome", "has_failed"), [("out_of_memory", False), ("lost", True)])
def test_only_real_losses_count(outcome, has_failed):
    rules = RunnerRules(None, None, idle_timeout=60, max_losses=1)
    dispatcher, queue = Dispatcher(Mock(), rules, Mock(), Mock()), CallQueue(Mock(), None)
    record = SimpleNamespace(attempts=[SimpleNamespace(number=number, outcome=outcome) for number in (1, 2)])
    runner_jobs = RunnerJobs(Mock(job=lambda job: record), dispatcher, None, None, None, None)
    call = SubmittedCall(1, (None, Mock()), Mock(), CallTerms(queue, Mock(), None, 0))
    for attempt in (1, 2):
        runner = ConnectedRunner(b"route", SimpleNamespace(job=1, attempt=attempt, pilot="a"), queue)
        dispatcher._register(runner)
        runner.calls.append(call)
        dispatcher.requeued({1}, runner.joined_at + 1)
        runner_jobs._note_evictions()
    assert call.future.done() == has_failed


def test_a_crash_that_spent_a_retry_spends_no_reschedule():
    rules = RunnerRules(None, None, idle_timeout=60, max_losses=1)
    dispatcher, queue = Dispatcher(Mock(), rules, Mock(), Mock()), CallQueue(Mock(), None)
    call = SubmittedCall(1, (None, Mock()), Mock(), CallTerms(queue, Mock(), None, 2))
    for job, is_verdict in enumerate([True, True, False, False]):
        assert not call.future.done()
        runner = ConnectedRunner(b"route", SimpleNamespace(job=job, attempt=1, pilot="a"), queue)
        dispatcher.submitted[job] = queue
        dispatcher._register(runner)
        runner.calls.append(call)
        dispatcher.ended(job, "gone", is_verdict, is_last=False)
    assert "was lost 2 times" in str(call.future.exception(0))
