"""What an MPI launcher starts in place of a rank.

The launcher has one daemon on each node, so ranks there can share memory, yet each rank must run in its
own member's place. So this hands what the launcher gave it to that member, and ends as the rank does.
It is run as a plain file, with no package around it.
"""

import errno
import marshal
import os
import signal
import socket
import struct
import sys
import time

_RANK_VARIABLES = {
    "openmpi": ["OMPI_COMM_WORLD_RANK"],
    "mpich": ["PMI_RANK", "PMI_ID"],
    "srun": ["SLURM_PROCID"],
}
_LAUNCHERS_VARIABLES = (
    *(b"PMI_", b"PMIX_", b"OMPI_", b"OPAL_", b"ORTE_", b"PRTE_", b"HYDRA_", b"HYDI_", b"MPI_", b"MPIR_"),
    *(b"I_MPI_", b"MV2_", b"HFI_", b"IPATH_"),
)
# The launcher knows a node only by an alias, under which peers would not find it.
_INTERFACE = b"MPIR_CVAR_CH3_INTERFACE_HOSTNAME"
_PATIENCE = 600.0
# A shell takes far less memory to wait with. With no answer the member has failed, which ends the gang.
_WAIT = 'read -r code || exec sleep 2147483647; exit "$code"'
# A step is no descendant of the gang, so it ends by itself, once the member has had time to say why.
_WAIT_IN_STEP = 'read -r code || sleep 2; exit "${code:-1}"'


def address_of(gang_id: str, rank: int) -> str:
    """Abstract, so that no file is left."""
    return f"\0pilotage-{gang_id}-{rank}"


def is_own_user(connection: socket.socket) -> bool:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return bool(struct.unpack("iII", credentials)[1] == os.geteuid())


def receive_offer(proxy: socket.socket) -> tuple[list[int], str, dict[bytes, bytes]]:
    """What `main` sends: its three streams and any PMI socket, the launcher's family, and variables."""
    descriptors = socket.recv_fds(proxy, 1, 4)[1]
    with proxy.makefile("rb") as rest:
        family, given = marshal.loads(rest.read())
    return descriptors, family, given


def launchers_variables(given: dict[bytes, bytes]) -> dict[bytes, bytes]:
    return {
        name: value
        for name, value in given.items()
        if name.startswith(_LAUNCHERS_VARIABLES) and name != _INTERFACE
    }


def main(gang_id: str, family: str) -> None:
    if family == "srun":  # Slurm sends a job's warnings to all of its steps, and these are for the pilots.
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, signal.SIG_IGN)
    rank = int(next(os.environ[name] for name in _RANK_VARIABLES[family] if name in os.environ))
    member, deadline = socket.socket(socket.AF_UNIX), time.monotonic() + _PATIENCE
    while error := member.connect_ex(address_of(gang_id, rank)):  # Its setup may still be running.
        if error != errno.ECONNREFUSED or time.monotonic() > deadline:
            sys.exit(f"pilotage: rank {rank} did not get past its setup: {os.strerror(error)}")
        time.sleep(0.05)
    if not is_own_user(member):
        sys.exit(f"pilotage: another user holds the address of rank {rank}")
    descriptors = [0, 1, 2, *([int(os.environ["PMI_FD"])] if "PMI_FD" in os.environ else [])]
    socket.send_fds(member, [b"."], descriptors)
    member.sendall(marshal.dumps((family, dict(os.environb))))
    member.shutdown(socket.SHUT_WR)
    os.dup2(member.fileno(), 0)
    os.execv("/bin/sh", ["sh", "-c", _WAIT_IN_STEP if family == "srun" else _WAIT, f"pilotage-rank-{rank}"])


if __name__ == "__main__":
    main(*sys.argv[1:])
