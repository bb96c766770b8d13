"""Stand-ins for other projects' controllers, which the tests cannot run.

Each `make_` function creates an owner, and then the children that the real controller would create
at once. Where a child is a Job or a StatefulSet, Kubernetes' own controllers make the pods. Nothing
here reconciles: the test takes each later step, such as a restart, by calling a function.

The objects have the names, labels, owner references and stored defaults that the named source gives
them. They lack what the real controllers add inside a pod's spec, such as commands and volumes.
Further keyword arguments of a `make_` function go into the owner's spec.
"""

import hashlib
import re
from collections import Counter
from copy import deepcopy
from datetime import UTC, datetime
from decimal import Decimal
from uuid import uuid4

from malleo.kube.resources import PODS, Resource
from tests.api_server import condition, eventually, resource_of
from tests.controllers.stage import JOBS

CRDS = Resource("apiextensions.k8s.io/v1", "customresourcedefinitions", "CustomResourceDefinition")
STATEFUL_SETS = Resource("apps/v1", "statefulsets", "StatefulSet")

COSCHEDULING_GROUPS = Resource("scheduling.x-k8s.io/v1alpha1", "podgroups", "PodGroup")
JOB_SETS = Resource("jobset.x-k8s.io/v1alpha2", "jobsets", "JobSet")
LEADER_WORKER_SETS = Resource("leaderworkerset.x-k8s.io/v1", "leaderworkersets", "LeaderWorkerSet")
MPI_JOBS = Resource("kubeflow.org/v2beta1", "mpijobs", "MPIJob")
PYTORCH_JOBS = Resource("kubeflow.org/v1", "pytorchjobs", "PyTorchJob")
RAY_CLUSTERS = Resource("ray.io/v1", "rayclusters", "RayCluster")
RAY_JOBS = Resource("ray.io/v1", "rayjobs", "RayJob")
SPARK_APPLICATIONS = Resource(
    "sparkoperator.k8s.io/v1beta2", "sparkapplications", "SparkApplication"
)
TRAIN_JOBS = Resource("trainer.kubeflow.org/v1alpha1", "trainjobs", "TrainJob")
OWNERS = (
    TRAIN_JOBS,
    JOB_SETS,
    LEADER_WORKER_SETS,
    RAY_JOBS,
    RAY_CLUSTERS,
    PYTORCH_JOBS,
    MPI_JOBS,
    SPARK_APPLICATIONS,
)

COSCHEDULING_LABEL = "scheduling.x-k8s.io/pod-group"
JOBSET = "jobset.sigs.k8s.io/"
KUBEFLOW = "training.kubeflow.org/"
LWS = "leaderworkerset.sigs.k8s.io/"
SPARK = "sparkoperator.k8s.io/"

# Definitions


def crd(resource, schema=None):
    """Without a schema, the definition accepts any fields."""
    group, version = resource.api_version.split("/")
    schema = schema or {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": resource.kind, "plural": resource.plural},
        "versions": [{**served, "schema": {"openAPIV3Schema": schema}}],
    }
    approval = {"api-approved.kubernetes.io": "unapproved, a stand-in"}  # for groups in k8s.io
    return _manifest(CRDS, {"name": f"{resource.plural}.{group}", "annotations": approval}, spec)


def coscheduling_crd():
    """Follows scheduler-plugins 0.34.7, config/crd/bases/scheduling.x-k8s.io_podgroups.yaml."""

    def fields(**properties):
        return {"type": "object", "properties": properties}

    count, text = {"type": "integer", "format": "int32"}, {"type": "string"}
    number = r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)"
    quantity = {
        "x-kubernetes-int-or-string": True,
        "anyOf": [{"type": "integer"}, text],
        "pattern": f"^{number}([KMGTPE]i|[numkMGTPE]|[eE]{number})?$",
    }
    spec = fields(
        minMember={**count, "minimum": 1},
        minResources={"type": "object", "additionalProperties": quantity},
        scheduleTimeoutSeconds=count,
    )
    status = fields(
        phase=text,
        occupiedBy=text,
        running=count,
        succeeded=count,
        failed=count,
        scheduleStartTime={**text, "format": "date-time"},
    )
    return crd(COSCHEDULING_GROUPS, fields(spec=spec, status=status))


async def install(kube, *resources):
    """Defines those kinds, unless they are defined, and waits until they are served."""
    for resource in resources:
        definition = coscheduling_crd() if resource == COSCHEDULING_GROUPS else crd(resource)
        name = definition["metadata"]["name"]
        if not await kube.get(CRDS, None, name):
            await kube.create(CRDS, definition)

        async def established(name=name):
            found = await kube.get(CRDS, None, name)
            written = found.get("status", {}).get("conditions")
            return written and condition(found, "Established").get("status") == "True"

        await eventually(established, f"definition {name}")


async def remove_all(stage):
    """Deletes the namespace's stand-ins. A StatefulSet that was left would replace its pods."""
    defined = {each["metadata"]["name"] for each in await _definitions(stage.kube)}
    kinds = (*OWNERS, COSCHEDULING_GROUPS)
    for resource in (*(k for k in kinds if crd(k)["metadata"]["name"] in defined), STATEFUL_SETS):
        await stage.delete(resource, "", propagationPolicy="Background")


async def _definitions(kube):
    return (await kube.request("GET", CRDS.path()))["items"]


# What all kinds share


def reference(owner, controller=True):
    named = {key: owner["metadata"][key] for key in ("name", "uid")}
    flags = {"controller": True, "blockOwnerDeletion": True} if controller else {}
    return {"apiVersion": owner["apiVersion"], "kind": owner["kind"], **named, **flags}


async def report(stage, owner, **status):
    """Merges those fields into the owner's status, and returns the owner as it then is."""
    return await _patch(stage, owner, {"status": status}, "status")


def true_condition(kind, reason):
    since = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    told = {"reason": reason, "message": "", "lastTransitionTime": since}
    return {"type": kind, "status": "True", **told}


def _name(manifest):
    return manifest["metadata"]["name"]


def _sha1(text):
    return hashlib.sha1(text.encode()).hexdigest()


def _suffix():
    return uuid4().hex[:5]


def _manifest(resource, metadata, spec):
    kind = {"apiVersion": resource.api_version, "kind": resource.kind}
    return {**kind, "metadata": metadata, "spec": spec}


def _marked(template, labels=None, annotations=None, /, **spec):
    """A copy of a template with further labels, annotations and fields of its spec."""
    copy = deepcopy(template)
    metadata = copy.setdefault("metadata", {})
    for key, more in (("labels", labels), ("annotations", annotations)):
        if more:
            metadata[key] = (metadata.get(key) or {}) | {k: str(v) for k, v in more.items()}
    copy["spec"] |= spec
    return copy


async def _patch(stage, manifest, body, subresource=""):
    resource = resource_of(manifest)
    return await stage.kube.patch(resource, stage.name, _name(manifest), body, subresource)


async def _create(stage, resource, name, spec, owner=None, **metadata):
    owners = {"ownerReferences": [reference(owner)]} if owner else {}
    return await stage.create(_manifest(resource, {"name": name, **owners, **metadata}, spec))


async def _create_from(stage, kind, name, template, *references):
    metadata = {**template.get("metadata", {}), "name": name, "ownerReferences": list(references)}
    api_version = {"Pod": "v1", "Job": "batch/v1"}[kind]
    manifest = {"apiVersion": api_version, "kind": kind, "metadata": metadata}
    return await stage.create({**manifest, "spec": template["spec"]})


# The coscheduling PodGroup

UNITS = {"": 1, "m": Decimal("0.001"), "k": 10**3, "M": 10**6, "G": 10**9}
UNITS |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30}


def total_requests(templates):
    """What one pod of each template requests in all, leaving out init containers."""
    total = Counter()
    for container in (each for template in templates for each in template["spec"]["containers"]):
        for resource, amount in container.get("resources", {}).get("requests", {}).items():
            number, unit = re.fullmatch(r"([0-9.]+)(\w*)", str(amount)).groups()
            total[resource] += int(Decimal(number) * UNITS[unit] * 1000)
    return {key: f"{n}m" if n % 1000 else str(n // 1000) for key, n in total.items()}


async def make_coscheduling_group(stage, name, owner=None, controller=True, **spec):
    owners = [reference(owner, controller)] if owner else []
    return await _create(stage, COSCHEDULING_GROUPS, name, spec, ownerReferences=owners)


def _coscheduling_label(group):
    return {COSCHEDULING_LABEL: group} if group else {}


# JobSet


def replicated_job(name, template, replicas=1, parallelism=1, after=None, **job_spec):
    """An entry of a JobSet, with the defaults that its CRD and its webhook store.

    `after` maps earlier entries' names to Ready or Complete. A parallelism of None is left out,
    with the completions. Follows JobSet 0.12.0, pkg/webhooks/jobset_webhook.go.
    """
    size = {} if parallelism is None else {"parallelism": parallelism, "completions": parallelism}
    pods = _marked(template, restartPolicy=template["spec"].get("restartPolicy", "OnFailure"))
    job = {"spec": {**size, "completionMode": "Indexed", "template": pods, **job_spec}}
    entry = {"name": name, "groupName": "default", "replicas": replicas, "template": job}
    if after:
        entry["dependsOn"] = [{"name": key, "status": value} for key, value in after.items()]
    return entry


async def make_jobset(stage, name, *entries, in_order=False, owner=None, **spec):
    """A JobSet of entries from `replicated_job`, and the Jobs that wait for no other."""
    defaults = {
        "startupPolicy": {"startupPolicyOrder": "InOrder" if in_order else "AnyOrder"},
        "successPolicy": {"operator": "All"},
        "network": {"enableDNSHostnames": True, "publishNotReadyAddresses": True},
    }
    spec = {"replicatedJobs": list(entries), **defaults, **spec}
    return await sync_jobset(stage, await _create(stage, JOB_SETS, name, spec, owner))


async def sync_jobset(stage, jobset):
    """One pass of the controller: counts the Jobs, and then creates, suspends or resumes them.

    The failure and success policies are not applied, and no condition is written. Follows JobSet
    0.12.0, pkg/controllers: jobset_controller.go, depends_on.go and startup_policy.go.
    """
    jobset = await stage.kube.get(JOB_SETS, stage.name, _name(jobset))
    spec, restarts = jobset["spec"], jobset.get("status", {}).get("restarts", 0)
    jobs = {_name(job): job for job in await _jobs_of(stage, jobset)}
    counts = {
        each["name"]: _count_jobs(each["name"], jobs.values()) for each in spec["replicatedJobs"]
    }
    suspended = spec.get("suspend", False)
    in_order = spec["startupPolicy"]["startupPolicyOrder"] == "InOrder" and not suspended
    replicas = {each["name"]: each["replicas"] for each in spec["replicatedJobs"]}

    def reached(name, status):
        states = ("succeeded",) if status == "Complete" else ("ready", "succeeded", "failed")
        return sum(counts[name][state] for state in states) == replicas[name]

    for entry in spec["replicatedJobs"]:
        if not all(reached(**dependency) for dependency in entry.get("dependsOn", ())):
            continue
        for index in range(entry["replicas"]):
            name = f"{_name(jobset)}-{entry['name']}-{index}"
            if name not in jobs:
                job = _jobset_job(jobset, entry, index, name, restarts)
                await _create_from(stage, "Job", name, job, reference(jobset))
            elif jobs[name]["spec"]["suspend"] and not suspended:
                await stage.kube.patch(JOBS, stage.name, name, {"spec": {"suspend": False}})
        if in_order and not reached(entry["name"], "Ready"):
            break
    if suspended:
        for name in jobs:
            await stage.kube.patch(JOBS, stage.name, name, {"spec": {"suspend": True}})
    return await report(stage, jobset, restarts=restarts, replicatedJobsStatus=[*counts.values()])


async def restart_jobset(stage, jobset):
    """Replaces the Jobs with ones of the same names, as the action RestartJobSet does.

    Follows JobSet 0.12.0, pkg/controllers/failure_policy.go.
    """
    jobset = await stage.kube.get(JOB_SETS, stage.name, _name(jobset))
    await report(stage, jobset, restarts=jobset["status"]["restarts"] + 1)
    for job in await _jobs_of(stage, jobset):
        await stage.delete(JOBS, _name(job), propagationPolicy="Foreground")
    await stage.until_empty(JOBS, labelSelector=_jobset_selector(jobset))
    return await sync_jobset(stage, jobset)


async def suspend_jobset(stage, jobset, suspend=True):
    return await sync_jobset(stage, await _patch(stage, jobset, {"spec": {"suspend": suspend}}))


def _jobset_selector(jobset):
    return f"{JOBSET}jobset-uid={jobset['metadata']['uid']}"


async def _jobs_of(stage, jobset):
    return await stage.list(JOBS, labelSelector=_jobset_selector(jobset))


def _count_jobs(name, jobs):
    counts = dict.fromkeys(("ready", "succeeded", "failed", "active", "suspended"), 0)
    for job in jobs:
        if job["metadata"]["labels"][f"{JOBSET}replicatedjob-name"] != name:
            continue
        spec, status = job["spec"], job.get("status", {})
        if condition(job, "Complete").get("status") == "True":
            counts["succeeded"] += 1
        elif condition(job, "Failed").get("status") == "True":
            counts["failed"] += 1
        else:
            size = min(spec["parallelism"], spec.get("completions", spec["parallelism"]))
            counts["ready"] += status.get("ready", 0) + status.get("succeeded", 0) >= size
            counts["active"] += status.get("active", 0) > 0
            counts["suspended"] += spec["suspend"]
    return {"name": name, **counts}


def _jobset_job(jobset, entry, index, name, restarts):
    entries = jobset["spec"]["replicatedJobs"]
    everyone = [(each["name"], n) for each in entries for n in range(each["replicas"])]
    grouped = {each["name"] for each in entries if each["groupName"] == entry["groupName"]}
    group = [job for job in everyone if job[0] in grouped]
    marks = {
        "jobset-name": _name(jobset),
        "jobset-uid": jobset["metadata"]["uid"],
        "restart-attempt": restarts,
        "replicatedjob-name": entry["name"],
        "replicatedjob-replicas": entry["replicas"],
        "job-index": index,
        "job-key": _sha1(f"{jobset['metadata']['namespace']}/{name}"),
        "global-replicas": len(everyone),
        "job-global-index": everyone.index((entry["name"], index)),
        "group-name": entry["groupName"],
        "group-replicas": len(group),
        "job-group-index": group.index((entry["name"], index)),
    }
    marks = {JOBSET + key: value for key, value in marks.items()}
    pods = _marked(entry["template"]["spec"]["template"], marks, marks, subdomain=_name(jobset))
    suspend = jobset["spec"].get("suspend", False)
    return _marked(entry["template"], marks, marks, template=pods, suspend=suspend)


# TrainJob


async def make_train_job(stage, name, template, nodes=2, mpi=False, coscheduling=False, **spec):
    """A TrainJob and its JobSet, which has the same name. `sync_jobset` accepts either.

    With `mpi`, one of the nodes is a launcher, which is created once the others are ready.
    Follows Kubeflow Trainer 2.3.0: the plugins jobset, mpi and coscheduling in
    pkg/runtime/framework/plugins, and the torch and deepspeed runtimes in manifests/base/runtimes.
    """
    runtime = {"apiGroup": "trainer.kubeflow.org", "kind": "ClusterTrainingRuntime"}
    spec = {
        "runtimeRef": {**runtime, "name": f"{'deepspeed' if mpi else 'torch'}-distributed"},
        "trainer": {"numNodes": nodes},
        "managedBy": "trainer.kubeflow.org/trainjob-controller",
        "suspend": False,
        **spec,
    }
    job = await _create(stage, TRAIN_JOBS, name, spec)
    template = _marked(template, _coscheduling_label(coscheduling and name))
    workers = max(nodes - 1, 1) if mpi else nodes
    entries, policy = [replicated_job("node", template, parallelism=workers)], {"operator": "All"}
    if mpi:
        entries.append(replicated_job("launcher", template, after={"node": "Ready"}))
        policy["targetReplicatedJobs"] = ["launcher"]
    step = {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}
    entries[-1]["template"] = _marked(entries[-1]["template"], step)
    if coscheduling:
        members = [template] * (workers + mpi)
        least = {"minMember": len(members), "minResources": total_requests(members)}
        await make_coscheduling_group(stage, name, job, **least, scheduleTimeoutSeconds=60)
    await make_jobset(
        stage, name, *entries, owner=job, suspend=spec["suspend"], successPolicy=policy
    )
    return job


# LeaderWorkerSet


async def make_leader_worker_set(stage, name, template, replicas=1, size=2, leader=None, **spec):
    """A set and its leaders. With startupPolicy="LeaderReady", the test calls `make_lws_workers`.

    A webhook gives each real leader its group's labels. Here the leaders' StatefulSet grows by one
    pod at a time, with those labels in its template, and so its update strategy is OnDelete. Use
    `recreate_lws_group` to replace a leader, or the new one gets the labels of another group.
    Follows LeaderWorkerSet 0.10.0: pkg/controllers/leaderworkerset_controller.go and
    pkg/webhooks/pod_webhook.go.
    """
    group = {"size": size, "restartPolicy": "RecreateGroupOnPodRestart", "workerTemplate": template}
    if leader:
        group["leaderTemplate"] = leader
    spec = {
        "replicas": replicas,
        "startupPolicy": "LeaderCreated",
        "leaderWorkerTemplate": group,
        **spec,
    }
    lws = await _create(stage, LEADER_WORKER_SETS, name, spec)
    selector = {f"{LWS}name": name, f"{LWS}worker-index": "0"}
    pods = _marked(leader or template, selector | _lws_labels(lws), {f"{LWS}size": size})
    leaders = {**_stateful_set(name, 0, selector, pods), "updateStrategy": {"type": "OnDelete"}}
    marks = {"labels": _lws_labels(lws), "annotations": {f"{LWS}replicas": str(replicas)}}
    await _create(stage, STATEFUL_SETS, name, leaders, lws, **marks)
    for index in range(replicas):
        await _label_next_leader(stage, lws, index, replicas=index + 1)
        await _start_lws_group(stage, lws, index)
    return lws


async def make_lws_workers(stage, lws, index=0):
    """The StatefulSet of a group's workers, which the group's leader pod owns.

    The label worker-index comes just after each pod, where the real webhook sets it at creation.
    Follows LeaderWorkerSet 0.10.0, pkg/controllers/pod_controller.go.
    """
    name, group = f"{_name(lws)}-{index}", lws["spec"]["leaderWorkerTemplate"]
    if group["size"] == 1:
        return
    selector = {f"{LWS}name": _name(lws), **_lws_group_labels(lws, index)}
    labels = selector | _lws_labels(lws)
    annotations = {f"{LWS}size": group["size"], f"{LWS}leader-name": name}
    pods = _marked(group["workerTemplate"], labels, annotations)
    spec = _stateful_set(_name(lws), group["size"] - 1, selector, pods) | {"ordinals": {"start": 1}}
    await _create(stage, STATEFUL_SETS, name, spec, await stage.until_pod(name), labels=labels)
    for number in range(1, group["size"]):
        worker = await stage.until_pod(f"{name}-{number}")
        await _patch(stage, worker, {"metadata": {"labels": {f"{LWS}worker-index": str(number)}}})


async def recreate_lws_group(stage, lws, index=0):
    """What follows the deletion of any pod of a group. The new pods have the old names and labels.

    Follows LeaderWorkerSet 0.10.0, pkg/controllers/pod_controller.go.
    """
    name = f"{_name(lws)}-{index}"
    old = await stage.until_pod(name)
    await _label_next_leader(stage, lws, index)
    await stage.delete(PODS, name, propagationPolicy="Foreground")
    await stage.until_pod(name, other_than=old)
    await _start_lws_group(stage, lws, index)


def _stateful_set(service, replicas, selector, template):
    return {
        "serviceName": service,
        "replicas": replicas,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": selector},
        "template": template,
    }


def _lws_labels(lws):
    return {f"{LWS}name": _name(lws), f"{LWS}template-revision-hash": "5d8f7c6b94"}


def _lws_group_labels(lws, index):
    key = _sha1(f"{lws['metadata']['namespace']}/{_name(lws)}-{index}")
    return {f"{LWS}group-index": str(index), f"{LWS}group-key": key}


async def _label_next_leader(stage, lws, index, **spec):
    spec["template"] = {"metadata": {"labels": _lws_group_labels(lws, index)}}
    await stage.kube.patch(STATEFUL_SETS, stage.name, _name(lws), {"spec": spec})


async def _start_lws_group(stage, lws, index):
    await stage.until_pod(f"{_name(lws)}-{index}")
    if lws["spec"]["startupPolicy"] == "LeaderCreated":
        await make_lws_workers(stage, lws, index)


# KubeRay


def worker_group(name, template, replicas=0, **fields):
    """A RayCluster's group of workers, with the defaults that the CRD stores.

    Follows KubeRay 1.7.0, ray-operator/apis/ray/v1/raycluster_types.go.
    """
    bounds = {"replicas": replicas, "minReplicas": 0, "maxReplicas": 2**31 - 1, "numOfHosts": 1}
    return {"groupName": name, "template": template, "priority": 0, **bounds, **fields}


async def make_ray_cluster(stage, name, head, *groups, owner=None, coscheduling=False, **spec):
    """A RayCluster, its head, and the workers of groups from `worker_group`.

    enableInTreeAutoscaling changes nothing at first. With `coscheduling`, the pods' scheduler is
    scheduler-plugins-scheduler. Follows KubeRay 1.7.0, ray-operator/controllers/ray:
    raycluster_controller.go, utils/util.go and batchscheduler/scheduler-plugins.
    """
    labels = {"ray.io/gang-scheduling-enabled": "true"} if coscheduling else {}
    if owner:
        labels |= _ray_origin(owner) | {"ray.io/job-submission-mode": "K8sJobMode"}
    spec = _ray_spec(head, groups) | spec
    cluster = await _create(stage, RAY_CLUSTERS, name, spec, owner, labels=labels)
    if spec.get("suspend"):
        return cluster
    if coscheduling:
        # minMember follows the bounds of each group, but minResources does not.
        size = 1 + sum(_ray_replicas(each) * each["numOfHosts"] for each in groups)
        members = [head]
        for each in groups:
            if not each.get("suspend"):
                members += [each["template"]] * (each["replicas"] * each["numOfHosts"])
        least = {"minMember": size, "minResources": total_requests(members)}
        await make_coscheduling_group(stage, name, cluster, controller=False, **least)
    await make_ray_head(stage, cluster)
    for group in groups:
        for index in range(_ray_replicas(group)):
            await make_ray_replica(stage, cluster, group["groupName"], index)
    return cluster


async def make_ray_head(stage, cluster):
    """Follows KubeRay 1.7.0, ray-operator/controllers/ray/common/pod.go."""
    template = cluster["spec"]["headGroupSpec"]["template"]
    return await _make_ray_pod(stage, cluster, _name(cluster), "head", "headgroup", template)


async def make_ray_replica(stage, cluster, group_name, index):
    """The pods of one replica of a group, one for each host. Each call gives new names.

    Follows KubeRay 1.7.0, ray-operator/controllers/ray/common/pod.go.
    """
    (group,) = (g for g in cluster["spec"]["workerGroupSpecs"] if g["groupName"] == group_name)
    prefix, replica, pods = f"{_name(cluster)}-{group_name}", f"{group_name}-{_suffix()}", []
    for host in range(group["numOfHosts"]):
        labels = {"ray.io/worker-group-replica-index": index}
        if group["numOfHosts"] > 1:
            labels["ray.io/worker-group-replica-name"] = replica
            labels["ray.io/replica-host-index"] = host
        template = _marked(group["template"], labels)
        pods.append(await _make_ray_pod(stage, cluster, prefix, "worker", group_name, template))
    return pods


async def make_ray_job(stage, name, head, *groups, submitter=None, **spec):
    """A RayJob and its RayCluster, whose name is in the job's status.rayClusterName.

    Follows KubeRay 1.7.0, ray-operator/controllers/ray/rayjob_controller.go.
    """
    cluster = _ray_spec(head, groups)
    spec = {"submissionMode": "K8sJobMode", "entrypoint": "app", "rayClusterSpec": cluster, **spec}
    if submitter:
        spec["submitterPodTemplate"] = _marked(submitter, restartPolicy="Never")
    job, cluster_name = await _create(stage, RAY_JOBS, name, spec), f"{name}-{_suffix()}"
    job = await report(stage, job, jobDeploymentStatus="Initializing", rayClusterName=cluster_name)
    await make_ray_cluster(stage, cluster_name, head, *groups, owner=job)
    return job


async def make_ray_submitter(stage, job):
    """The Job that KubeRay creates once the cluster is ready. By default it names no scheduler.

    Follows KubeRay 1.7.0, ray-operator/controllers/ray: rayjob_controller.go and common/job.go.
    """
    containers = [{"name": "ray-job-submitter", "image": "app"}]
    default = {"spec": {"restartPolicy": "Never", "containers": containers}}
    spec = {"backoffLimit": 2, "template": job["spec"].get("submitterPodTemplate", default)}
    labels = _ray_origin(job) | {"app.kubernetes.io/created-by": "kuberay-operator"}
    template = _marked({"spec": spec}, labels)
    submitter = await _create_from(stage, "Job", _name(job), template, reference(job))
    await report(stage, job, jobDeploymentStatus="Running")
    return submitter


def _ray_spec(head, groups):
    return {"headGroupSpec": {"template": head}, "workerGroupSpecs": list(groups)}


def _ray_origin(job):
    return {"ray.io/originated-from-cr-name": _name(job), "ray.io/originated-from-crd": "RayJob"}


def _ray_replicas(group):
    wanted = max(group["minReplicas"], min(group["replicas"], group["maxReplicas"]))
    return 0 if group.get("suspend") else wanted


async def _make_ray_pod(stage, cluster, prefix, node_type, group_name, template):
    labels = {
        "ray.io/cluster": _name(cluster),
        "ray.io/node-type": node_type,
        "ray.io/group": group_name,
        "ray.io/is-ray-node": "yes",
        "ray.io/identifier": f"{_name(cluster)}-{node_type}",
        "app.kubernetes.io/name": "kuberay",
        "app.kubernetes.io/created-by": "kuberay-operator",
    }
    pod = _marked(template, labels)
    if "ray.io/gang-scheduling-enabled" in cluster["metadata"].get("labels", {}):
        group = _coscheduling_label(_name(cluster))
        pod = _marked(pod, group, schedulerName="scheduler-plugins-scheduler")
    name = f"{prefix}-{node_type}-{_suffix()}"
    return await _create_from(stage, "Pod", name, pod, reference(cluster))


# PyTorchJob and MPIJob


async def make_pytorch_job(stage, name, template, workers=2, master=True, scheduler=None, **spec):
    """A PyTorchJob and its pods. A count of None is left out of the spec, and means one worker.

    `scheduler` is the operator's --gang-scheduler-name, with which it makes a coscheduling
    PodGroup. Follows training-operator 1.9.4, pkg/controller.v1/common/job.go.
    """
    roles = {"Master": _replica_spec(template, 1)} if master else {}
    roles["Worker"] = _replica_spec(template, workers)
    job = await _create(stage, PYTORCH_JOBS, name, {"pytorchReplicaSpecs": roles, **spec})
    if spec.get("runPolicy", {}).get("suspend"):
        return job
    pods = [(key, n) for key, role in roles.items() for n in range(role.get("replicas", 1))]
    if scheduler:
        await _make_kubeflow_group(stage, job, [template] * len(pods))
    for role, index in pods:
        await make_pytorch_pod(stage, job, role, index, scheduler)
    return job


async def make_pytorch_pod(stage, job, role, index, scheduler=None):
    """The role is Master or Worker. A replacement has the name of the pod that it replaces.

    Follows training-operator 1.9.4, pkg/controller.v1/common/pod.go.
    """
    roles = job["spec"]["pytorchReplicaSpecs"]
    labels = {"replica-type": role.lower(), "replica-index": index}
    if role == "Master" or ("Master" not in roles and index == 0):
        labels["job-role"] = "master"
    pod = _kubeflow_pod(job, roles[role], "pytorchjob-controller", labels, "OnFailure", scheduler)
    if scheduler:
        pod["spec"].setdefault("schedulerName", scheduler)
    name = f"{_name(job)}-{role.lower()}-{index}"
    return await _create_from(stage, "Pod", name, pod, reference(job))


async def make_mpi_job(stage, name, template, workers=2, launcher=None, scheduler=None, **spec):
    """An MPIJob, its workers and its launcher's Job.

    With launcherCreationPolicy="WaitForWorkersReady", the test calls `make_mpi_launcher`.
    `scheduler` is the operator's --gang-scheduling, with which it makes a coscheduling PodGroup.
    Follows mpi-operator 0.8.2, pkg/controller: mpi_job_controller.go and podgroup.go.
    """
    launcher = launcher or template
    roles = {"Launcher": _replica_spec(launcher, 1), "Worker": _replica_spec(template, workers)}
    defaults = {
        "launcherCreationPolicy": "AtStartup",
        "runLauncherAsWorker": False,
        "slotsPerWorker": 1,
        "mpiImplementation": "OpenMPI",
        "sshAuthMountPath": "/root/.ssh",
    }
    job = await _create(stage, MPI_JOBS, name, {"mpiReplicaSpecs": roles, **defaults, **spec})
    suspended = spec.get("runPolicy", {}).get("suspend")
    count = 0 if suspended else workers or 0
    if scheduler and not suspended:
        members = [launcher, *[template] * count]
        await _make_kubeflow_group(stage, job, members, scheduleTimeoutSeconds=0)
    for index in range(count):
        await make_mpi_worker(stage, job, index, scheduler)
    if job["spec"]["launcherCreationPolicy"] == "AtStartup" or not count:
        await make_mpi_launcher(stage, job, scheduler)
    return job


async def make_mpi_worker(stage, job, index, scheduler=None):
    """Follows mpi-operator 0.8.2, pkg/controller/mpi_job_controller.go."""
    labels = {"job-role": "worker", "replica-index": index + job["spec"]["runLauncherAsWorker"]}
    pod = _mpi_pod(job, "Worker", labels, "Never", scheduler)
    return await _create_from(stage, "Pod", f"{_name(job)}-worker-{index}", pod, reference(job))


async def make_mpi_launcher(stage, job, scheduler=None):
    """Follows mpi-operator 0.8.2, pkg/controller/mpi_job_controller.go."""
    labels = {"job-role": "launcher"}
    if job["spec"]["runLauncherAsWorker"]:
        labels["replica-index"] = 0
    pod = _mpi_pod(job, "Launcher", labels, "OnFailure", scheduler)
    pod["metadata"]["ownerReferences"] = [reference(job)]
    suspend = job["spec"].get("runPolicy", {}).get("suspend", False)
    spec = {"template": pod, "podReplacementPolicy": "Failed", "suspend": suspend}
    launcher = _marked({"spec": spec}, {"app": _name(job)})
    return await _create_from(stage, "Job", f"{_name(job)}-launcher", launcher, reference(job))


def _replica_spec(template, replicas):
    return {"template": template} | ({} if replicas is None else {"replicas": replicas})


def _kubeflow_pod(job, role, operator, labels, restart_policy, scheduler):
    labels = {"operator-name": operator, "job-name": _name(job), **labels}
    labels = {KUBEFLOW + key: value for key, value in labels.items()}
    labels |= _coscheduling_label(scheduler and _name(job))
    return _marked(role["template"], labels, restartPolicy=restart_policy)


def _mpi_pod(job, role, labels, restart_policy, scheduler):
    role = job["spec"]["mpiReplicaSpecs"][role]
    pod = _kubeflow_pod(job, role, "mpi-operator", labels, restart_policy, scheduler)
    return _marked(pod, schedulerName=scheduler) if scheduler else pod


async def _make_kubeflow_group(stage, job, members, **spec):
    policy = job["spec"].get("runPolicy", {}).get("schedulingPolicy", {})
    least = policy.get("minAvailable", len(members))
    spec |= {"minMember": least, "minResources": total_requests(members[:least])}
    spec |= {k: policy[k] for k in ("minResources", "scheduleTimeoutSeconds") if k in policy}
    await make_coscheduling_group(stage, _name(job), job, **spec)


# SparkApplication


async def make_spark_application(stage, name, template, executors=2, scheduler=None, **spec):
    """A SparkApplication and its driver. The test then calls `make_spark_executor`.

    `scheduler` is the application's batchScheduler, with which the operator makes a coscheduling
    PodGroup. The operator computes minResources from each role's `cores` and `memory`, for which
    the template's requests stand here. Follows spark-operator 2.5.2:
    internal/controller/sparkapplication/submission.go and internal/scheduler/kubescheduler.
    """
    spec = {
        "type": "Scala",
        "mode": "cluster",
        "driver": {"template": template},
        "executor": {"template": template, "instances": executors},
        **({"batchScheduler": scheduler} if scheduler else {}),
        **spec,
    }
    app = await _create(stage, SPARK_APPLICATIONS, name, spec)
    if scheduler:
        least = {"minMember": 1, "minResources": total_requests([template] * (1 + executors))}
        await make_coscheduling_group(stage, f"{name}-pg", app, **least)
    status = {
        "submissionID": str(uuid4()),
        "sparkApplicationId": f"spark-{uuid4().hex}",
        "driverInfo": {"podName": f"{name}-driver"},
        "applicationState": {"state": "SUBMITTED"},
    }
    app = await report(stage, app, **status)
    await _create_from(stage, "Pod", f"{name}-driver", _spark_pod(app, "driver"), reference(app))
    return app


async def make_spark_executor(stage, app, number):
    """An executor, as a running driver creates it. Numbers start at 1.

    The first owner reference is to the application, and is not the controller's. Follows
    spark-operator 2.5.2, submission.go, and Spark's BasicExecutorFeatureStep.scala.
    """
    driver = await stage.pod(app["status"]["driverInfo"]["podName"])
    owners = reference(app, False), reference(driver, False) | {"controller": True}
    pod = _marked(_spark_pod(app, "executor"), {"spark-exec-id": number})
    return await _create_from(stage, "Pod", f"{_name(app)}-exec-{number}", pod, *owners)


def _spark_pod(app, role):
    labels = {
        "spark-role": role,
        "spark-app-selector": app["status"]["sparkApplicationId"],
        f"{SPARK}app-name": _name(app),
        f"{SPARK}launched-by-spark-operator": "true",
        f"{SPARK}submission-id": app["status"]["submissionID"],
    }
    pod = _marked(app["spec"][role]["template"], labels, restartPolicy="Never")
    if scheduler := app["spec"].get("batchScheduler"):
        pod = _marked(pod, _coscheduling_label(f"{_name(app)}-pg"), schedulerName=scheduler)
    return pod
