"""Where an MPI job's ranks are, in the terms that its launcher needs. A place is a pilot."""

import os
import subprocess
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from pilotage.core.errors import InputError, UnreachableError
from pilotage.core.text import printable
from pilotage.gang.processes import own_module

_ASKED_AT_ONCE = 4
_MACHINE = "cat /proc/sys/kernel/random/boot_id; readlink /proc/self/ns/net"


class RankPlaces:
    """The pilot of each rank, and the launcher's own."""

    def __init__(
        self, by_rank: list[int], own: int, hosts: dict[int, str], role: str, members: dict[int, int]
    ) -> None:
        """`hosts` and `members` are by place. `pilotage exec` reaches a place as that member of `role`."""
        self.by_rank, self.own, self._hosts, self.role, self.members = by_rank, own, hosts, role, members

    @classmethod
    def of_gang(cls, by_rank: list[int], own: int) -> Self:
        lines = Path(os.environ["PILOTAGE_HOSTFILE"]).read_text().splitlines()
        hosts = {place: line.split(" ", 2)[2] for place, line in zip([*by_rank, own], lines, strict=True)}
        return cls(
            by_rank, own, hosts, "rank", {place: rank for rank, place in reversed([*enumerate(by_rank)])}
        )

    def by_host_name(self) -> dict[int, int]:
        """For each place, the one that stands for its host name: the launcher's own, or the first."""
        hosts = self._hosts
        chosen = {hosts[self.own]: self.own}
        heads = {place: chosen.setdefault(host, place) for place, host in hosts.items()}
        sharing = {place: head for place, head in heads.items() if place != head}
        machines = self._ask({*sharing, *sharing.values()}, _MACHINE)
        for place, head in sharing.items():
            if machines[place] != machines[head]:
                raise InputError(
                    f"two pilots have the host name {printable(hosts[place])} but not the same network, "
                    "and Open MPI 5 cannot tell them apart: give each machine or container its own name"
                )
        return heads

    def ask_each_rank(self, line: str) -> list[str]:
        """What a shell line prints in each rank's place."""
        answers = self._ask(self.members, line)
        return [answers[place] for place in self.by_rank]

    def _ask(self, places: Iterable[int], line: str) -> dict[int, str]:
        """What a shell line prints in each place."""

        def ask(place: int) -> tuple[int, str]:
            words = ["/bin/sh", "-c", line]
            if place != self.own:
                words[:0] = [*own_module("pilotage.cli"), "exec", self.role, str(self.members[place]), "--"]
            done = subprocess.run(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)
            if done.returncode:
                raise UnreachableError("cannot find out where the ranks are")
            return place, done.stdout

        with ThreadPoolExecutor(_ASKED_AT_ONCE) as askers:
            return dict(askers.map(ask, places))
