"""One rank of an MPI job: waits for its stand-in, then runs the program with what the launcher gave that."""

import json
import marshal
import os
import resource
import select
import signal
import socket
import subprocess
import sys
import time
from typing import NoReturn

from pilotage.agent.gang.interpreter import exit_code, given_environment
from pilotage.agent.gang.mpi_stand_in import address_of, is_own_user

_LAUNCHERS_VARIABLES = (
    *(b"PMI_", b"PMIX_", b"OMPI_", b"OPAL_", b"ORTE_", b"PRTE_", b"HYDRA_", b"HYDI_", b"MPI_", b"MPIR_"),
    *(b"I_MPI_", b"MV2_", b"HFI_", b"IPATH_"),
)
_SLURMS_VARIABLES = {
    b"SLURM_PROCID": b"PILOTAGE_RANK",
    b"SLURM_LOCALID": b"PILOTAGE_LOCAL_RANK",
    b"SLURM_NTASKS": b"PILOTAGE_SIZE",
    b"SLURM_NPROCS": b"PILOTAGE_SIZE",
}
_WRONG_FAMILY = {
    "mpich": "the program uses Open MPI but was started for MPICH: add --mpi openmpi",
    "openmpi": "the program uses MPICH but was started for Open MPI: add --mpi mpich",
}
_FORWARDING_SECONDS = 0.5


def main(command: list[str]) -> NoReturn:
    env = given_environment()
    facts = json.loads(env.pop(b"PILOTAGE_MPI"))
    stand_in = _meet(address_of(facts["meeting"], int(env[b"PILOTAGE_RANK"])))
    descriptors = socket.recv_fds(stand_in, 1, 4)[1]
    family, given = marshal.loads(stand_in.makefile("rb").read())
    decoy = socket.create_server(("127.0.0.1", 0))
    env = _variables(env, given) | _decoy_variables(family, decoy.getsockname()[1])
    if pmi := descriptors[3:]:
        env[b"PMI_FD"] = b"%d" % pmi[0]
    # One file must have one writer, the launcher. Otherwise a rank's last words do not depend on it.
    stdout, stderr = (descriptors[fd] if facts["redirected"][fd - 1] else fd for fd in (1, 2))
    try:
        process = subprocess.Popen(command, stdout=stdout, stderr=stderr, env=env, pass_fds=pmi)
    except OSError as error:
        print(f"pilotage: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
    warned = _attend(process, facts["warning"], decoy, family)
    if process.returncode or warned:
        time.sleep(_FORWARDING_SECONDS * any(facts["redirected"]))
        _end_like(process.returncode)
    for fd in descriptors:
        os.close(fd)
    stand_in.sendall(b"0\n")
    while True:  # The launcher's daemon may live in this member's place, and other ranks still need it.
        signal.pause()


def _meet(address: str) -> socket.socket:
    with socket.create_server(address, family=socket.AF_UNIX) as door:  # type: ignore[arg-type]
        while not is_own_user(connection := door.accept()[0]):
            connection.close()
        return connection


def _variables(own: dict[bytes, bytes], given: dict[bytes, bytes]) -> dict[bytes, bytes]:
    env = own | {name: value for name, value in given.items() if name.startswith(_LAUNCHERS_VARIABLES)}
    # The launcher knows this node only by an alias, under which peers would not find it.
    if (interface := b"MPIR_CVAR_CH3_INTERFACE_HOSTNAME") not in own:
        env.pop(interface, None)
    return env | {name: own[source] for name, source in _SLURMS_VARIABLES.items() if name in own}


def _decoy_variables(family: str, port: int) -> dict[bytes, bytes]:
    """A program of the other family would run as a lone rank and succeed. These make it call us instead."""
    if family == "openmpi":
        return {b"PMI_PORT": b"127.0.0.1:%d" % port, b"PMI_ID": b"0"}
    server = b"decoy.0;tcp4://127.0.0.1:%d" % port
    uris = {b"PMIX_SERVER_URI" + version: server for version in (b"2", b"21", b"3", b"4", b"41")}
    # Open MPI 4 looks for a server only if it is told that it has one.
    return uris | {b"PMIX_NAMESPACE": b"decoy", b"PMIX_RANK": b"0", b"OMPI_MCA_ess": b"pmi"}


def _attend(process: subprocess.Popen[bytes], warning: int | None, decoy: socket.socket, family: str) -> bool:
    """Until the program ends. Whether it was given its checkpoint signal."""
    warnings: list[int] = []

    def pass_on(number: int, _: object) -> None:
        warnings.append(number)
        process.send_signal(number)

    if warning is not None:
        signal.signal(warning, pass_on)
    if decoy in select.select([decoy, os.pidfd_open(process.pid)], [], [])[0]:
        process.kill()
        sys.exit(f"pilotage: {_WRONG_FAMILY[family]}")
    process.wait()
    return bool(warnings)


def _end_like(returncode: int) -> NoReturn:
    if returncode < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Ours would replace the program's.
        if -returncode != signal.SIGKILL:
            signal.signal(-returncode, signal.SIG_DFL)
        signal.raise_signal(-returncode)
    sys.exit(exit_code(returncode))


if __name__ == "__main__":
    main(sys.argv[1:])
