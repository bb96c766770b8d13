"""PodGroup: pods that others make, started whole or not at all."""

from enum import StrEnum

from pydantic import Field

from malleo.api.model import MAX_PODS, Count, PositiveSeconds, Time, fixed, validations
from malleo.api.placing import GangSpec
from malleo.api.workload import FIXED_FIELDS, WorkloadStatus


class GroupSpec(GangSpec):
    model_config = validations(*map(fixed, (*FIXED_FIELDS, "topology")))

    min_member: int = Field(ge=1, le=MAX_PODS)
    """How many members must be able to start together. More are placed as room allows."""
    schedule_timeout_seconds: PositiveSeconds = 600
    """How long it may hold room with fewer than minMember started. Then that is given back."""


class GroupPhase(StrEnum):
    PENDING = "Pending"
    SCHEDULING = "Scheduling"
    RUNNING = "Running"
    FINISHED = "Finished"
    FAILED = "Failed"


class GroupStatus(WorkloadStatus):
    phase: GroupPhase = GroupPhase.PENDING
    """Where the group is in its life. New members can take it back from Finished or Failed."""
    running: int = 0
    """Members that run."""
    succeeded: int = 0
    """Members that have succeeded and still exist."""
    failed: int = 0
    """Members that have failed and still exist."""
    credited: Count = 0
    """Members of the present gang that have succeeded. They go on counting towards minMember."""
    incomplete_time: Time | None = None
    """Since when it has held room without being whole."""
    evicting: list[str] = Field(default=[])
    """The UIDs of members that are being evicted."""
