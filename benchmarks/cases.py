"""The work that is measured. To add a case, add an entry to CASES."""

from dataclasses import dataclass

from contenders import HYPERQUEUE, PARALLEL, PILOTAGE_ARRAY, PILOTAGE_LIST, SPAWN_LOOP, XARGS, Contender


@dataclass(frozen=True)
class Case:
    jobs: int
    slots: int
    command: tuple[str, ...]
    contenders: tuple[Contender, ...]
    job_seconds: float | None = None  # Where known, the slots' utilisation is reported too.


CASES = {
    "throughput": Case(
        jobs=10_000,
        slots=2,
        command=("/bin/true",),
        contenders=(PILOTAGE_ARRAY, PILOTAGE_LIST, HYPERQUEUE, XARGS, PARALLEL, SPAWN_LOOP),
    ),
    "utilisation": Case(
        jobs=6_400,
        slots=64,
        command=("/bin/sleep", "0.1"),
        contenders=(PILOTAGE_ARRAY, HYPERQUEUE, XARGS, SPAWN_LOOP),
        job_seconds=0.1,
    ),
}
