"""The kinds of workload. A new kind's adapter is added here."""

from malleo.api.objects import Json
from malleo.controllers.cache.indexes import WorkloadKey
from malleo.controllers.framework.adapter import JobAdapter
from malleo.controllers.kinds.elasticjob.adapter import ElasticJobAdapter
from malleo.controllers.kinds.podgroup.adapter import PodGroupAdapter
from malleo.controllers.kinds.podgroup.lone import LonePodAdapter
from malleo.controllers.kinds.sharepod.adapter import SharePodAdapter

WATCHED: tuple[type[JobAdapter], ...] = ElasticJobAdapter, SharePodAdapter, PodGroupAdapter
"""The kinds whose objects Kopf delivers."""
KINDS: tuple[type[JobAdapter], ...] = (*WATCHED, LonePodAdapter)


def workloads_of(pod: Json) -> list[WorkloadKey]:
    """A pod can belong to two workloads: the one that created it, and the group that admits it."""
    return [key for kind in KINDS if (key := kind.key_of_pod(pod))]
