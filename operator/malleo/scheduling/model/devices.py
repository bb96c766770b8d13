"""GPUs, the shares that pods ask of them, and the account of one that is shared."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

GPU = "malleo.dev/gpu"
"""In thousandths of a device."""
WHOLE_GPU = "nvidia.com/gpu"
WHOLE = 1000

HOLDER: Mapping[str, int] = {WHOLE_GPU: 1, "pods": 1, "memory": 32 * 2**20}
"""What the pod requests that keeps a device plugin from giving a shared GPU to others."""

Label = tuple[str, str]
"""A namespace, and a label that its shares use."""


@dataclass(frozen=True, slots=True)
class Device:
    id: str
    model: str = ""
    memory: int = 0
    """Bytes, or 0 if it does not say."""
    healthy: bool = True


@dataclass(frozen=True, slots=True)
class GpuFraction:
    time: int
    """Thousandths."""
    memory: int | None = None
    """None for the same part of the device's memory."""
    models: frozenset[str] = frozenset()
    device: str | None = None
    affinity: Label | None = None
    anti_affinity: Label | None = None
    exclusion: Label | None = None

    def memory_on(self, device: Device) -> int:
        return self.memory or device.memory * self.time // WHOLE


def unnamed(number: int) -> str:
    """Stands for whichever GPU the device plugin will choose, until its holder reports."""
    return f"?{number}"


def is_unnamed(device: str | None) -> bool:
    return device is not None and device.startswith("?")


class DeviceAccount:
    def __init__(self) -> None:
        self.time = 0
        self.affinities: Counter[Label] = Counter()
        self.anti_affinities: Counter[Label] = Counter()
        self.exclusions: Counter[Label | None] = Counter()
        # Apart, as pods can be seen before the size of their device is.
        self._bytes = 0
        self._thousandths = 0

    def charge(self, share: GpuFraction, times: int) -> None:
        self.time += share.time * times
        if share.memory:
            self._bytes += share.memory * times
        else:
            self._thousandths += share.time * times
        self.exclusions[share.exclusion] += times
        if share.affinity:
            self.affinities[share.affinity] += times
        if share.anti_affinity:
            self.anti_affinities[share.anti_affinity] += times

    def memory_on(self, device: Device) -> int:
        return self._bytes + device.memory * self._thousandths // WHOLE
