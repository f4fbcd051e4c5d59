"""The leader of an MPI job: runs the user's own mpiexec, with one daemon on each pilot that has ranks."""

import os
import resource
import shlex
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from msgspec import Struct, json

from pilotage.agent.gang import mpi_detection, mpi_stand_in
from pilotage.agent.gang.interpreter import exit_code, own_module
from pilotage.core import remote_shell
from pilotage.core.errors import InputError
from pilotage.store.folder import StateFolder

_AGENT = "pilotage-remote-shell"
_RANKS_VERDICT_SECONDS = 1.0


class Facts(Struct):
    meeting: str
    family: str | None
    places: list[int]
    """By rank. Those on one pilot are neighbours."""
    place: int
    """The launcher's own."""


def main(command: list[str]) -> int:
    facts = json.decode(os.environ.pop("PILOTAGE_MPI"), type=Facts)
    try:
        family, launcher = mpi_detection.choose(command, facts.family)
    except InputError as error:
        print(f"pilotage: {error}", file=sys.stderr)
        return error.exit_code
    scratch = Path(os.environ["PILOTAGE_SCRATCH"])
    access = StateFolder(Path(os.environ["PILOTAGE_DIR"])).read_access()
    address = remote_shell.own_address(access.addresses) if access else None
    _write_agent(scratch / _AGENT)
    env = _variables(scratch, family, address)
    flags = _flags(family, scratch / "hosts", facts, address)
    stand_in = [sys.executable, "-IS", mpi_stand_in.__file__, facts.meeting, family]
    # Open MPI's may crash when it is stopped in mid-abort, and its core would replace a rank's.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    code = subprocess.call([launcher, *flags, "-n", str(len(facts.places)), *stand_in], env=env)
    if code:  # If a rank failed, its own result says more than ours, and should arrive first.
        time.sleep(_RANKS_VERDICT_SECONDS)
    return exit_code(code)


def _flags(family: str, hostfile: Path, facts: Facts, address: str | None) -> list[str]:
    counts = Counter(facts.places)
    hosts = {remote_shell.alias_of(facts.places.index(place)): count for place, count in counts.items()}
    if counts.keys() == {facts.place}:
        hosts = {"localhost": len(facts.places)}
    between = " slots=" if family == "openmpi" else ":"
    hostfile.write_text("".join(f"{host}{between}{count}\n" for host, count in hosts.items()))
    if family == "openmpi":
        return ["--hostfile", str(hostfile), "--map-by", "slot", "--bind-to", "none"]
    return ["-f", str(hostfile), *(["-localhost", address] if address else [])]


def _write_agent(path: Path) -> None:
    """A daemon needs the paths that the job's setup gave this process, and must not see Slurm."""
    paths = [f"{name}={os.environ[name]}" for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ]
    prelude = (
        f"unset SLURM_JOBID SLURM_JOB_ID SLURM_NODELIST; export {shlex.join([*paths, 'PILOTAGE_ROLE'])};"
    )
    command = shlex.join([*own_module("pilotage.cli"), "exec", "--shell", "rank"])
    path.write_bytes(os.fsencode(remote_shell.script(command, shlex.quote(prelude))))
    path.chmod(0o700)


def _variables(scratch: Path, family: str, address: str | None) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
    # Open MPI splits an agent's path at spaces, so it gets a bare name.
    env |= remote_shell.launcher_variables(_AGENT if family == "openmpi" else str(scratch / _AGENT))
    env["PATH"] = os.pathsep.join([*os.get_exec_path(), str(scratch)])
    if address is not None and address.startswith("127."):
        for name in ("OMPI_MCA_oob_tcp_if", "OMPI_MCA_btl_tcp_if"):
            if f"{name}_exclude" not in env:
                env.setdefault(f"{name}_include", "lo")
    return env


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
