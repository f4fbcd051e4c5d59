"""Whether a job whose attempt did not succeed waits again or fails.

Only a payload that really ran spends the user's retries.
"""

from typing import NamedTuple

from msgspec import structs

from pilotage.core.model.rows import AttemptRow, Ledger
from pilotage.core.model.spec import Policy
from pilotage.core.model.states import Outcome, State
from pilotage.core.results import Result
from pilotage.core.units import plural
from pilotage.matcher.state.open_attempt import OpenAttempt

MAX_INTERRUPTIONS = 10
MAX_QUICK_REQUEUES = 100
_QUICK = 1.0
_DELAY_PER_REQUEUE = 0.05


class RetryDecision(NamedTuple):
    """The state that a job goes to after an attempt that did not succeed, and why."""

    state: State
    reason: str | None
    delay: float = 0.0
    """Seconds before it may be matched again."""


def apply_requeue_on_exit(result: Result, policy: Policy) -> Result:
    """An exit with a `--requeue-on-exit` code is an interruption that the job chose."""
    if result.outcome in (Outcome.FAILED, Outcome.INTERRUPTED) and result.exit_code in policy.requeue_on_exit:
        reason = f"it asked to be requeued (exit code {result.exit_code})"
        return structs.replace(result, outcome=Outcome.INTERRUPTED, checkpointed=True, reason=reason)
    return result


def may_have_run(row: AttemptRow) -> bool:
    """A pilot that is killed while stopping leaves an interruption, and may never have told of the start."""
    return row.started_at is not None or row.outcome in (Outcome.LOST, Outcome.INTERRUPTED)


def decide_retry(
    attempt: OpenAttempt, row: AttemptRow, result: Result, policy: Policy, ledger: Ledger
) -> RetryDecision:
    """For an attempt that did not succeed. Writes its cost in `ledger`."""
    ledger.attempts = attempt.number
    if result.checkpointed or result.outcome is Outcome.FAILED:  # Its pilot outlived it, so it is no suspect.
        ledger.losses, ledger.max_suspects = 0, None
    seconds = None if row.started_at is None else (row.ended_at or row.started_at) - row.started_at
    maybe_ran = any(may_have_run(member.row) for member in attempt.members)
    ledger.returned += result.outcome is Outcome.RETURNED and not maybe_ran
    if ledger.outgrown == attempt.number:
        if policy.at_most_once:
            return RetryDecision(State.FAILED, f"{result.reason}; it has run, and is --at-most-once")
        return RetryDecision(State.WAITING, result.reason)
    return charge_attempt(
        result, policy, ledger, seconds=seconds, charged=attempt.charged, maybe_ran=maybe_ran
    )


def charge_attempt(
    result: Result, policy: Policy, ledger: Ledger, *, seconds: float | None, charged: bool, maybe_ran: bool
) -> RetryDecision:
    """`seconds` is how long the payload ran, or None if it is not known to have started."""
    outcome, reason = result.outcome, result.reason or result.outcome.replace("_", " ")
    if outcome in (Outcome.FAILED, Outcome.TIMED_OUT, Outcome.OUT_OF_MEMORY):
        ledger.retries += 1
        return RetryDecision(State.WAITING if ledger.retries <= policy.retries else State.FAILED, reason)
    chose_to_go = result.checkpointed and result.exit_code in policy.requeue_on_exit
    if policy.at_most_once and maybe_ran and not chose_to_go:
        return RetryDecision(State.FAILED, f"{reason}; it may have run, and is --at-most-once")
    wants_reschedule = chose_to_go and result.exit_code == policy.reschedule_exit
    if outcome is Outcome.INTERRUPTED and seconds is not None and not wants_reschedule:
        return _interrupted(result, reason, ledger, seconds)
    if wants_reschedule or (
        outcome in (Outcome.LAUNCH_FAILED, Outcome.LOST) and charged and result.fault is None
    ):
        ledger.reschedules += 1
        if ledger.reschedules > policy.max_reschedules:
            return RetryDecision(
                State.FAILED, f"{reason} (gave up after {plural(policy.max_reschedules, 'reschedule')})"
            )
    return RetryDecision(State.WAITING, reason)


def _interrupted(result: Result, reason: str, ledger: Ledger, seconds: float) -> RetryDecision:
    if not result.checkpointed:
        ledger.interruptions += 1
        if ledger.interruptions >= MAX_INTERRUPTIONS:
            return RetryDecision(
                State.FAILED, f"interrupted {MAX_INTERRUPTIONS} times without a checkpoint: {reason}"
            )
        return RetryDecision(State.WAITING, reason)
    ledger.quick_requeues = ledger.quick_requeues + 1 if seconds < _QUICK else 0
    if ledger.quick_requeues >= MAX_QUICK_REQUEUES:
        return RetryDecision(
            State.FAILED, f"{reason}, {MAX_QUICK_REQUEUES} times in a row as soon as it started"
        )
    return RetryDecision(State.WAITING, reason, max(ledger.quick_requeues - 1, 0) * _DELAY_PER_REQUEUE)
