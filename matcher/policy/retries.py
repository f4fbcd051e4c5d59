"""What an attempt's outcome means for its job. Only a payload that really ran spends the user's retries."""

from typing import NamedTuple

from msgspec import structs

from pilotage.core.model.rows import AttemptRow, Ledger
from pilotage.core.model.spec import Policy
from pilotage.core.model.states import Outcome, State
from pilotage.core.results import Result
from pilotage.core.units import plural
from pilotage.matcher.state.demand import ALONE

MAX_INTERRUPTIONS = 10
MAX_QUICK_REQUEUES = 100
_QUICK = 1.0
_REST_PER_REQUEUE = 0.05


class RetryDecision(NamedTuple):
    state: State
    reason: str | None
    rest: float = 0.0
    """Seconds before it may be matched again."""


def as_asked(result: Result, policy: Policy) -> Result:
    """An exit with a `--requeue-on-exit` code is an interruption that the job chose."""
    if result.outcome in (Outcome.FAILED, Outcome.INTERRUPTED) and result.exit_code in policy.requeue_on_exit:
        reason = f"it asked to be requeued (exit code {result.exit_code})"
        return structs.replace(result, outcome=Outcome.INTERRUPTED, checkpointed=True, reason=reason)
    return result


def may_have_run(row: AttemptRow) -> bool:
    """A pilot that is killed while stopping leaves an interruption, and may never have told of the start."""
    return row.started_at is not None or row.outcome in (Outcome.LOST, Outcome.INTERRUPTED)


def judge(
    result: Result, policy: Policy, ledger: Ledger, *, seconds: float | None, charged: bool, maybe_ran: bool
) -> RetryDecision:
    """For an attempt that did not succeed and ran for `seconds`, if at all. Writes its cost in `ledger`."""
    outcome, reason = result.outcome, result.reason or result.outcome.replace("_", " ")
    if outcome in (Outcome.FAILED, Outcome.TIMED_OUT, Outcome.OUT_OF_MEMORY):
        ledger.retries += 1
        return RetryDecision(State.WAITING if ledger.retries <= policy.retries else State.FAILED, reason)
    chose_to_go = result.checkpointed and result.exit_code in policy.requeue_on_exit
    if policy.at_most_once and maybe_ran and not chose_to_go:
        return RetryDecision(State.FAILED, f"{reason}; it may have run, and is --at-most-once")
    asked = chose_to_go and result.exit_code == policy.reschedule_exit
    if outcome is Outcome.INTERRUPTED and seconds is not None and not asked:
        return _interrupted(result, reason, ledger, seconds)
    if asked or (outcome in (Outcome.LAUNCH_FAILED, Outcome.LOST) and charged and result.fault is None):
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
    return RetryDecision(State.WAITING, reason, max(ledger.quick_requeues - 1, 0) * _REST_PER_REQUEUE)


def suspect(ledger: Ledger, policy: Policy, *, among: int, is_sole: bool, was_alone: bool) -> bool:
    """Its pilot was lost with `among` suspects on it. Returns whether that costs it a reschedule.

    From the second time, the company allowed shrinks; placing every repeated suspect alone at once would
    leave whole nodes to single innocent jobs. But no job fails until it has lost a pilot of its own.
    """
    ledger.losses += 1
    if ledger.losses >= 2:
        ledger.company = min(max(among // 4, 1), among if ledger.company is None else ledger.company)
    spare = policy.max_reschedules - ledger.reschedules
    if is_sole and spare <= 1:
        ledger.company = ALONE
    return is_sole and (was_alone or spare > 0)
