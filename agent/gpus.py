"""The GPUs that a pilot was given, and the variables that show a job only its own."""

import os
from collections.abc import Mapping
from glob import glob
from typing import Literal

from msgspec import Struct

from pilotage.core.errors import InputError

CUDA, ROCR, HIP, ORDINAL = (
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
)


class Gpus(Struct, frozen=True):
    identifiers: tuple[str, ...] = ()
    """Exactly as given: indices, UUIDs or MIG names."""
    kind: Literal["nvidia", "amd"] = "nvidia"
    named_in: tuple[str, ...] = ()
    """Variables that take the identifiers."""
    counted_in: tuple[str, ...] = ()
    """Variables that count within what ROCR_VISIBLE_DEVICES has left."""

    def variables(self, devices: tuple[int, ...]) -> dict[bytes, bytes]:
        named = ",".join(self.identifiers[device] for device in devices)
        counted = ",".join(map(str, range(len(devices))))
        values = dict.fromkeys(self.named_in, named) | dict.fromkeys(self.counted_in, counted)
        if HIP in values and not devices:
            values[ROCR] = ""  # HIP can take an empty list for no list, and the runtime below it does not.
        return {name.encode(): os.fsencode(value) for name, value in values.items()}


def find_gpus(
    environ: Mapping[str, str], wanted: int | None, in_allocation: bool, machine: tuple[int, int]
) -> Gpus:
    """`wanted` is `--gpus`, and `machine` how many NVIDIA and AMD devices this host has."""
    nvidia, amd = machine
    given = {name: _listed(environ[name]) for name in (CUDA, ROCR, HIP, ORDINAL) if name in environ}
    is_amd = bool(amd and not nvidia) or (CUDA not in given and bool(given.keys() & {ROCR, HIP}))
    if not given:
        count = wanted if wanted is not None else 0 if in_allocation else nvidia or amd
        hidden = (ROCR if is_amd else CUDA,) if count or nvidia or amd else ()
        return Gpus(tuple(map(str, range(count))), "amd" if is_amd else "nvidia", hidden)
    source = next(name for name in ((ROCR, HIP, CUDA) if is_amd else (CUDA,)) + (*given,) if name in given)
    identifiers = given[source]
    counted_in = tuple(name for name in given if name != ROCR) if is_amd and ROCR in given else ()
    if HIP in counted_in and all(word.isdecimal() and int(word) < len(identifiers) for word in given[HIP]):
        identifiers = tuple(identifiers[int(word)] for word in given[HIP])
    if wanted is not None and wanted > len(identifiers):
        raise InputError(f"--gpus {wanted} is more than the {len(identifiers)} that {source} allows")
    named_in = tuple(name for name in given if name not in counted_in)
    return Gpus(identifiers[:wanted], "amd" if is_amd else "nvidia", named_in, counted_in)


def _listed(value: str) -> tuple[str, ...]:
    words = (word.strip() for word in value.split(","))
    return tuple(
        dict.fromkeys(word for word in words if word.lower() not in ("", "-1", "nodevfiles", "none", "void"))
    )


def count_machine_gpus() -> tuple[int, int]:
    amd = 0
    for path in glob("/sys/class/kfd/kfd/topology/nodes/*/gpu_id") if os.path.exists("/dev/kfd") else ():
        try:
            with open(path) as gpu_id:
                amd += gpu_id.read().strip() != "0"  # CPUs are listed too, with 0.
        except OSError:
            continue
    return len(glob("/dev/nvidia[0-9]*")), amd
