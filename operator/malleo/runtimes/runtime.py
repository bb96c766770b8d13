"""What a runtime has to say about a job."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from aiohttp import ClientSession

from malleo.api.objects import Json
from malleo.runtimes.job import Job
from malleo.runtimes.rescaler import Rescaler
from malleo.scheduling.model.podsets import PodId


class InvalidTemplate(Exception):
    """The job cannot run as it is written, or with this operator's flags."""


class Delivery(StrEnum):
    """How NVIDIA's container toolkit is told a pod's GPU."""

    VARIABLE = "variable"
    VOLUME = "volume"
    CDI = "cdi"


@dataclass(frozen=True, slots=True)
class Installation:
    """What pods need from the operator's flags."""

    image: str | None = None
    image_pull_policy: str = "IfNotPresent"
    key: bytes | None = None
    cluster_domain: str = "cluster.local"
    gpu_delivery: Delivery = Delivery.VARIABLE
    gpu_cdi_kind: str = "k8s.device-plugin.nvidia.com/gpu"
    gpu_runtime_class: str | None = None
    holder_priority_class: str | None = None


class Runtime(Protocol):
    job: Job
    installation: Installation

    @property
    def elastic(self) -> bool:
        """Whether the application can change its size while it runs."""

    @property
    def saves(self) -> bool:
        """Whether it can be asked to save and stop."""

    @property
    def tightly_coupled(self) -> bool:
        """Whether the pods form one program, which ends with its launcher or with any worker."""

    def rescaler(self, http: ClientSession) -> Rescaler:
        """A new rescaler, which serves the job for as long as this operator runs."""

    def pod(self, member: PodId, size: int) -> Json:
        """A member's pod in a run that starts at `size`, with no node. Raises InvalidTemplate."""

    def companions(self) -> list[Json]:
        """The objects that must exist before the pods."""
