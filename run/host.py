"""The process that keeps a program's embedded run going until the program says stop, or is gone."""

import os
import select
import shutil
import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from pilotage.connection.channel import Channel
from pilotage.core.errors import PilotageError, UnreachableError
from pilotage.core.model.ids import MAX_JOB_ID, IdSet
from pilotage.core.process.signals import SignalInbox
from pilotage.core.process.titles import set_title
from pilotage.core.protocol.messages import Refusal
from pilotage.embedded import UP, HostOrder
from pilotage.run.supervisor import POLL_SECONDS, Supervisor
from pilotage.store.folder import StateFolder

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_IGNORED = (signal.SIGUSR1, signal.SIGUSR2)


class _ProgramOwner:
    """The program that started this process. It hears from our stdout, and says stop on our stdin."""

    jobs_left = None

    def __init__(self, pid: int, supervisor: Supervisor, signals: SignalInbox) -> None:
        self._pid, self._supervisor, self._signals = pid, supervisor, signals
        self.scope = IdSet([(1, MAX_JOB_ID)])
        self._was_told = False

    def wait(self) -> bool:
        if not self._was_told:
            self._was_told = True
            _tell_program(UP)
        ready, _, _ = select.select([sys.stdin, self._signals], [], [], POLL_SECONDS)
        return sys.stdin not in ready and os.getppid() == self._pid

    def take_signals(self) -> None:
        for number in self._signals.take():
            if number in _STOPS:
                self._supervisor.end(128 + number, f"the run was stopped by {number.name}")


def _tell_program(line: bytes) -> None:
    with suppress(BrokenPipeError):
        os.write(1, line)


def _notify(message: str) -> None:
    with suppress(OSError):
        print(f"pilotage: {message}", file=sys.stderr, flush=True)


def _run(order: HostOrder, folder: StateFolder, signals: SignalInbox) -> None:
    channel = Channel(folder, order.settings)
    supervisor = Supervisor(channel, _notify, order.temporary)
    owner = _ProgramOwner(order.owner, supervisor, signals)
    with supervisor.session(create=True), channel.patience.until(partial(supervisor.gives_up, owner)):
        supervisor.supervise(owner)
    if supervisor.early_end:
        raise UnreachableError(supervisor.early_end.reason)


def main() -> int:
    order = msgspec.json.decode(sys.argv[1], type=HostOrder)
    folder = StateFolder(Path(os.fsdecode(order.folder)))
    set_title(f"run for process {order.owner}")
    with SignalInbox((*_STOPS, *_IGNORED)) as signals:
        try:
            _run(order, folder, signals)
        except PilotageError as error:
            _tell_program(msgspec.json.encode(Refusal(str(error), error.kind)) + b"\n")
            return error.exit_code
        finally:
            if order.temporary:
                shutil.rmtree(folder.path, ignore_errors=True)
    return 0


if __name__ == "__main__":
    os._exit(main())  # All is closed by now, and the program that waits for this need not wait for more.
