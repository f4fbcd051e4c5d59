"""A gang's port, when another program holds it."""

import socket
from zlib import crc32

import pytest

from gang_rig import fleet, gang_file
from pilotage.matcher.policy.gangs import port_for
from pilotage.store.folder import StateFolder

SERVE = """
import os, socket
print(os.environ["PILOTAGE_PORT"], file=open("starts", "a"))
if os.environ["PILOTAGE_RANK"] == "0":
    socket.create_server(("127.0.0.1", int(os.environ["PILOTAGE_PORT"])))
"""


@pytest.mark.parametrize("cpus", [(2,), (1, 1)], ids=["one pilot", "two pilots"])
def test_a_taken_port_is_changed_before_any_member_starts(pilotage, cpus):
    fleet(pilotage, *cpus)
    taken = port_for(crc32(StateFolder(pilotage.state).read_access().store.encode()), 1, 1, ())
    roles = {"member": {"run": ["python3", "-c", SERVE], "replicas": 2}}
    with socket.create_server(("127.0.0.1", taken)):
        pilotage("submit", "--wait", gang_file(pilotage, roles, at_most_once=True, max_reschedules=0))
    first, second = (pilotage.folder / "starts").read_text().split()
    assert first == second != str(taken)
