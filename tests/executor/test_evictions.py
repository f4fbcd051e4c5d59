"""A call whose runner was stopped for its node's memory spends no reschedule."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from pilotage.executor.program.calls import CallQueue, ConnectedRunner, SubmittedCall
from pilotage.executor.program.dispatcher import Dispatcher
from pilotage.executor.program.runner_jobs import RunnerJobs


@pytest.mark.parametrize(("outcome", "has_failed"), [("out_of_memory", False), ("lost", True)])
def test_only_real_losses_count(outcome, has_failed):
    dispatcher, queue = Dispatcher(Mock(), 1, 60), CallQueue(Mock())
    record = SimpleNamespace(attempts=[SimpleNamespace(number=number, outcome=outcome) for number in (1, 2)])
    runner_jobs = RunnerJobs(Mock(job=lambda job: record), dispatcher, None, {}, None)
    call = SubmittedCall(1, None, b"", b"")
    for attempt in (1, 2):
        runner = ConnectedRunner(b"route", SimpleNamespace(job=1, attempt=attempt, pilot="a"), queue)
        dispatcher._register(runner)
        runner.calls.append(call)
        dispatcher.requeued({1}, runner.joined_at + 1)
        runner_jobs._note_evictions()
    assert call.future.done() == has_failed
