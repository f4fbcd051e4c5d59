"""Slurm as a backend. Parts that few processes need are imported when they are first used."""

from pilotage.backends.interface import Backend, Scheduler


class SlurmBackend:
    title = "Slurm"

    def scheduler(self) -> Scheduler:
        from pilotage.backends.slurm.scheduler import SlurmScheduler

        return SlurmScheduler()


BACKEND: Backend = SlurmBackend()
