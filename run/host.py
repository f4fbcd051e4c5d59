"""The process that keeps an embedded run going until its owner says stop, or is gone."""

import os
import select
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from pilotage.backends.slurm.allocation import find_allocation
from pilotage.connection.channel import Channel
from pilotage.core.errors import PilotageError, UnreachableError
from pilotage.core.model.ids import MAX_JOB_ID
from pilotage.core.process.signals import SignalInbox
from pilotage.core.process.titles import set_title
from pilotage.core.protocol.messages import Command, Refusal
from pilotage.core.protocol.requests import AttachAnswer, Impasse
from pilotage.embedded import UP, Order
from pilotage.run.pilots import Crew
from pilotage.store.folder import StateFolder

_POLL_SECONDS = 0.1
_IMPASSE_SECONDS = 10.0
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_WARNINGS = (signal.SIGUSR1, signal.SIGUSR2)


class _Host:
    def __init__(self, order: Order, channel: Channel, crew: Crew, signals: SignalInbox) -> None:
        self._order, self._channel, self._crew, self._signals = order, channel, crew, signals
        self._has_scope = False
        self._moving_at = time.monotonic()

    def serve(self) -> str | None:
        """Returns why it ended, unless the owner wanted that."""
        try:
            self._crew.start()
            _tell_owner(UP)
            failure = self._work()
            pilots = None
            while not self._crew.stop(pilots, hurry=False):
                pilots = self._attach(Command.STOP).pilots
            self._attach(Command.STOP)
        except BaseException:
            self._crew.abandon()
            raise
        return failure

    def _work(self) -> str | None:
        while True:
            if failure := self._judge(self._attach(None)):
                return failure
            ready, _, _ = select.select([sys.stdin, self._signals], [], [], _POLL_SECONDS)
            if sys.stdin in ready or os.getppid() != self._order.owner:
                return None
            if stops := [number for number in self._signals.take() if number in _STOPS]:
                return f"the run was stopped by {stops[0].name}"

    def _attach(self, command: Command | None) -> AttachAnswer:
        answer = self._channel.attach(
            scope=None if self._has_scope else [(1, MAX_JOB_ID)],
            expected=self._crew.size,
            settled=self._crew.settled and command is None,
            dead_launches=self._crew.dead_launches(),
            command=command,
        )
        self._has_scope = answer.has_scope
        return answer

    def _judge(self, answer: AttachAnswer) -> str | None:
        failure = self._crew.tend(answer.pilots)
        if answer.impasse is None:
            self._moving_at = time.monotonic()
        is_stuck = time.monotonic() - self._moving_at > _IMPASSE_SECONDS
        if self._crew.out_of_time:
            return "the pilots' time is up"
        if is_stuck and answer.impasse is Impasse.OUT_OF_TIME:
            return "no pilot has enough time left for the jobs that wait"
        return f"no pilot can run the jobs that wait: {answer.trouble}" if is_stuck else failure


def _tell_owner(line: bytes) -> None:
    with suppress(BrokenPipeError):
        os.write(1, line)


def _notify(message: str) -> None:
    with suppress(OSError):
        print(f"pilotage: {message}", file=sys.stderr, flush=True)


def _run(order: Order, folder: StateFolder, signals: SignalInbox) -> None:
    allocation, channel = find_allocation(os.environ), Channel(folder, order.settings)
    crew = Crew(folder, order.settings, allocation, _notify)
    with (
        crew.standing_by(),
        channel.session(create=True, run=crew.run),
        channel.patience.until(
            lambda silence: silence > order.settings.matcher_timeout and not channel.patience.obstacle
        ),
    ):
        failure = _Host(order, channel, crew, signals).serve()
    if failure:
        raise UnreachableError(failure)


def main() -> int:
    order = msgspec.json.decode(sys.argv[1], type=Order)
    folder = StateFolder(Path(os.fsdecode(order.folder)))
    set_title(f"run for process {order.owner}")
    with SignalInbox((*_STOPS, *_WARNINGS)) as signals:
        try:
            _run(order, folder, signals)
        except PilotageError as error:
            _tell_owner(msgspec.json.encode(Refusal(str(error), error.kind)) + b"\n")
            return error.exit_code
        finally:
            if order.temporary:
                shutil.rmtree(folder.path, ignore_errors=True)
    return 0


if __name__ == "__main__":
    os._exit(main())  # All is closed by now, and the owner that waits for this need not wait for more.
