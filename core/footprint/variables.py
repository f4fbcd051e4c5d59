"""Which inherited variables can be part of the work, and which only describe where it was submitted."""

import re

INDEX_VARIABLES = frozenset({b"PILOTAGE_INDEX", b"SLURM_ARRAY_TASK_ID"})

_OF_SESSION = re.compile(
    rb"_|SHLVL|(?:OLD)?PWD|TERM|DISPLAY|COLUMNS|LINES|PS\d|TMPDIR|ENVIRONMENT|HOSTNAME|OMP_NUM_THREADS"
    rb"|(?:LD_LIBRARY_|MAN)?PATH|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
    rb"|(?:SSH_|XDG_|TMUX|PILOTAGE_|SLURMD?_|SBATCH_|SRUN_|PMIX?_|PBS_|LSB_).*"
)


def is_of_session(name: bytes) -> bool:
    """It differs from one login or allocation to the next, and says nothing about the work."""
    return _OF_SESSION.fullmatch(name) is not None
