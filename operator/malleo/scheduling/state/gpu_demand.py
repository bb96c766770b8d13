"""The GPU pods that this cluster typically sees, learned as they come."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from malleo.scheduling.model.devices import GPU, WHOLE, WHOLE_GPU
from malleo.scheduling.model.pods import Amounts

MOST_TYPICAL = 32
FIRST_LESSON = 8
LONGEST_LESSON = 4096


class GpuPodSize(NamedTuple):
    gpu: int
    """Thousandths, of one device or of several whole ones."""
    cpu: int
    memory: int

    @classmethod
    def of(cls, requests: Amounts) -> "GpuPodSize":
        gpu = requests.get(GPU, 0) + WHOLE * requests.get(WHOLE_GPU, 0)
        return cls(gpu, requests.get("cpu", 0), requests.get("memory", 0))


@dataclass(frozen=True, eq=False)
class Typical:
    by_gpu: tuple[tuple[int, tuple[tuple[int, int, float], ...]], ...]
    """For each ask of GPU: the CPU and memory that go with it, and how often, from 0 to 1."""
    cpu_per_gpu: float
    memory_per_gpu: float

    @classmethod
    def of(cls, counts: list[tuple[GpuPodSize, int]]) -> "Typical":
        total = sum(count for _, count in counts)
        by_gpu: dict[int, list[tuple[int, int, float]]] = {}
        for pod, count in counts:
            by_gpu.setdefault(pod.gpu, []).append((pod.cpu, pod.memory, count / total))
        gpu, cpu, memory = (sum(pod[field] * n for pod, n in counts) for field in range(3))
        asks = tuple((ask, tuple(beside)) for ask, beside in by_gpu.items())
        return cls(asks, cpu / gpu, memory / gpu)


class Mix:
    """Each lesson outdates every score, so lessons come ever more rarely."""

    def __init__(self) -> None:
        self.typical: Typical | None = None
        self._seen: Counter[GpuPodSize] = Counter()
        self._lesson = self._due_in = FIRST_LESSON

    def note(self, requests: Amounts) -> None:
        if not (appetite := GpuPodSize.of(requests)).gpu:
            return
        self._seen[appetite] += 1
        self._due_in -= 1
        if not self._due_in:
            self._learn()

    def _learn(self) -> None:
        self.typical = Typical.of(self._seen.most_common(MOST_TYPICAL))
        if self._lesson == LONGEST_LESSON:  # old habits fade
            self._seen = +Counter({appetite: n // 2 for appetite, n in self._seen.items()})
        self._lesson = self._due_in = min(4 * self._lesson, LONGEST_LESSON)
