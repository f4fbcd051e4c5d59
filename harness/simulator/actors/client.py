"""A client's calls to the matcher, repeated under one token until they are answered."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import msgspec

from pilotage.core.errors import InputError, StoreError
from pilotage.core.model.spec import Work
from pilotage.core.protocol import requests, wire
from pilotage.core.protocol.messages import Pause, Refusal
from pilotage.core.protocol.requests import Answer, AnyRequest, Call
from pilotage.harness.simulator.cluster import Cluster
from pilotage.harness.simulator.stand_ins.network import FakeLink
from pilotage.harness.simulator.timeline import require
from pilotage.records import Submission
from pilotage.submit.resume.terms import ResumeMode, ResumeOptions
from pilotage.submit.submission import submit

T = TypeVar("T")
_ANSWERS = wire.Decoder[Answer | Refusal | Pause](Answer | Refusal | Pause)
_ASK_AGAIN, _PATIENCE = 1.1, 120.0


class RefusedError(Exception):
    """The disk is full, or the call names something that is not there."""


class SimulatedClient:
    """Has one call under way at a time."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        self._timeline, self._checks, self._name = cluster.timeline, cluster.checks, name
        self._folder = cluster.folder
        self.link = FakeLink(cluster.network, name, False, self._receive)
        self._on_reply: Callable[[Answer | Refusal], object] | None = None
        self._calls = self._sends = 0
        self._heard_at = 0.0

    def send(self, request: AnyRequest, on_reply: Callable[[Answer | Refusal], object]) -> None:
        self._calls, self._sends, self._on_reply = self._calls + 1, 0, on_reply
        token = f"{self._name}{self._calls}".encode() if isinstance(request, requests.Lasting) else b""
        self._repeat(Call(self._calls, request, token))

    def call(self, request: AnyRequest, kind: type[T]) -> T:
        """Blocks. Only the simulation's main line may do that, since a hanging matcher blocks as well."""
        replies: list[Answer | Refusal] = []
        if is_command := isinstance(request, requests.Publish | requests.Retry | requests.Requeue):
            self._checks.begin_command()
            if self._timeline.chance(3 * self._folder.failures):  # It is this change that fills the disk.
                self._folder.full_until = self._timeline.now + 0.1
        self.send(request, replies.append)
        self._timeline.run_until(self._timeline.now + _PATIENCE, replies.__len__)
        require(replies, "every call is answered", type(request).__name__)
        if isinstance(reply := replies[0], Refusal):
            self._timeline.reach("a call is refused", reply.message)
            if is_command:
                self._checks.check_refused(was_repeated=self._sends > 1)
            require(reply.kind in (InputError.__name__, StoreError.__name__), "no crash", reply.message)
            raise RefusedError
        answer = msgspec.msgpack.decode(reply.body, type=kind)
        if is_command:
            self._checks.check_answered(answer)
        return answer

    def read(self, query: requests.Query, kind: type[T]) -> T:
        return self.call(query, kind)

    def submit(self, work: Work) -> Submission:
        submission = submit(self, work, ResumeOptions({b"PATH": b"/bin"}, b"/state", ResumeMode.REDO, None))
        self._timeline.tell(f"{self._name} has submitted {work.source}: jobs {submission.ids}")
        return submission

    def _repeat(self, call: Call) -> None:
        if call.id != self._calls or self._on_reply is None or self.link.is_closed:
            return
        if not self._sends or self._timeline.now - self._heard_at > _ASK_AGAIN:
            self._sends += self.link.send(wire.encode(call))
            self._heard_at = self._timeline.now
            if self._sends > 1 and call.token:
                self._timeline.reach("a change is repeated")
        self._timeline.after(_ASK_AGAIN / 2 + 0.01, partial(self._repeat, call))

    def _receive(self) -> None:
        reply, on_reply = _ANSWERS.decode(self.link.receive() or b""), self._on_reply
        if isinstance(reply, Pause):
            self._heard_at = self._timeline.now
        elif reply.call == self._calls and on_reply is not None:
            self._on_reply = None
            on_reply(reply)
