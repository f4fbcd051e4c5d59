"""A last look at the end of a run, for what changed while it lasted."""

from pilotage.core.model.ids import IdSet
from pilotage.core.model.spec import Work
from pilotage.submit.resume import amendments, report
from pilotage.submit.resume.pairing.pairs import Pairing
from pilotage.submit.resume.staleness.history import JobHistory
from pilotage.submit.resume.staleness.replacements import Replacements
from pilotage.submit.resume.staleness.review import Review
from pilotage.submit.resume.terms import ResumeOptions
from pilotage.submit.submission import RequestTarget, amend


def look_back(channel: RequestTarget, work: Work, terms: ResumeOptions, ids: IdSet) -> list[str]:
    """Returns what the user should hear."""
    history = JobHistory(channel, ids)
    if not history.footprints:
        return []
    pairing = Pairing(channel, work.stages, terms.home)
    if not (ids := ids & pairing.ids):  # Another command has replaced them meanwhile.
        return []
    if pairing.ids != history.ids:
        history = JobHistory(channel, pairing.ids)
    review = Review(pairing, history, terms, history.done & ids, Replacements())
    return [
        *review.stale.under("Out of date, and so due at the next run:"),
        *report.absences(review),
        *report.doubts(review),
        *report.edits_in_place(review),
        *amend(channel, amendments.removals(review)),
    ]
