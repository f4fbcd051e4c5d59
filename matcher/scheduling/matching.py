"""Which waiting job goes to which pilot.

A round takes the lanes by priority and then by their oldest job. It looks only at the pilots that
may have gained room, unless the queue has changed.
"""

from pilotage.core.model.ids import IdSet
from pilotage.core.model.resources import WHOLE
from pilotage.matcher.scheduling.fit import Obstacle, obstacle_on
from pilotage.matcher.scheduling.granting import Granting
from pilotage.matcher.scheduling.layout import Admits, fits_now, lay_out, member_shapes
from pilotage.matcher.scheduling.reservations import Reservation
from pilotage.matcher.state.demand import ALONE, NO_CAUTION, Shape
from pilotage.matcher.state.jobs import Jobs
from pilotage.matcher.state.pilot import Pilot
from pilotage.matcher.state.pilots import Roster
from pilotage.matcher.state.queue import Lane, Queue

_MOST_RESERVATIONS = 16
_ROW_BYTES_PER_GRANTING = 4 * 2**20


class Matching:
    def __init__(self, jobs: Jobs, queue: Queue, roster: Roster, granting: Granting) -> None:
        self.jobs, self.queue, self.roster, self.granting = jobs, queue, roster, granting
        self.reservations: dict[Lane, Reservation] = {}
        self._unplaceable: set[Lane] = set()
        """Found no room to reserve. Looked at again in the next thorough round."""
        self._claimed: dict[Pilot, Reservation] = {}
        """In this round, by the lanes that came before."""
        self._now = 0.0

    def match(self, now: float, thorough: bool) -> None:
        roster, queue = self.roster, self.queue
        stirred = [pilot for pilot in roster.stirred.values() if pilot.is_accepting]
        pilots = roster.accepting() if queue.lanes and (thorough or queue.grew) else stirred
        roster.stirred.clear()
        queue.grew = False
        if not pilots and not thorough:
            return
        self._now, self._claimed = now, {}
        if thorough:
            self._unplaceable.clear()
        needs_cpus, narrowest = not queue.widths[0], min(filter(None, queue.widths), default=WHOLE)
        # A thorough round goes on past the last free CPU, to bring the reservations up to date.
        claimable = min(len(pilots), _MOST_RESERVATIONS) if thorough else 0
        reserved = set()
        for lane in queue.in_order():
            if lane.demand.gang:
                self._serve_gangs(lane)
            else:
                self._serve(lane, pilots)
            if _could_starve(lane, narrowest):
                self._reserve(lane)
            else:
                self.reservations.pop(lane, None)
            if lane in self.reservations:
                reserved.add(lane)
            if needs_cpus:
                pilots = [pilot for pilot in pilots if pilot.space.free.cpus > 0]
                if not pilots and len(reserved) >= claimable:
                    break
        self.reservations = {
            lane: held
            for lane, held in self.reservations.items()
            if lane.count and (lane in reserved or not thorough)
        }
        self._prefetch(stirred)

    def allowance(self, lane: Lane) -> int:
        """How many of its jobs `--max-running` lets start."""
        most = lane.demand.max_running
        return (
            lane.count if most is None else min(lane.count, most - self.granting.running[lane.demand.batch])
        )

    def admits(self, lane: Lane, now: float) -> Admits:
        """Where the lane's jobs may go, room aside."""
        demand, caution = lane.demand, lane.caution

        def anywhere(pilot: Pilot, shape: Shape) -> bool:
            return _suits(pilot, lane, shape, now)

        def untried(pilot: Pilot, shape: Shape) -> bool:
            return pilot.id not in caution.tried and anywhere(pilot, shape)

        def sound(pilot: Pilot, shape: Shape) -> bool:
            health = pilot.health
            doubtful = health.is_failing(shape.container) or (shape.container and health.runtime.reason)
            return not doubtful and untried(pilot, shape)

        if not caution.tried:
            return anywhere
        # A busy pilot counts: waiting for it is better than failing in the same place again.
        empty = [(pilot, pilot.total) for pilot in self._in_scope(lane)]
        return next((tier for tier in (sound, untried) if lay_out(demand, empty, tier)), anywhere)

    def _in_scope(self, lane: Lane) -> list[Pilot]:
        """The accepting pilots that may take the lane's first job, or else any of its jobs."""
        pilots = self.roster.accepting()
        if not lane.demand.gang:
            return [pilot for pilot in pilots if lane.first_in(pilot.scope) is not None]
        return [pilot for pilot in pilots if pilot.scope is None or lane.ids.first() in pilot.scope]

    def _serve(self, lane: Lane, pilots: list[Pilot]) -> None:
        (shape,) = lane.demand.shapes
        if not (roomy := [pilot for pilot in pilots if pilot.space.holds(shape.resources, 1)]):
            return
        admits = self.admits(lane, self._now)
        roomy = sorted(
            (pilot for pilot in roomy if admits(pilot, shape)), key=lambda pilot: -pilot.space.free.cpus
        )
        # An even share each, and then whatever is left to whoever still has room.
        for share in (-(-lane.count // max(len(roomy), 1)), lane.count):
            for pilot in roomy:
                if (wanted := min(share, self.allowance(lane))) <= 0:
                    return
                self._grant_some(lane, pilot, self._room(lane, pilot, shape, wanted), prefetched=False)

    def _room(self, lane: Lane, pilot: Pilot, shape: Shape, at_most: int) -> int:
        count = pilot.space.holds(shape.resources, at_most)
        if count and pilot in self._claimed:
            count = self._claimed[pilot].lets_in(pilot, shape.resources, lane.demand.limit, self._now, count)
        count = pilot.company_for(lane.caution.company, count)
        if shape.container and pilot.health.runtime.reason is not None:
            return min(count, self._now >= pilot.health.runtime.next_trial)
        return count

    def _grant_some(self, lane: Lane, pilot: Pilot, count: int, prefetched: bool) -> None:
        cursor = size = 0
        while (
            count > 0 and size < _ROW_BYTES_PER_GRANTING and (job := _next_job(lane.ids, pilot.scope, cursor))
        ):
            batch = self.jobs.part_of(job).part.batch
            if pilot.health.is_backing_off(batch, self._now) and self._is_better_left(lane, batch):
                beyond = IdSet(self.jobs.batch(batch).ids).span_from(job)
                cursor = beyond[1] if beyond else job + 1
                continue
            size += self._grant(lane, job, [pilot], prefetched)
            cursor, count = job + 1, count - 1

    def _grant(self, lane: Lane, job: int, layout: list[Pilot], prefetched: bool = False) -> int:
        self.queue.take(lane, job, job + 1)
        for pilot in layout:
            if pilot.health.runtime.reason is not None and any(
                shape.container for shape in lane.demand.shapes
            ):
                pilot.health.runtime.put_off(self._now)  # This job is its trial.
        return self.granting.grant(job, layout, self._now, prefetched)

    def _is_better_left(self, lane: Lane, batch: int) -> bool:
        """To a pilot that is not failing this batch.

        If all are, the jobs are at fault and should fail quickly.
        """
        return not lane.caution.tried and any(
            not other.health.has_streak(batch) and _suits(other, lane, lane.demand.shapes[0], self._now)
            for other in self._in_scope(lane)
        )

    def _serve_gangs(self, lane: Lane) -> None:
        while self.allowance(lane) > 0:
            pilots = [pilot for pilot in self._in_scope(lane) if pilot.company_for(lane.caution.company, 1)]
            unclaimed = [(pilot, pilot.space) for pilot in pilots if pilot not in self._claimed]
            layout = lay_out(lane.demand, unclaimed, self.admits(lane, self._now))
            if layout is None or not fits_now(lane.demand, layout):
                layout = self._reserved_layout(lane) or self._backfill_layout(lane, pilots)
                if layout is None or not set(layout) <= set(pilots) or not fits_now(lane.demand, layout):
                    return
            self._grant(lane, lane.ids.first(), layout)

    def _backfill_layout(self, lane: Lane, pilots: list[Pilot]) -> list[Pilot] | None:
        """On pilots that others have reserved, too, if it cannot delay them."""
        if not self._claimed:
            return None
        spaces = [(pilot, pilot.space) for pilot in pilots]
        layout = lay_out(lane.demand, spaces, self.admits(lane, self._now))
        shares = Reservation(0, lane.demand, layout).shares if layout else {}
        harmless = all(
            self._claimed[pilot].lets_in(pilot, share, lane.demand.limit, self._now, 1)
            for pilot, share in shares.items()
            if pilot in self._claimed
        )
        return layout if harmless else None

    def _reserved_layout(self, lane: Lane) -> list[Pilot] | None:
        """Its reservation's, if that still stands. Keeping to it is what makes room appear."""
        if lane not in self.reservations:
            return None
        layout, admits = self.reservations[lane].layout, self.admits(lane, self._now)
        stands = all(
            pilot.id in self.roster.pilots
            and pilot.row.ended_at is None
            and pilot.is_accepting
            and pilot not in self._claimed
            and admits(pilot, shape)
            and (job := lane.first_in(pilot.scope)) is not None
            and (not lane.demand.gang or job == lane.ids.first())
            for pilot, shape in zip(layout, member_shapes(lane.demand), strict=True)
        )
        return layout if stands else None

    def _reserve(self, lane: Lane) -> None:
        demand = lane.demand
        if lane in self._unplaceable:
            return
        layout = None
        if self.allowance(lane) > 0:
            layout = self._reserved_layout(lane) or self._new_layout(lane)
        if layout is None:
            self.reservations.pop(lane, None)
            return
        self.reservations[lane] = reservation = Reservation(
            lane.first_in(layout[0].scope) or 0, demand, layout, whole=lane.caution.company == ALONE
        )
        self._claimed.update(dict.fromkeys(layout, reservation))

    def _new_layout(self, lane: Lane) -> list[Pilot] | None:
        layout = None
        if len(set(self._claimed.values())) < _MOST_RESERVATIONS:
            pilots = sorted(self._in_scope(lane), key=lambda p: (p.is_isolating, -p.space.free.cpus))
            empty = [(pilot, pilot.total) for pilot in pilots if pilot not in self._claimed]
            layout = lay_out(lane.demand, empty, self.admits(lane, self._now))
        if layout is None and not self._claimed:
            self._unplaceable.add(lane)
        return layout

    def _prefetch(self, pilots: list[Pilot]) -> None:
        lanes = None
        for pilot in pilots:
            if not (depth := pilot.pace.take_depth()) or pilot.is_isolating:
                continue
            lanes = self.queue.in_order() if lanes is None else lanes
            lane = next((lane for lane in lanes if self._is_next_for(lane, pilot)), None)
            if lane and lane.demand.may_prefetch and lane.caution is NO_CAUTION:
                need = lane.demand.shapes[0].resources
                # Near the end, jobs stay in the queue, where any pilot can take them.
                depth = min(depth, lane.count // len(self.roster.pilots))
                if pilot not in self._claimed or self.reservations.get(lane) is self._claimed[pilot]:
                    self._grant_some(
                        lane, pilot, pilot.space.free.plus(need, depth).holds(need, depth), prefetched=True
                    )

    def _is_next_for(self, lane: Lane, pilot: Pilot) -> bool:
        return (
            self.allowance(lane) > 0
            and pilot.id not in lane.caution.tried
            and any(_suits(pilot, lane, shape, self._now) for shape in lane.demand.shapes)
            and lane.first_in(pilot.scope) is not None
        )


def _suits(pilot: Pilot, lane: Lane, shape: Shape, now: float) -> bool:
    """For an accepting pilot. A quarantined container runtime gets a job now and then, as its trial."""
    obstacle = obstacle_on(pilot, lane.demand, shape, now, lane.caution.barred)
    return obstacle is Obstacle.NONE or (
        obstacle is Obstacle.HEALTH and now >= pilot.health.runtime.next_trial
    )


def _could_starve(lane: Lane, narrowest: int) -> bool:
    demand, company = lane.demand, lane.caution.company
    if company is not None and not demand.gang:
        return company == ALONE  # Other suspects wait for each other, not for room.
    return demand.is_wide or demand.shapes[0].resources.cpus > narrowest


def _next_job(ids: IdSet, scope: IdSet | None, cursor: int) -> int | None:
    while span := ids.span_from(cursor):
        if scope is None or span[0] in scope:
            return span[0]
        if (allowed := scope.span_from(span[0])) is None:
            return None
        cursor = allowed[0]
    return None
