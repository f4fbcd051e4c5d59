"""What lets an MPI launcher use `pilotage exec` in place of ssh.

A launcher knows a member by a loopback address made from its rank. A real name would not do: members share
nodes, and a launcher starts what belongs on its own node by itself, outside the member's place. A made-up
name would be looked up in the DNS.
"""

from ipaddress import IPv4Address

TOOLS_IN_CONTAINER = b"/.pilotage-gang"
UNBOUND_MPI = {
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "I_MPI_PIN": "off",
}
"""A job is pinned already, and a launcher would bind its ranks to CPUs of other jobs."""
_FIRST_ALIAS, _LAST_ALIAS = IPv4Address("127.77.0.1"), IPv4Address("127.79.255.255")
# Open MPI 5 hangs if two daemons have one host name. A daemon that is free to choose its mode, and sees
# Slurm's variables, takes its name from those instead.
_NAME_DAEMON = """line=$* mode='--prtemca ess "env"'
case $line in *"$mode"*)
    set -- "export SLURM_JOBID=0 SLURM_NODEID=0 SLURMD_NODENAME=$host;" "${line%%"$mode"*}${line#*"$mode"}"
esac
"""


def alias_of(rank: int) -> str:
    return str(_FIRST_ALIAS + rank)


def rank_named(word: str) -> int | None:
    """The rank that a number or an alias stands for."""
    if word.isascii() and word.isdigit() and len(word) < 10:
        return int(word)
    try:
        address = IPv4Address(word)
    except ValueError:
        return None
    return int(address) - int(_FIRST_ALIAS) if _FIRST_ALIAS <= address <= _LAST_ALIAS else None


def script(command: str, prelude: str = "", *, names_daemons: bool = False) -> str:
    """Takes ssh's arguments. `command` is shell text: `pilotage exec --shell ROLE`, however it is found.

    `names_daemons` is for members that each need a daemon, although they may share a host.
    """
    return f"""#!/bin/sh
while :; do
    case $1 in
        -[oplFi]) shift 2 ;;
        -*) shift ;;
        *) break ;;
    esac
done
host=$1
shift
{_NAME_DAEMON * names_daemons}{command} "$host" -- {prelude} "$@"
code=$?
# MPICH's launcher would wait for ever for a daemon that could not be started.
case $code in 2 | 3 | 126 | 127)
    sleep 2
    read -r _ _ _ parent _ </proc/$$/stat
    [ "$parent" != "$PPID" ] || kill -KILL "$PPID"
esac
exit "$code"
"""


def launcher_variables(agent: str) -> dict[str, str]:
    """For every family at once, since each ignores the others'."""
    agents = f"{agent} : false"  # Open MPI's daemons start nothing, yet insist on finding an agent.
    return {
        "OMPI_MCA_plm_rsh_agent": agents,
        "OMPI_MCA_plm_rsh_no_tree_spawn": "1",
        # A daemon that detaches loses its container, and its errors.
        "OMPI_MCA_orte_leave_session_attached": "1",
        "PRTE_MCA_prte_leave_session_attached": "1",
        "PRTE_MCA_plm_ssh_agent": agents,
        "PRTE_MCA_plm_ssh_no_tree_spawn": "1",
        "PRTE_MCA_prte_keep_fqdn_hostnames": "1",  # Or node.a and node.b would be one host.
        **UNBOUND_MPI,
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "HYDRA_RMK": "user",
        "HYDRA_LAUNCHER": "ssh",
        "HYDRA_LAUNCHER_EXEC": agent,
        "I_MPI_HYDRA_BOOTSTRAP": "ssh",
        "I_MPI_HYDRA_BOOTSTRAP_EXEC": agent,
    }
