"""Cuts in a real network: the matcher and each pilot in a namespace of its own, with no --host."""

import ctypes
import json
import os
import shutil
import subprocess

import pytest

from commands import PATIENCE, Pilotage
from pilotage.ce.processes import tree
from pilotage.core.errors import PilotageError
from pilotage.harness.processes import is_running
from waiting import wait_until

_LIBC = ctypes.CDLL(None, use_errno=True)
_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
SUBNETS = {"a": "10.201.1", "b": "10.201.2"}
GATED = 'echo "$PILOTAGE_ATTEMPT" >> runs; until [ -e gate ]; do sleep 0.1; done; echo $PILOTAGE_PILOT'


def ip(*words, input=None):
    subprocess.run(["ip", *words], check=True, input=input, text=True, env={"PATH": _PATH})


class Network(Pilotage):
    """A login node with a link to each of two nodes, and no route anywhere else."""

    def __init__(self, folder):
        super().__init__(folder)
        self._spaces = {host: f"pilotage-{os.urandom(4).hex()}-{host}" for host in ("login", *SUBNETS)}

    def build(self):
        login = self._spaces["login"]
        for space in self._spaces.values():
            ip("netns", "add", space)
            ip("-n", space, "link", "set", "lo", "up")
        for node, subnet in SUBNETS.items():
            space = self._spaces[node]
            ip("-n", login, *f"link add to-{node} type veth peer name up0 netns {space}".split())
            for where, link, number in ((login, f"to-{node}", 1), (space, "up0", 2)):
                ip("-n", where, "address", "add", f"{subnet}.{number}/24", "dev", link)
                ip("-n", where, "link", "set", link, "up")

    def start(self, *args, on="login", env=None, **options):
        with open(f"/run/netns/{self._spaces[on]}") as space:

            def enter():
                if _LIBC.setns(space.fileno(), 0):
                    raise OSError(ctypes.get_errno(), "setns")

            return super().start(
                *args, env={**(env or {}), "PILOTAGE_CONFIG_HOST": None}, preexec_fn=enter, **options
            )

    def look(self, command, *args, **_):
        """With a command, since this process is outside the login node's network."""
        done = self(command, "--json", *args, exit_code=None)
        if done.returncode:
            raise PilotageError(done.stderr)
        return list(map(json.loads, done.stdout.splitlines()))

    def cut(self, node, hooks=("input", "output")):
        """Packets vanish without an answer, so neither side's connection breaks."""
        rules = {"input": f'iifname "to-{node}" drop', "output": f'oifname "to-{node}" drop'}
        chains = "".join(
            f"chain {hook} {{ type filter hook {hook} priority 0; {rules[hook]}; }}\n" for hook in hooks
        )
        self._nft(f"table inet cut {{\n{chains}}}\n")

    def heal(self):
        self._nft("delete table inet cut\n")

    def wait_for_pilot(self, name, state):
        def arrived():
            return any((pilot["name"], pilot["state"]) == (name, state) for pilot in self.pilots())

        wait_until(arrived, PATIENCE, f"pilot {name} to be {state}")

    def close(self):
        try:
            super().close()
        finally:
            for space in self._spaces.values():
                if os.path.exists(f"/run/netns/{space}"):
                    ip("netns", "delete", space)

    def _nft(self, script):
        ip("netns", "exec", self._spaces["login"], "nft", "-f", "-", input=script)


@pytest.fixture
def network(tmp_path):
    if os.geteuid() != 0 or not all(shutil.which(tool, path=_PATH) for tool in ("ip", "nft")):
        pytest.skip("needs iproute2 and nftables: run tests/testbed/install, then the tests, as root")
    with Network(tmp_path) as network:
        network.build()
        yield network


@pytest.mark.parametrize("hooks", [("input", "output"), ("input",)], ids=["both ways", "one way"])
def test_a_pilot_that_is_cut_off_is_lost_and_comes_back(network, hooks):
    network.start_matcher("--pilot-timeout", "4s")
    network.start_pilot("--name", "a", "--tag", "a", "--cpus", 3, on="a")
    network.submit("--", "bash", "-c", GATED)
    network.submit(
        "--", "bash", "-c", '[ "$PILOTAGE_PILOT" = b ] || { echo $$ > .pid; mv .pid pid; sleep 600; }'
    )
    network.submit("--at-most-once", "--", "sleep", 600)
    network.wait_for("1-3", "Running")
    network.wait_for_file("pid")
    stale = int((network.folder / "pid").read_text())

    network.cut("a", hooks)
    network.write("gate", "")
    network.wait_for_pilot("a", "lost")
    network.start_pilot("--name", "b", "--cpus", 2, on="b")
    network.wait_for("1-2", "Done")
    assert tree.field(tree.read_proc(stale, "status"), b"State") == b"T"

    network.heal()
    network.wait_for_pilot("a", "active")
    wait_until(lambda: not is_running(stale), PATIENCE, "the stale attempt to be killed")
    network("submit", "--wait", "--tag", "a", "--cpus", 3, "--", "true")
    finished, late, once, _ = network.jobs()
    assert [each["outcome"] for each in late["attempts"] if each["pilot"] == "a"] == ["lost"]
    assert [each["outcome"] for each in finished["attempts"]] == ["succeeded"]
    assert network("logs", 1).stdout == "a\n"
    assert (once["state"], len(once["attempts"])) == ("Failed", 1)


def test_a_pilot_follows_a_matcher_that_was_replaced_during_a_short_cut(network):
    matcher = network.start_matcher("--port", 7001, "--pilot-timeout", "10m")
    network.start_pilot("--name", "a", on="a")
    network.submit("--", "bash", "-c", GATED)
    network.wait_for(1, "Running")
    network.cut("a")
    matcher.kill()
    matcher.wait()
    network.write("gate", "")
    network.start_matcher("--port", 7002, "--pilot-timeout", "10m")
    network.heal()
    network.wait_for(1, "Done")
    assert (network.folder / "runs").read_text() == "1\n"
    addresses = json.loads((network.state / "access.json").read_text())["addresses"]
    assert addresses == [f"tcp://{host}:7002" for host in ("10.201.1.1", "10.201.2.1", "127.0.0.1")]


def test_a_pilot_that_stays_cut_off_spools_its_result(network):
    network.start_matcher("--pilot-timeout", "10m")
    pilot = network.start_pilot("--name", "a", "--matcher-timeout", "5s", on="a")
    network.submit("--", "bash", "-c", GATED)
    network.wait_for(1, "Running")
    network.cut("a")
    network.write("gate", "")
    assert pilot.wait(PATIENCE) == 3
    assert "tcp://10.201.1.1:" in pilot.log.read_text()
    network.wait_for(1, "Done")
    assert (network.folder / "runs").read_text() == "1\n"
