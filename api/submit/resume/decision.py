"""What a resume does about the Done jobs that are out of date. A guess must never cost results."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from pilotage.connection.paging import QuerySource
from pilotage.core.model.ids import IdSet
from pilotage.core.model.spec import Work
from pilotage.core.text import printable
from pilotage.core.units import plural
from pilotage.submit.resume import amendments as accepting
from pilotage.submit.resume import report
from pilotage.submit.resume.pairing.pairs import Lineup
from pilotage.submit.resume.pairing.reuse import Reuse
from pilotage.submit.resume.staleness.causes import Causes, Kind, listed_paths
from pilotage.submit.resume.staleness.history import History
from pilotage.submit.resume.staleness.replacements import Succession, succession_of
from pilotage.submit.resume.staleness.review import Review
from pilotage.submit.resume.terms import Choice, Terms, Verdict

_WORTH_ASKING_CORE_HOURS = 1.0


def decide(source: QuerySource, work: Work, lineup: Lineup, terms: Terms) -> tuple[list[Reuse], Verdict]:
    """A job of the work's earlier form is taken over only if `--keep-done` accepts it."""
    is_round = terms.follows(lineup.earlier.round)
    succession = Succession() if is_round else succession_of(source, work, lineup)
    review = _review(source, lineup, terms, succession)
    if terms.choice is Choice.KEEP_DONE:
        # An edited command runs, unless the user was asked about just that.
        if review and succession.edited and not _obstacles(review, succession.ids & review.done, False):
            review = _review(source, lineup, terms, Succession())
        lineup = review.lineup if review else lineup
    verdict = _judge(source, review, terms, is_round) if review else Verdict()
    return lineup.reuses, replace(verdict, again=verdict.again - succession.ids)


def _review(source: QuerySource, lineup: Lineup, terms: Terms, succession: Succession) -> Review | None:
    lineup = lineup.including(succession.places)
    if not lineup.ids:
        return None
    history = History(source, lineup.ids)
    done = history.done if terms.limit is None else history.done & lineup.head(terms.limit)
    return Review(lineup, history, terms, done, succession) if done else None


def _judge(source: QuerySource, review: Review, terms: Terms, is_round: bool) -> Verdict:
    compared = (*report.comparison(review), *report.other_variables(source, review))
    if is_round:
        return _go_on(review, compared)
    if terms.choice is Choice.KEEP_DONE:
        return _keep(review, compared)
    return _run_again(review, compared, insists=terms.choice is Choice.REDO)


def _go_on(review: Review, compared: tuple[str, ...]) -> Verdict:
    """Nobody is there to be asked. But a result in the wrong place would be overwritten, or never made."""
    again = review.stale.ids(Kind.INDEX, Kind.OPTION)
    causes = review.stale.under("Out of date, but kept since this is another round of the same allocation:")
    return Verdict(review.done - again, again, (*causes, *compared))


def _keep(review: Review, compared: tuple[str, ...]) -> Verdict:
    if contested := review.contested_outputs():
        refusal = (
            "nothing was run. Done jobs have another index now, and other jobs would overwrite "
            f"{listed_paths(contested)}.\n"
            "Put the lines back in their places, with new ones at the end, or use --redo."
        )
        return Verdict(review.done, refusal=refusal)
    review.stale.update(review.changes.doubtful)
    review.add_descendants()
    causes = review.stale.under("Out of date, but kept for good:")
    return Verdict(review.done, notes=(*causes, *compared), amendments=partial(accepting.accepted, review))


def _run_again(review: Review, compared: tuple[str, ...], insists: bool) -> Verdict:
    stale = review.stale
    if insists:
        stale.update(review.changes.doubtful)
    review.add_descendants()
    again, refusal = stale.ids(), None
    if again and (obstacles := _obstacles(review, again, insists)):
        refusal = "\n".join([*stale.under("nothing was run. Some Done jobs are out of date:"), *obstacles])
    notes = (
        *stale.under("Out of date, and so run again:"),
        *report.leftovers(review, again),
        *report.absences(review),
        *compared,
        *(() if insists else report.doubts(review)),
    )
    return Verdict(review.done - again, again, notes, refusal)


def _obstacles(review: Review, again: IdSet, insists: bool) -> list[str]:
    missing, succession = review.missing_inputs(again), review.succession
    # What the user has added to the work may make the file, so there `--redo` has the last word.
    excused = succession.ids if succession.edited or succession.has_additions else IdSet()
    return list(_lacking(missing, excused)) or ([] if insists else list(_costs(review, again, missing)))


def _lacking(missing: Causes, excused: IdSet) -> Iterator[str]:
    if jobs := missing.ids(Kind.GONE) - excused:
        paths = listed_paths(missing.names[Kind.GONE])
        which = f"{'Job' if len(jobs) == 1 else 'Jobs'} {printable(str(jobs), 80)}"
        yield f"{which} cannot run again, for lack of {paths}."
        yield "Restore it, take such jobs out of the work, or add --keep-done to accept the old results."


def _costs(review: Review, again: IdSet, missing: Causes) -> Iterator[str]:
    costs = []
    if (hours := review.core_hours(again - review.succession.edited)) > _WORTH_ASKING_CORE_HOURS:
        costs.append(f"discard {hours:,.1f} core-hours of work")
    if gone := missing.names[Kind.GONE]:
        costs.append(f"do without the missing {listed_paths(gone)}")
    if thinned := missing.names[Kind.THINNED]:
        costs.append(f"do without files that are gone from {listed_paths(thinned)}")
    if in_place := review.edits_in_place(again):
        costs.append(f"repeat an edit in place of {listed_paths(in_place)}")
    if disturbed := review.disturbed_inputs(again):
        costs.append(f"repeat the change to {listed_paths(disturbed)}, if a job made it and not you")
    if edited := review.edited_outputs(again):
        costs.append(f"overwrite your changes to {listed_paths(edited)}")
    if costs:
        yield f"To run {plural(len(again), 'job')} again would {' and '.join(costs)}."
        yield "Add --redo to do so, or --keep-done to accept the old results."
    if in_place:
        yield "If a job only writes such a file, name it with --output."
    if disturbed:
        yield "If a job edits such a file in place, name it with --output too."
