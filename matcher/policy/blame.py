"""Whether a failed launch or a lost pilot is the job's fault or the node's.

Blame needs evidence. A bad job fails everywhere, and a bad node fails jobs that start elsewhere.
"""

from pilotage.core.model.rows import Ledger
from pilotage.core.model.spec import Policy
from pilotage.core.results import Fault, Result
from pilotage.matcher.state.demand import ALONE
from pilotage.matcher.state.jobs import Jobs
from pilotage.matcher.state.open_attempt import Member
from pilotage.matcher.state.pilot import Pilot
from pilotage.matcher.state.pilots import Pilots


def note_start(jobs: Jobs, pilots: Pilots, member: Member, pilot: Pilot, now: float) -> None:
    """A start clears this pilot, and is evidence against those where the same job failed to launch."""
    pilot.health.note_start(member.row.batch, member.container)
    if member.container:
        pilots.refresh(pilot)
    ledger = jobs.ledgers.get(member.row.job)
    if ledger is None or not ledger.tried:
        return
    if any(other.row.started_at is None for other in member.attempt.members):
        return  # The member that failed there may be about to fail here too.
    for other in filter(None, map(pilots.live.get, ledger.tried)):
        quarantine = other.health.quarantine_for(member.container)
        if other is not pilot and quarantine.strike(member.row.job):
            quarantine.impose(other.health.last_failure, now, by_strikes=True)
            pilots.refresh(other)


def note_failed_launch(jobs: Jobs, member: Member, pilot: Pilot, result: Result, now: float) -> None:
    """A pilot that knows the fault to be its own is quarantined. Otherwise the job tries another pilot."""
    job, reason = member.row.job, result.reason or "no reason given"
    if result.fault is not None:
        pilot.health.quarantine_for(result.fault is Fault.RUNTIME).impose(reason, now)
        return
    pilot.health.note_failure(job, member.row.batch, member.container, reason, now)
    ledger = jobs.edit_ledger(job)
    ledger.tried = (*(other for other in ledger.tried if other != pilot.id), pilot.id)


def note_loss(jobs: Jobs, pilot: Pilot) -> None:
    """Any job on a lost pilot may have killed it, but only a sole suspect is charged."""
    attempts = {member.attempt.job: member.attempt for member in pilot.members.values()}
    suspects = {job for job, _, _ in pilot.suspects} or set(attempts)
    for job, attempt in attempts.items():
        if not attempt.abandoned:
            attempt.charged = suspect(
                jobs.edit_ledger(job),
                jobs.part_of(job).part.template.policy,
                among=len(suspects if job in suspects else attempts),
                is_sole=suspects == {job},
                was_alone=len(attempts) == 1,
            )


def suspect(ledger: Ledger, policy: Policy, *, among: int, is_sole: bool, was_alone: bool) -> bool:
    """Its pilot was lost with `among` suspects on it. Returns whether that costs it a reschedule.

    From its second loss on, it shares a pilot with ever fewer suspects. Placing each alone at once would
    leave whole nodes to single innocent jobs. But no job fails until it has lost a pilot of its own.
    """
    ledger.losses += 1
    if ledger.losses >= 2:
        ledger.max_suspects = min(
            max(among // 4, 1), among if ledger.max_suspects is None else ledger.max_suspects
        )
    spare = policy.max_reschedules - ledger.reschedules
    if is_sole and spare <= 1:
        ledger.max_suspects = ALONE
    return is_sole and (was_alone or spare > 0)
