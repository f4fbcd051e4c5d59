"""What the agent tells each member of an MPI job, in the variable PILOTAGE_MPI."""

from msgspec import Struct


class MpiSettings(Struct):
    gang_id: str
    """It names this attempt's sockets and folders, which other jobs on the node must not share."""
    place: int
    """The number of the member's pilot, within the gang."""
    family: str | None
    """The MPI that the user asked for."""
    places: list[int]
    """Each rank's place. Only the launcher is given them."""
    pipefail: bool | None
    checkpoint_signal: int | None
    redirected: tuple[bool, bool]
    """Whether the job's stdout and stderr go to files."""
