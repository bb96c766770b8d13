"""MPI and Charm++ pods on the host's network, and in a namespace that has a service mesh."""

from malleo.runtimes import protocol
from malleo.runtimes.job import Job, Pod, append

_ISTIO = "sidecar.istio.io/inject"
_LINKERD = "linkerd.io/inject"
_UNPROXIED_INBOUND = (
    "traffic.sidecar.istio.io/excludeInboundPorts",
    "config.linkerd.io/skip-inbound-ports",
)
_UNPROXIED_OUTBOUND = (
    "traffic.sidecar.istio.io/excludeOutboundPorts",
    "config.linkerd.io/skip-outbound-ports",
)


def leave_host_network(launcher: Pod) -> None:
    """The launcher runs no ranks, so it has no use for RDMA, and the host's network harms it.

    mpirun would take a worker on the same node for itself, and start that worker's ranks in the
    launcher. The sidecar's port and charmrun's unprotected one would be the whole node's.
    """
    launcher.spec.pop("hostNetwork", None)


def claim_ssh_port(job: Job, worker: Pod) -> None:
    """Schedulers keep apart the pods that declare the same host port."""
    port, containers = job.spec.ssh_port, worker.spec["containers"]
    declared = (each for container in containers for each in container.get("ports") or ())
    if worker.spec.get("hostNetwork") and not any(
        (each.get("containerPort"), each.get("protocol", "TCP")) == (port, "TCP")
        for each in declared
    ):
        append(worker.main, "ports", {"containerPort": port, "hostPort": port})


def avoid_meshes(job: Job, pod: Pod) -> None:
    """Ranks talk to each other on random ports and check who calls, which a proxy upsets.

    If the template asks for a proxy, that starts only after Malleo's sidecar has heard from the
    operator and has reached the workers' sshd. So those two ports go around it.
    """
    labels, annotations = pod.metadata["labels"], pod.metadata["annotations"]
    if _ISTIO not in labels and _ISTIO not in annotations:
        # Istio's webhook selects pods by the label, and its CNI plug-in has read the annotation.
        labels[_ISTIO] = annotations[_ISTIO] = "false"
    annotations.setdefault(_LINKERD, "disabled")
    if (
        labels.get(_ISTIO, annotations.get(_ISTIO)) == "false"
        and annotations[_LINKERD] == "disabled"
    ):
        return
    for keys, ports in (
        (_UNPROXIED_INBOUND, (protocol.PORT, job.spec.ssh_port)),
        (_UNPROXIED_OUTBOUND, (job.spec.ssh_port,)),
    ):
        for key in keys:
            annotations[key] = ",".join(
                str(each) for each in (annotations.get(key), *ports) if each
            )
