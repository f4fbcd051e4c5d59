"""Which of a pilot's GPUs are free. A fraction must fit on one device, so a sum is not enough."""

from pilotage.core.model.resources import WHOLE


class GpuShares:
    def __init__(self, devices: int) -> None:
        self._free = [WHOLE] * devices

    def copy(self) -> "GpuShares":
        twin = GpuShares(0)
        twin._free = self._free.copy()
        return twin

    def holds(self, gpus: int) -> int:
        """How many jobs of `gpus` thousandths fit."""
        if gpus < WHOLE:
            return sum(max(free, 0) // gpus for free in self._free)
        return self._free.count(WHOLE) // -(-gpus // WHOLE)

    def choose(self, gpus: int) -> tuple[int, ...]:
        """The fullest devices with room, which keeps whole ones free."""
        roomy = sorted((free, device) for device, free in enumerate(self._free) if free >= min(gpus, WHOLE))
        return tuple(device for _, device in roomy[: -(-gpus // WHOLE)])

    def has_room(self, devices: tuple[int, ...], gpus: int) -> bool:
        return all(device < len(self._free) and self._free[device] >= min(gpus, WHOLE) for device in devices)

    def take(self, devices: tuple[int, ...], gpus: int) -> None:
        for device in devices:
            self._free[device] -= min(gpus, WHOLE)

    def release(self, devices: tuple[int, ...], gpus: int) -> None:
        for device in devices:
            self._free[device] += min(gpus, WHOLE)
