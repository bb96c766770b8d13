"""The pods for which a job asks an autoscaler for nodes."""

from dataclasses import replace
from functools import partial

from malleo.api.objects import Json
from malleo.controllers.pods.autoscaler_placeholders import MOST, Stencil, Wanted, lacks_nodes
from malleo.runtimes import gpu
from malleo.runtimes.job import LAUNCHER
from malleo.runtimes.runtime import Runtime
from malleo.scheduling.model.workload import Workload
from malleo.scheduling.placement.gang import affordable
from malleo.scheduling.state.ledger import Ledger


def unmet(provision: str, ledger: Ledger, workload: Workload | None) -> list[int]:
    """Every member without a seat, since an autoscaler first fills the room that there is."""
    if provision == "None" or workload is None or workload.evicted_for or workload.finished:
        return []
    demand, needed = workload.demand, workload.missing(workload.required_size)
    if needed and not lacks_nodes(workload.wait):
        return []
    can_use_more = provision == "Max" and (demand.elastic or not workload.target)
    wished = workload.missing(demand.maximum) if can_use_more else needed
    members = affordable(ledger.cluster, demand, wished[: max(MOST, len(needed))])
    return members[:MOST] if len(members) >= len(needed) else []


def placeholders_for(runtime: Runtime, ledger: Ledger) -> Wanted:
    job, workload = runtime.job, ledger.workloads.get(runtime.job.uid)
    if not (members := unmet(job.spec.provision, ledger, workload)) or workload is None:
        return {}
    if topology := workload.demand.topology:
        nodes = (seat.node for seat in workload.seats.values())
        topology = replace(topology, anchors=topology.values_of(ledger.cluster, nodes))
    stencil = Stencil(job.reference, topology)

    def build(name: str, member: int, number: int) -> Json:
        pod = runtime.pod(member, job.spec.min_replicas)
        gpu.rehearse(pod, runtime.installation)
        return stencil.copy_of(pod, name, number)

    names = {m: f"{job.private_name}-wanted-{'launcher' if m == LAUNCHER else m}" for m in members}
    first_worker = min((member for member in members if member != LAUNCHER), default=0)
    return {name: partial(build, name, m, m - first_worker) for m, name in names.items()}
