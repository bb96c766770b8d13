"""Kubeflow's MPIJob. It becomes a job of a fixed size, which runs the same images."""

import re

from malleo.api.elasticjob import Spec
from malleo.api.objects import Json
from malleo.conversion.groups import queue_of
from malleo.conversion.pods import OTHER_SCHEDULERS
from malleo.conversion.source import BadManifest, Fields, metadata_of, pod_template, resource

_FIXED_RANKS = re.compile(
    r"\b(?:mpirun|mpiexec|horovodrun|orterun)\b[^;&|]*?\s(--?(?:np|n|num-proc)[\s=]+\d+)\b", re.S
)
_ANY_FIXED_RANKS = re.compile(r"(?:^|\s)(--?(?:np|n)[\s=]+\d+)\b")
_KUEUE_LABEL = "kueue.x-k8s.io/queue-name"


def convert(source: Fields) -> list[Json]:
    metadata, spec = metadata_of(source), source.within("spec")
    roles, policy = spec.within("mpiReplicaSpecs"), spec.within("runPolicy")
    scheduling = policy.within("schedulingPolicy")
    launcher, worker = roles.within("Launcher"), roles.within("Worker")
    if launcher.take("replicas", 1) != 1:
        raise BadManifest(f"{launcher.name('replicas')} must be the number 1")
    implementation = spec.take("mpiImplementation")
    job = {
        "runtime": "MPI",
        "minReplicas": worker.take("replicas", 1),
        "slotsPerWorker": spec.take("slotsPerWorker"),
        "sshAuthMountPath": spec.take("sshAuthMountPath"),
        "mpi": implementation and {"implementation": implementation},
        "priorityClassName": scheduling.take("priorityClass"),
        "queue": queue_of(scheduling),
        "startTimeoutSeconds": scheduling.take("scheduleTimeoutSeconds") or None,
        **{
            key: policy.take(key)
            for key in (
                "suspend",
                "backoffLimit",
                "activeDeadlineSeconds",
                "ttlSecondsAfterFinished",
            )
        },
        "launcher": {"template": _template(launcher)},
        "worker": {"template": _template(worker)},
    }
    spec.take("launcherCreationPolicy")  # the command always waits for the workers
    if spec.take("runLauncherAsWorker"):
        spec.warn(
            "runLauncherAsWorker", "has no equivalent: add a worker, or ranks will be missing"
        )
    for holder in (spec, policy):  # v1 has it in both
        if (clean := holder.take("cleanPodPolicy", "Running")) != "Running":
            holder.warn(
                "cleanPodPolicy", f"is {clean}, but workers always go and the launcher stays"
            )
    if scheduling.take("minAvailable") is not None:
        scheduling.warn("minAvailable", "is left out: for a range of sizes, set minReplicas")
    if _KUEUE_LABEL in metadata.get("labels", ()):
        source.warn(f"metadata.labels.{_KUEUE_LABEL}", "means nothing to Malleo: set spec.queue")
    _mind_ranks(launcher, job["launcher"]["template"]["spec"]["containers"][0])
    _mind_launcher(launcher, job["launcher"]["template"]["spec"])
    if port := _ssh_port(job["worker"]["template"]["spec"]["containers"][0]):
        job["sshPort"] = port
    return [resource("ElasticJob", metadata, job, Spec)]


def _template(role: Fields) -> Json:
    template = pod_template(role.within("template"))
    policies = {role.take("restartPolicy"), template["spec"].pop("restartPolicy", None)}
    for policy in sorted(policies - {None, "Never", "OnFailure"}):
        role.warn(
            "restartPolicy", f"is {policy}, but a failure restarts the job, up to backoffLimit"
        )
    if template["spec"].get("schedulerName") in OTHER_SCHEDULERS:
        name = template["spec"].pop("schedulerName")
        role.warn("template.spec.schedulerName", f"{name} is left out: Malleo places the gang")
    return template


def _words(container: Json) -> str:
    return " ".join(map(str, [*(container.get("command") or ()), *(container.get("args") or ())]))


def _mind_ranks(launcher: Fields, main: Json) -> None:
    """With no `command`, the image's entrypoint may be the mpirun."""
    line = _words(main)
    if found := (_ANY_FIXED_RANKS.match(line) or _FIXED_RANKS.search(line)):
        advice = "to let the job grow, leave it out or write $(MALLEO_SLOTS)"
        launcher.warn("template", f"has a fixed `{found[1]}`: {advice}")


def _mind_launcher(launcher: Fields, pod: Json) -> None:
    if re.search(r"discover_hosts\.sh|--host-discovery-script", _words(pod["containers"][0])):
        launcher.warn(
            "template",
            "discovers hosts as elastic Horovod does: /etc/mpi/discover_hosts.sh lists the "
            "workers, but their number is fixed, and losing one restarts the job",
        )
    if pod.get("hostNetwork"):
        launcher.warn("template.spec.hostNetwork", "has no effect: only workers use that network")


def _ssh_port(worker: Json) -> int | None:
    """If it runs its own sshd and names one."""
    found = re.search(r"sshd\b.*\s-p\s*(\d+)", _words(worker))
    return int(found[1]) if found else None
