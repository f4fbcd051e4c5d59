"""The GPUs that a pilot was given, and the variables that show a job only its own."""

import os
from collections.abc import Mapping
from glob import glob
from typing import Literal

from msgspec import Struct

from pilotage.core.errors import InputError
from pilotage.core.reading import read_or_empty

CUDA, ROCR, HIP = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
ORDINAL, ZE = "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"
_NO_DEVICE = ("", "-1", "nodevfiles", "none", "void")
# Intel's driver takes an empty mask for all devices, and passes over a device that does not exist.
_NO_INTEL_DEVICE = "9999"
_INTEL, _INTEGRATED = b"0x8086", "0000:00:02.0"

GpuKind = Literal["nvidia", "amd", "intel"]
_OWN_VARIABLES: dict[GpuKind, tuple[str, ...]] = {"nvidia": (CUDA,), "amd": (ROCR, HIP), "intel": (ZE,)}


class Gpus(Struct, frozen=True):
    """The GPUs that a pilot may use, and the variables that select them."""

    identifiers: tuple[str, ...] = ()
    """They are kept as given: indices, UUIDs or MIG names."""
    kind: GpuKind = "nvidia"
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
        if ZE in values and not devices:
            values[ZE] = _NO_INTEL_DEVICE
        return {name.encode(): os.fsencode(value) for name, value in values.items()}

    def by_variable(self, devices: tuple[int, ...]) -> tuple[dict[str, list[str]], tuple[str, ...]]:
        """The devices under each variable that names them, and the variables that count them."""
        named = [self.identifiers[device] for device in devices]
        return (dict.fromkeys(self.named_in, named), self.counted_in) if devices else ({}, ())


def find_gpus(
    environ: Mapping[str, str], wanted: int | None, in_allocation: bool, machine: Mapping[GpuKind, int]
) -> Gpus:
    """`wanted` is `--gpus`, and `machine` how many devices of each kind this host has."""
    given = {name: _listed(environ[name]) for name in (CUDA, ROCR, HIP, ORDINAL, ZE) if name in environ}
    if environ.get(ZE) in ("", "default"):  # Neither is a mask.
        del given[ZE]
    # Slurm may set every kind's variable, so the machine's own devices decide first.
    present = [kind for kind in _OWN_VARIABLES if machine.get(kind)]
    named = [kind for kind, names in _OWN_VARIABLES.items() if given.keys() & set(names)]
    kinds: list[GpuKind] = [*(kind for kind in present if kind in named), *named, *present, "nvidia"]
    kind = "amd" if present[:1] == ["amd"] and CUDA in given else kinds[0]  # HIP also reads CUDA's.
    if not given:
        count = wanted if wanted is not None else 0 if in_allocation else machine.get(kind, 0)
        return Gpus(tuple(map(str, range(count))), kind, _OWN_VARIABLES[kind][:1] if count or present else ())
    source = next(name for name in (*_OWN_VARIABLES[kind], *given) if name in given)
    identifiers = given[source]
    counted_in = tuple(name for name in given if name not in (ROCR, ZE)) if source == ROCR else ()
    if HIP in counted_in and all(word.isdecimal() and int(word) < len(identifiers) for word in given[HIP]):
        identifiers = tuple(identifiers[int(word)] for word in given[HIP])
    if wanted is not None and wanted > len(identifiers):
        raise InputError(f"--gpus {wanted} is more than the {len(identifiers)} that {source} allows")
    named_in = tuple(name for name in given if name not in counted_in)
    return Gpus(identifiers[:wanted], kind, named_in, counted_in)


def _listed(value: str) -> tuple[str, ...]:
    words = (word.strip() for word in value.split(","))
    return tuple(dict.fromkeys(word for word in words if word.lower() not in (*_NO_DEVICE, _NO_INTEL_DEVICE)))


def count_machine_gpus() -> dict[GpuKind, int]:
    kfd_nodes = glob("/sys/class/kfd/kfd/topology/nodes/*/gpu_id") if os.path.exists("/dev/kfd") else []
    # The processor's own graphics, which nearly every laptop has, do not count.
    devices = map(os.path.realpath, glob("/sys/class/drm/renderD*/device"))
    cards = [device for device in devices if os.path.basename(device) != _INTEGRATED]
    return {
        "nvidia": len(glob("/dev/nvidia[0-9]*")),
        "amd": sum(read_or_empty(path).strip() not in (b"", b"0") for path in kfd_nodes),  # A CPU's is 0.
        "intel": sum(read_or_empty(f"{card}/vendor").strip() == _INTEL for card in cards),
    }
