"""Giving a payload its umask and soft limits. `posix_spawn` cannot, so the worker has them for a moment."""

import os
import resource
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from pilotage.core.model.limits import Limits, number_of, own_umask

_SPARE_DESCRIPTORS, _MOST_DESCRIPTORS = 32, 65536

SoftLimits = tuple[tuple[int, int], ...]
"""Each as `resource.setrlimit` numbers it, with its value."""


@cache
def original_open_files() -> int:
    """The limit on open files that the pool found, which its jobs get too."""
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def count_slots() -> int:
    """Raises the limit on open files, and returns how many workers it allows. Each needs one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft = max(soft, min(hard, _MOST_DESCRIPTORS))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return max(soft - len(os.listdir("/proc/self/fd")) - _SPARE_DESCRIPTORS, 1)


def differing_limits(limits: Limits | None) -> tuple[int | None, SoftLimits]:
    """The umask and limits that differ from those which payloads get anyway. Mostly there are none."""
    if limits is None:
        return None, ()
    wanted = [(number, soft) for name, soft in limits.soft.items() if (number := number_of(name)) is not None]
    differing = tuple((number, soft) for number, soft in wanted if soft != _usual(number))
    return None if limits.umask == own_umask() else limits.umask, differing


@contextmanager
def in_force(umask: int | None, limits: SoftLimits) -> Iterator[None]:
    """No limit can be raised beyond this node's hard one."""
    with ExitStack() as stack:
        if umask is not None:
            stack.callback(os.umask, os.umask(umask))
        for number, soft in limits:
            before = _, hard = resource.getrlimit(number)
            if hard != resource.RLIM_INFINITY and not 0 <= soft <= hard:
                soft = hard
            stack.callback(resource.setrlimit, number, before)
            resource.setrlimit(number, (soft, hard))
        yield


def _usual(number: int) -> int:
    return original_open_files() if number == resource.RLIMIT_NOFILE else resource.getrlimit(number)[0]
