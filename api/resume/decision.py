"""What a resume does about the Done jobs that are out of date. A guess must never cost results."""

from collections.abc import Iterator
from functools import partial

from pilotage.core.ids import IdSet
from pilotage.core.text import printable
from pilotage.core.units import plural
from pilotage.resume import accepting, report
from pilotage.resume.causes import Causes, Kind, listed_paths
from pilotage.resume.history import History
from pilotage.resume.lineup import Lineup, Source
from pilotage.resume.review import Review
from pilotage.resume.terms import Choice, Terms, Verdict

_WORTH_ASKING_CORE_HOURS = 1.0


def decide(source: Source, lineup: Lineup, terms: Terms) -> Verdict:
    history = History(source, lineup.ids)
    done = history.done if terms.limit is None else history.done & lineup.head(terms.limit)
    if not done:
        return Verdict()
    review = Review(lineup, history, terms, done)
    compared = (*report.comparison(review), *report.other_variables(source, review))
    if terms.follows(lineup.earlier.round):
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
        *compared,
        *(() if insists else report.doubts(review)),
    )
    return Verdict(review.done - again, again, notes, refusal)


def _obstacles(review: Review, again: IdSet, insists: bool) -> list[str]:
    missing = review.missing_inputs(again)
    return list(_lacking(missing)) or ([] if insists else list(_costs(review, again, missing)))


def _lacking(missing: Causes) -> Iterator[str]:
    if jobs := missing.ids(Kind.GONE):
        paths = listed_paths(missing.names[Kind.GONE])
        which = f"{'Job' if len(jobs) == 1 else 'Jobs'} {printable(str(jobs), 80)}"
        yield f"{which} cannot run again, for lack of {paths}."
        yield "Restore it, take such jobs out of the work, or add --keep-done to accept the old results."


def _costs(review: Review, again: IdSet, missing: Causes) -> Iterator[str]:
    costs = []
    if (hours := review.core_hours(again)) > _WORTH_ASKING_CORE_HOURS:
        costs.append(f"discard {hours:,.1f} core-hours of work")
    if thinned := missing.names[Kind.THINNED]:
        costs.append(f"do without files that are gone from {listed_paths(thinned)}")
    if in_place := review.edits_in_place(again).names[Kind.INPUT]:
        costs.append(f"repeat an edit in place of {listed_paths(in_place)}")
    if edited := review.edited_outputs(again).names[Kind.OVERWRITTEN]:
        costs.append(f"overwrite your changes to {listed_paths(edited)}")
    if costs:
        yield f"To run {plural(len(again), 'job')} again would {' and '.join(costs)}."
        yield "Add --redo to do so, or --keep-done to accept the old results."
    if in_place:
        yield "If a job only writes such a file, name it with --output."
