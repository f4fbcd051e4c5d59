"""The matcher's decisions: events and a time in, changes and orders out.

`Matcher.handle` is the only way to change anything. Its parts are public so that they can be read.
After a group of events the caller sends `Match`, commits `take_changes()`, and only then sends
`take_orders()` and the events' answers. Nothing here uses a socket, a clock or SQL, beyond the
read-only archive.
"""

from collections.abc import Iterator
from functools import partial
from typing import overload

from msgspec import Raw, msgpack, structs

from pilotage.core.model.ids import IdSet
from pilotage.core.model.states import State
from pilotage.core.protocol import requests
from pilotage.core.protocol.messages import Orders, Pause
from pilotage.matcher.events import types as events
from pilotage.matcher.events.admission import Admission
from pilotage.matcher.events.attempts import AttemptHandler
from pilotage.matcher.events.forgetting import Forgetting
from pilotage.matcher.events.pilots import PilotHandler
from pilotage.matcher.events.revival import Revival
from pilotage.matcher.events.sessions import Sessions
from pilotage.matcher.events.steering import Steering
from pilotage.matcher.events.validation import Uploads
from pilotage.matcher.fleets.provisioner import Provisioner
from pilotage.matcher.fleets.scheduler_calls import SchedulerCall, SchedulerReply
from pilotage.matcher.policy.batch_ends import BatchEnds
from pilotage.matcher.scheduling.granting import Granting
from pilotage.matcher.scheduling.matching import Matching
from pilotage.matcher.state.jobs import Jobs
from pilotage.matcher.state.lifecycle import Lifecycle
from pilotage.matcher.state.pilots import Pilots
from pilotage.matcher.state.queue import Queue
from pilotage.store.db.archive import Archive
from pilotage.store.db.changes import StoreChanges, StoreSnapshot
from pilotage.store.queries.answers import Queries

TICK_SECONDS = 0.2
_RECEIPTS = 128


class Matcher:
    """The state machine that holds the queue, the pilots and the fleets."""

    def __init__(
        self, snapshot: StoreSnapshot, archive: Archive, pilot_timeout: float | None, now: float
    ) -> None:
        """`snapshot.counters.start` must exceed every earlier matcher's. The first changes store it."""
        self.jobs = jobs = Jobs(snapshot, archive)
        self.queries = Queries(archive, snapshot.columns)
        self.pilots = pilots = Pilots(jobs, snapshot.pilots, pilot_timeout, now)
        self.queue = queue = Queue(jobs)
        self.granting = Granting(jobs, pilots, snapshot.attempts)
        self.matching = matching = Matching(jobs, queue, pilots, self.granting)
        self.provisioner = Provisioner(matching, archive.fleets(), now)
        lifecycle = Lifecycle(jobs, queue, self.granting.open)
        self._attempts = AttemptHandler(matching, lifecycle)
        self.sessions = Sessions(matching, lifecycle, self._attempts, self.provisioner.will_serve)
        matching.sizing.could_run = partial(self.sessions.could_run, fleet_fits=self.provisioner.fits)
        self._pilot_handler = PilotHandler(matching, lifecycle, self._attempts, self.sessions)
        self.ends = BatchEnds(jobs)
        self._admission = Admission(matching, lifecycle)
        self._revival = Revival(matching, lifecycle, self._attempts)
        self._forgetting = Forgetting(matching, lifecycle, self.ends)
        self._steering = Steering(matching, lifecycle, self.sessions)
        self._uploads = Uploads()
        self._ticked = False
        jobs.changes.counters = jobs.counters
        lifecycle.enqueue(jobs.having(jobs.everything(), {State.WAITING}))
        lifecycle.follow_anew()

    @overload
    def handle(self, event: events.ReportInPause, now: float) -> Pause: ...
    @overload
    def handle(self, event: requests.Attach, now: float) -> requests.AttachAnswer: ...
    @overload
    def handle(self, event: events.Provision, now: float) -> list[SchedulerCall]: ...
    @overload
    def handle(self, event: events.MatcherEvent | SchedulerReply, now: float) -> object: ...
    def handle(self, event: events.MatcherEvent | SchedulerReply, now: float) -> object:
        """Returns the answer for the event's sender. For a report, False means that it must say hello."""
        match event:
            case events.Match():
                self.matching.match(now, thorough=self._ticked)
                self._ticked = False
            case _ if isinstance(event, events.PilotEvent):
                return self._pilot_handler.handle(event, now)
            case events.Tick():
                self._ticked = True
                self.queue.end_delays(now)
                self.sessions.tick()
                self.pilots.tick(now)
            case requests.Attach():
                return self.sessions.attach(event, now)
            case requests.Detach():
                self.sessions.detach(event.session)
            case events.SessionAlive(session):
                self.sessions.attached[session].heard = self.pilots.clock
            case events.Provision():  # Only a matcher that serves fleets gets this.
                return self.provisioner.tick(self.sessions.in_use(), now)
            case SchedulerReply():
                self.provisioner.hear(event, now)
            case events.CheckEnds():
                self.ends.check(self._stopped_work(event.is_lasting))
            case events.HookStarted():
                self.ends.note_started(event.batch, event.number)
            case events.ChangeOnce(request, token):
                return self._change_once(request, token, now)
            case _:
                return self._change(event, now)
        return None

    def take_changes(self) -> StoreChanges | None:
        """What is to be committed before the next event, if anything."""
        return self.jobs.take_changes()

    def take_orders(self, now: float) -> Iterator[tuple[str, Orders]]:
        """What is to be sent after the commit, with the ID of each pilot."""
        return self.pilots.take_orders(now)

    def take_notes(self) -> list[str]:
        """What is to be logged after the commit."""
        notes, self.pilots.notes = self.pilots.notes, []
        return notes

    def _stopped_work(self, is_lasting: bool) -> IdSet:
        """The work of runs that have just ended, unless other pilots or a fleet may go on with it."""
        work, pilots = self.sessions.take_work_of_ended_runs(), self.pilots.live.values()
        goes_on = work and is_lasting and (self.provisioner or any(not pilot.offer.run for pilot in pilots))
        return IdSet() if goes_on else work

    def _change_once(self, request: requests.Change, token: bytes, now: float) -> object:
        """The answer is stored with the change, and a repeat gets it again."""
        receipts = self.jobs.counters.receipts
        if not token or isinstance(request, requests.Publish):  # A batch keeps its own token for good.
            return self._change(request, now)
        if token not in receipts:
            receipts[token] = msgpack.encode(self._change(request, now))
            if len(receipts) > _RECEIPTS:
                del receipts[next(iter(receipts))]
            self.jobs.changes.counters = self.jobs.counters
        return Raw(receipts[token])

    def _change(self, request: requests.Change, now: float) -> object:
        match request:
            case requests.PutBlob():
                digest = self._uploads.accept(request.data)
                self.jobs.changes.blobs[digest] = request.data
                return digest
            case requests.Publish():
                return self._publish(request, now)
            case requests.Amend():
                return self._admission.amend(request.amendments)
            case requests.Forget():
                self._uploads.clear()  # Forgetting drops the blobs that no batch uses yet.
                return self._forgetting.step(request.batch)
            case requests.Modify():
                return self._modify(request, now)
            case requests.LimitRunning():
                return self._steering.limit_running(self.queries.select(request.selector), request.most)
            case requests.Drain():
                return self._pilot_handler.drain(request.name)
            case requests.Execute():
                return self._pilot_handler.execute(request)
            case requests.AddFleet():
                return self.provisioner.add(request.spec, now)
            case requests.ChangeFleet():
                self.provisioner.change(request.fleet, request.remove, now)
                return None
            case requests.ModifyFleet():
                self.provisioner.modify(request.fleet, request.spec, now)
                return None
            case _:
                count = self._control(request)
                self.ends.rearm(self.jobs.take_revived())
                return count

    def _control(self, request: requests.JobChange) -> int:
        match request:
            case requests.Cancel():
                return self._attempts.cancel(self.queries.select(request.selector))
            case requests.Retry(selector, sizes, done=True):
                return self._revival.redo(self.queries.select(selector), sizes)
            case requests.Retry():
                return self._revival.retry(self.queries.select(request.selector), request.sizes)
            case requests.Hold():
                return self._steering.hold(self.queries.select(request.selector))
            case requests.Release():
                return self._steering.release(self.queries.select(request.selector))
            case requests.Requeue():
                return self._revival.requeue(IdSet(request.ids))
            case requests.SignalJobs():
                return self._attempts.signal(request)

    def _modify(self, request: requests.Modify, now: float) -> requests.Modified:
        answer = self._steering.modify(ids := self.queries.select(request.selector), request, now)
        unfit = self.provisioner.warnings_for(ids) if request.sizes.affect_fit else ()
        return structs.replace(answer, warnings=answer.warnings + unfit)

    def _publish(self, request: requests.Publish, now: float) -> requests.Published:
        if repeated := self.jobs.archive.batch_with_token(request.token):
            return requests.Published(repeated, slurm_id=self.jobs.slurm_id(repeated.ids[0][0]))
        if not self._uploads.check(request):
            return requests.Published(None)
        earlier = self.jobs.everything()
        published = self._admission.publish(request, self.sessions.in_use(), now)
        if batch := published.batch:
            self.pilots.notes.append(f"batch {batch.id} was queued from {batch.source}")
            self.jobs.take_revived()  # A resume arms no earlier hook again.
            self.ends.add(batch, request.on_end, IdSet(batch.ids) & earlier)
            return structs.replace(published, warnings=self.provisioner.warnings_for(IdSet(batch.ids)))
        return published
