"""The order in which a gang's members start, and what ends the gang."""

from collections.abc import Container

from pilotage.core.model.states import Outcome
from pilotage.core.results import Result
from pilotage.matcher.state.open_attempt import Member, OpenAttempt

# Below the kernel's range for outgoing connections.
_FIRST_PORT, _PORTS = 10_000, 10_000
_NOT_THE_JOBS_FAULT = (Outcome.LOST, Outcome.INTERRUPTED, Outcome.LAUNCH_FAILED)
_THE_JOBS_FAULT = (Outcome.FAILED, Outcome.OUT_OF_MEMORY, Outcome.TIMED_OUT)


def port_for(salt: int, job: int, number: int, taken: Container[int]) -> int:
    """The port differs between attempts, from other gangs' ports, and most likely between folders."""
    first = salt + job * 211 + number * 1009
    ports = (_FIRST_PORT + (first + step) % _PORTS for step in range(_PORTS))
    return next((port for port in ports if port not in taken), _FIRST_PORT)


def startable(attempt: OpenAttempt) -> list[Member]:
    """Members that are still held, although every role that they follow is running and ready."""
    held = [member for member in attempt.members if not member.released]
    if not held or attempt.unconfirmed or attempt.verdict is not None or attempt.abandoned:
        return []
    pending = pending_roles(attempt)
    return [member for member in held if member.role and pending.isdisjoint(member.role.after)]


def pending_roles(attempt: OpenAttempt) -> set[str]:
    """Returns the roles that have a member that is not yet running and ready."""
    return {member.role.name for member in attempt.members if member.role and not _is_up(member)}


def _is_up(member: Member) -> bool:
    if member.row.outcome == Outcome.SUCCEEDED:
        return True
    return member.row.started_at is not None and (member.ready or not (member.role and member.role.ready))


def decides(attempt: OpenAttempt, member: Member, result: Result) -> bool:
    """Whether this member's end is the gang's outcome."""
    if attempt.verdict is not None:
        return _explains(result, attempt.verdict)
    if result.outcome is not Outcome.SUCCEEDED or not attempt.remaining:
        return True
    if not (member.role and member.role.leader):
        return False
    return all(other.role is not member.role for other in attempt.unended())


def _explains(result: Result, verdict: Result) -> bool:
    """Whether `result` is the real cause: a member whose peer has gone often reports first."""
    if verdict.outcome is not Outcome.FAILED:
        return False
    if result.outcome in _THE_JOBS_FAULT and result.ended_at and verdict.ended_at:
        return result.ended_at < verdict.ended_at
    return result.outcome in _NOT_THE_JOBS_FAULT
