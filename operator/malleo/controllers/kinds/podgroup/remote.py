"""How a shrinkable gang looks to the partitions that do not serve it."""

from dataclasses import replace

from malleo.api.objects import Json
from malleo.api.podgroup import GroupPhase, GroupSpec, GroupStatus
from malleo.controllers.cache.indexes import WorkloadKey
from malleo.controllers.framework.dependencies import Dependencies
from malleo.controllers.kinds.podgroup.minimum import Minimum
from malleo.controllers.kinds.podgroup.shrinking import by_precedence
from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.partitions.remote_workloads import RemoteWorkload


def as_elastic(
    deps: Dependencies, key: WorkloadKey, obj: Json, rigid: RemoteWorkload
) -> RemoteWorkload:
    """A request to shrink names only a size, so the members are in the order that their own
    partition has them in."""
    if not obj["spec"].get("shrinkable"):
        return rigid
    spec, status = GroupSpec.model_validate(obj["spec"]), GroupStatus.read(obj)
    if status.phase is not GroupPhase.RUNNING or status.evicting or status.credited:
        return rigid
    views, pod_set = deps.cache.pods.views.of(key), rigid.spec.scalable
    infos = {uid: pod_set.pod(pod.number) for pod, uid in rigid.pods}
    ranked = [pod.uid for pod in by_precedence([views[uid] for uid in infos], spec)]
    kept = Minimum.of(spec).fill({uid: infos[uid] for uid in ranked})[0] or ranked[:1]
    uids = list(dict.fromkeys([*kept, *ranked]))
    pods = tuple(infos[uid] for uid in uids)
    sizes = range(len(kept), len(pods) + 1)
    scalable = replace(pod_set, template=PodTemplateInfo(pods[-1]), counts=sizes, pods=pods)
    elastic = replace(
        rigid.spec,
        pod_sets=(scalable,),
        elastic=True,
        shrinks_by_eviction=True,
        cooldown=spec.rescale_gap_seconds,
    )
    members = tuple(zip(scalable.ids(len(uids)), uids, strict=True))
    settled_at = status.shrink_time.timestamp() if status.shrink_time else 0
    return replace(rigid, spec=elastic, pods=members, settled_at=settled_at)
