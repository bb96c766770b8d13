"""Kubernetes' own workloads with templates that ask for Malleo, and what becomes of their pods."""

from malleo.api.objects import API_VERSION, GROUP_LABEL, NODE_ANNOTATION
from malleo.kube.resources import POD_GROUPS, PODS, Resource
from tests.api_server import condition, eventually
from tests.controllers.stage import JOBS, Stage, container

CRON_JOBS = Resource("batch/v1", "cronjobs")
DEPLOYMENTS = Resource("apps/v1", "deployments")
IGNORE_EVICTIONS = {
    "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]
}


def template(app="app", cpu=1, group=None, labels=None, spec=None, **annotations):
    """Keywords such as min_members=4 become annotations."""
    labels = {"app": app, **({GROUP_LABEL: group} if group else {}), **(labels or {})}
    own = {f"malleo.dev/{key.replace('_', '-')}": str(text) for key, text in annotations.items()}
    spec = {"schedulerName": "malleo", "containers": [container(cpu=cpu)], **(spec or {})}
    return {"metadata": {"labels": labels, "annotations": own}, "spec": spec}


def job_spec(pods, size, **spec):
    pods = {**pods, "spec": {"restartPolicy": "Never", **pods["spec"]}}
    sizes = {"parallelism": size, "completions": size}
    return {**sizes, "podFailurePolicy": IGNORE_EVICTIONS, "template": pods, **spec}


def name_of(obj):
    return obj["metadata"]["name"]


def is_live(pod):
    has_ended = pod["status"]["phase"] in ("Succeeded", "Failed")
    return not has_ended and "deletionTimestamp" not in pod["metadata"]


def is_placed(pod):
    return "nodeName" in pod["spec"] or NODE_ANNOTATION in pod["metadata"].get("annotations", {})


class Tenant(Stage):
    async def add_object(self, api_version, kind, name, spec, **metadata):
        manifest = {"apiVersion": api_version, "kind": kind, "spec": spec}
        return await self.create({**manifest, "metadata": {"name": name, **metadata}})

    async def add_group(self, name, size, **spec):
        return await self.add_object(API_VERSION, "PodGroup", name, {"minMember": size, **spec})

    async def add_pod(self, name, pod, **metadata):
        return await self.add_object("v1", "Pod", name, pod["spec"], **pod["metadata"], **metadata)

    async def add_job(self, name, size, pods, **spec):
        return await self.add_object("batch/v1", "Job", name, job_spec(pods, size, **spec))

    async def add_replicated(self, kind, name, size, pods, **spec):
        selector = {"matchLabels": {"app": pods["metadata"]["labels"]["app"]}}
        spec = {"replicas": size, "selector": selector, "template": pods, **spec}
        return await self.add_object("apps/v1", kind, name, spec)

    async def change(self, resource, name, **spec):
        await self.kube.patch(resource, self.name, name, {"spec": spec})

    async def delete_job(self, name):
        await self.delete(JOBS, name, propagationPolicy="Background")

    async def live(self, app="app"):
        pods = await self.list(PODS, labelSelector=f"app={app}")
        return sorted(filter(is_live, pods), key=name_of)

    async def placed(self, app="app"):
        return [name_of(pod) for pod in await self.live(app) if is_placed(pod)]

    async def until_pods(self, running, waiting=0, app="app", told=None):
        """Returns the running pods' names. With `told`, each waiting pod has been told so."""
        seen = None

        async def probe():
            nonlocal seen
            pods = await self.live(app)
            runs = [name_of(pod) for pod in pods if pod["status"]["phase"] == "Running"]
            waits = [condition(pod, "PodScheduled") for pod in pods if not is_placed(pod)]
            seen = len(pods), runs, waits
            is_told = told is None or all(told in each.get("message", "") for each in waits)
            counts = len(runs), len(waits), len(pods)
            return is_told and counts == (running, waiting, running + waiting) and [runs]

        return (await eventually(probe, lambda: f"{running} + {waiting} of {app}: {seen}"))[0]

    async def groups_of(self, owner):
        uid, groups = owner["metadata"]["uid"], await self.list(POD_GROUPS)
        return [
            g
            for g in groups
            if any(o["uid"] == uid for o in g["metadata"].get("ownerReferences", ()))
        ]

    async def group_of(self, owner, **spec):
        """The name of the owner's one group, once it has those fields."""
        groups = []

        async def probe():
            groups[:] = await self.groups_of(owner)
            return len(groups) == 1 and spec.items() <= groups[0]["spec"].items()

        await eventually(probe, lambda: f"group with {spec} in {groups}")
        return name_of(groups[0])

    async def until_group(self, name, words="", **status):
        def says(group):
            return words in " ".join(each["message"] for each in group["status"]["conditions"])

        async def probe():
            nonlocal group
            group = await self.kube.get(POD_GROUPS, self.name, name) or {}
            return "status" in group and status.items() <= group["status"].items() and says(group)

        group = {}
        await eventually(probe, lambda: f"{status} and {words!r} in {group.get('status')}")
        return group

    async def until_group_waits(self, name, reason, words=""):
        return await self.until_waiting(name, reason, words, POD_GROUPS)

    async def occupy(self, name, cpus, **spec):
        await self.submit(name, cpus, **spec)
        await self.until_running(name, cpus)
