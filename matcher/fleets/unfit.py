"""What a submitter hears of jobs that would wait for ever, since the fleets ask for nothing for them."""

from collections.abc import Iterator

from pilotage.core.model.fleets import FleetRow
from pilotage.core.model.ids import IdSet
from pilotage.core.model.states import QUEUED
from pilotage.core.units import plural
from pilotage.matcher.fleets.wants import fleets_for, why_unfit
from pilotage.matcher.scheduling.fit import lasting_misfit
from pilotage.matcher.scheduling.matching import Matching
from pilotage.matcher.scheduling.misfit import jobs_named
from pilotage.matcher.state.demand import Demand

_SHOWN = 3


def unfit_warnings(matching: Matching, fleets: list[FleetRow], ids: IdSet) -> Iterator[str]:
    """Leaves out the jobs that fit a pilot which is here already."""
    by_demand: dict[Demand, IdSet] = {}
    for indexed, owned in matching.jobs.by_part(matching.jobs.having(ids, QUEUED)):
        by_demand.setdefault(matching.queue.demand(indexed.part.id), IdSet()).update(owned.spans())
    pilots = [pilot for pilot in matching.pilots.live.values() if not (pilot.offer.run or pilot.command)]
    unfit = [each for each in by_demand if not fleets_for(fleets, each) and lasting_misfit(each, pilots)]
    for demand in unfit[:_SHOWN]:
        reasons = "; ".join(f"for fleet {fleet.id}, {why_unfit(fleet, demand)}" for fleet in fleets)
        yield f"No fleet can ever run {jobs_named(by_demand[demand])}, which will wait: {reasons}."
    if rest := sum(len(by_demand[demand]) for demand in unfit[_SHOWN:]):
        yield f"Nor can one run {plural(rest, 'more job')}."
