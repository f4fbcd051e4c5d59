"""Open MPI 5 knows a daemon by its host's name, and its daemons never use loopback."""

import ctypes
import os
import socket
import subprocess

import pytest

from commands import PATIENCE, Pilotage
from gang_rig import EXAMPLES, OPENMPI_5, check_allreduce, fleet, image_with_the_hosts_mpi, members_processes
from waiting import wait_until

_LIBC, _NEW_HOST_NAME, _NEW_NETWORK = ctypes.CDLL(None), 0x04000000, 0x40000000
_LINKS = b"""link set lo up
link add eth0 type veth peer name eth1
address add 10.9.0.1/24 dev eth0
link set eth0 up
link set eth1 up
"""


class Hosts(Pilotage):
    """A matcher and pilots in a network of their own, each pilot with the host name that it is given."""

    def start_matcher(self):
        self._matcher = super().start("matcher", "start", preexec_fn=self._make_network)
        wait_until((self.state / "access.json").exists, PATIENCE)

    def start(self, *args, host=None, **options):
        def enter():
            with open(f"/proc/{self._matcher.pid}/ns/net") as network:
                assert _LIBC.setns(network.fileno(), 0) == _LIBC.unshare(_NEW_HOST_NAME) == 0
            socket.sethostname(host or socket.gethostname())

        return super().start(*args, preexec_fn=enter, **options)

    def pilots(self):
        return self.records("pilots")

    def _make_network(self):
        assert _LIBC.unshare(_NEW_NETWORK) == 0
        path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
        subprocess.run(["ip", "-batch", "-"], input=_LINKS, check=True, env={"PATH": path})


def test_ranks_span_pilots_that_share_a_host_name(pilotage, built):
    fleet(pilotage, 2, 1)
    pilotage("submit", "--wait", "--time", "90s", "--ranks", 3, "--", built / "allreduce.openmpi5")
    ranks = check_allreduce(pilotage("logs", 1).stdout, 3)
    assert [(rank["pilot"], rank["sharing_memory"]) for rank in ranks] == [
        ("p0", "3"),
        ("p0", "3"),
        ("p1", "3"),
    ]
    assert members_processes(pilotage) == []


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, for namespaces")
def test_ranks_span_hosts_with_two_pilots_each(tmp_path, built):
    with Hosts(tmp_path) as site:
        site.start_matcher()
        for number, host in enumerate(["node.a", "node.b", "node.a", "node.b"]):
            site.start_pilot("--name", f"p{number}", "--cpus", 1, host=host)
        site("submit", "--wait", "--time", "90s", "--ranks", 4, "--", built / "allreduce.openmpi5")
        ranks = check_allreduce(site("logs", 1).stdout, 4)
    assert [(rank["pilot"], rank["sharing_memory"]) for rank in ranks] == [(f"p{n}", "2") for n in range(4)]


def test_an_mpi_jobs_workers_share_hosts_with_each_other_and_the_launcher(tmp_path, apptainer, built):
    image, prefix = tmp_path / "image", OPENMPI_5.resolve()
    flags = image_with_the_hosts_mpi(image, apptainer, built / "allreduce.openmpi5")
    (image / prefix.relative_to("/")).mkdir(parents=True)
    text = (EXAMPLES / "mpijob.yaml").read_text().replace('[mpirun, -n, "4",', f"[{prefix}/bin/mpirun,")
    text = text.replace("replicas: 2", "replicas: 3").replace("600", "90")
    with Hosts(tmp_path) as site:
        site.start_matcher()
        for host, cpus in (("a", 4), ("b", 2)):
            site.start_pilot("--name", host, "--cpus", cpus, host=host, env=apptainer.env)
        site("submit", "--wait", *flags, "--bind", prefix, site.write("job.yaml", text))
        ranks = check_allreduce(site("logs", 1).stdout, 6)
    assert sorted(rank["pilot"] + rank["sharing_memory"] for rank in ranks) == ["a2"] * 4 + ["b2"] * 2
