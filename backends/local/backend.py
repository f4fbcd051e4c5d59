"""The backend that is used where no batch system applies."""

from pilotage.backends.interface import Backend, Scheduler


class LocalBackend:
    title = "this machine"

    def scheduler(self) -> Scheduler:
        from pilotage.backends.local.scheduler import LocalScheduler

        return LocalScheduler()


BACKEND: Backend = LocalBackend()
