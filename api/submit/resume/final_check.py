"""A last look at the end of a run, for what changed while it lasted."""

from pilotage.core.model.ids import IdSet
from pilotage.core.model.spec import Work
from pilotage.submit.resume import amendments as accepting
from pilotage.submit.resume import report
from pilotage.submit.resume.pairing.pairs import Lineup
from pilotage.submit.resume.staleness.history import History
from pilotage.submit.resume.staleness.replacements import Succession
from pilotage.submit.resume.staleness.review import Review
from pilotage.submit.resume.terms import Terms
from pilotage.submit.submission import RequestTarget, amend


def look_back(channel: RequestTarget, work: Work, terms: Terms, ids: IdSet) -> list[str]:
    """Returns what the user should hear."""
    history = History(channel, ids)
    if not history.footprints:
        return []
    lineup = Lineup(channel, work.stages, terms.home)
    if not (ids := ids & lineup.ids):  # Another command has replaced them meanwhile.
        return []
    if lineup.ids != history.ids:
        history = History(channel, lineup.ids)
    review = Review(lineup, history, terms, history.done & ids, Succession())
    return [
        *review.stale.under("Out of date, and so due at the next run:"),
        *report.absences(review),
        *report.doubts(review),
        *report.edits_in_place(review),
        *amend(channel, accepting.removals(review)),
    ]
