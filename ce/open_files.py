"""The limit on open files. A pool needs one for each worker, and its jobs get the limit that it found."""

import os
import resource
from functools import cache

_SPARE_DESCRIPTORS = 32
_MOST_DESCRIPTORS = 65536


@cache
def original_open_files() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def count_slots() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft = max(soft, min(hard, _MOST_DESCRIPTORS))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return max(soft - len(os.listdir("/proc/self/fd")) - _SPARE_DESCRIPTORS, 1)
