"""What a submission is to take over from earlier ones. Making a plan changes nothing."""

from msgspec import Struct, field

from pilotage.connection.paging import QuerySource
from pilotage.core.model.spec import Work
from pilotage.submit.resume.pairing.identity import identities
from pilotage.submit.resume.pairing.pairs import Lineup
from pilotage.submit.resume.pairing.reuse import Reuse
from pilotage.submit.resume.terms import Choice, Terms, Verdict


class Plan(Struct, frozen=True):
    identities: list[bytes]
    reuses: list[Reuse]
    basis: int | None = None
    """The last batch that it knows of."""
    verdict: Verdict = field(default_factory=Verdict)


def plan_for(source: QuerySource, work: Work, terms: Terms) -> Plan:
    nothing: list[Reuse] = [[] for _ in work.stages]
    if work.key is None:
        return Plan([b""] * len(nothing), nothing)
    if terms.choice is None:
        return Plan(identities(work.stages), nothing)
    lineup = Lineup(source, work.stages, terms.home)
    if terms.choice is Choice.FRESH and not terms.follows(lineup.earlier.round):
        return Plan(lineup.identities, nothing)
    if not lineup.earlier.last_batch:
        return Plan(lineup.identities, nothing, 0)
    from pilotage.submit.resume.decision import decide  # A first run is spared this import.

    reuses, verdict = decide(source, work, lineup, terms)
    return Plan(lineup.identities, reuses, lineup.earlier.last_batch, verdict)
