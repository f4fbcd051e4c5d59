"""Turns a client's request into the machine's events and the store's queries."""

from collections import Counter

from msgspec import Raw, msgpack, structs

from pilotage.core.process.identity import ProcessIdentity
from pilotage.core.protocol import requests
from pilotage.core.protocol.requests import Published
from pilotage.matcher.scheduling.explain import explain_live
from pilotage.matcher.server.persistence import Keeper
from pilotage.matcher.server.validation import Uploads

Change = (
    requests.PutBlob
    | requests.Publish
    | requests.Amend
    | requests.Cancel
    | requests.Retry
    | requests.Forget
    | requests.Drain
    | requests.Execute
    | requests.AddFleet
    | requests.ChangeFleet
)
_RECEIPTS = 128


class Desk:
    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._identity = ProcessIdentity.own()
        self.uploads = Uploads()

    def status(self, trouble: str | None) -> requests.StatusAnswer:
        pilots = Counter(pilot.row.state.value for pilot in self._keeper.machine.roster.pilots.values())
        return structs.replace(
            self._keeper.queries.status(), matcher=self._identity, pilots=dict(pilots), trouble=trouble
        )

    def look_up(self, request: requests.Query, trouble: str | None, now: float) -> object:
        machine, queries = self._keeper.machine, self._keeper.queries
        match request:
            case requests.GetStatus():
                return self.status(trouble)
            case requests.Explain():
                live = trouble or explain_live(machine, request.job, now, self._keeper.provisioner.explain)
                return queries.explain(request.job, live)
            case requests.ListPilots():
                return [machine.view(view, now) for view in queries.pilots(request.skip)]
            case _:
                return queries.answer(request)

    def change_once(self, request: Change, token: bytes, now: float) -> object:
        """The answer is stored with the change, for a client that repeats it to this matcher or the next."""
        jobs = self._keeper.machine.jobs
        receipts = jobs.counters.receipts
        if not token or isinstance(request, requests.Publish):  # A batch keeps its own token for good.
            return self.change(request, now)
        if token not in receipts:
            receipts[token] = msgpack.encode(self.change(request, now))
            if len(receipts) > _RECEIPTS:
                del receipts[next(iter(receipts))]
            jobs.changes.counters = jobs.counters
        return Raw(receipts[token])

    def change(self, request: Change, now: float) -> object:
        """The caller commits before it sends the answer."""
        machine, queries = self._keeper.machine, self._keeper.queries
        match request:
            case requests.PutBlob():
                digest = self.uploads.accept(request.data)
                machine.jobs.changes.blobs[digest] = request.data
                return digest
            case requests.Publish():
                return self._publish(request, now)
            case requests.Amend():
                return machine.admission.amend(request.amendments)
            case requests.Cancel():
                return machine.endings.cancel(queries.select(request.selector), "it was cancelled")
            case requests.Retry():
                return machine.admission.retry(queries.select(request.selector), request)
            case requests.Forget():
                self.uploads.clear()  # Forgetting drops the blobs that no batch uses yet.
                return machine.admission.forget(request.batch)
            case requests.Drain():
                return machine.drain(request.name)
            case requests.Execute():
                return machine.execute(request)
            case requests.AddFleet():
                return self._keeper.provisioner.add(request.spec, now)
            case requests.ChangeFleet():
                self._keeper.provisioner.change(request.fleet, request.remove, now)
                return None

    def _publish(self, request: requests.Publish, now: float) -> Published:
        machine = self._keeper.machine
        if repeated := machine.jobs.archive.batch_with_token(request.token):
            return Published(repeated)
        if not self.uploads.check(request):
            return Published(None)
        published = machine.admission.publish(request, machine.sessions.in_use(), now)
        if batch := published.batch:
            machine.roster.notes.append(f"batch {batch.id} was queued from {batch.source}")
        return published
