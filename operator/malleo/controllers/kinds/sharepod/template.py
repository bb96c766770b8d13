"""The pod that a SharePod asks for, and what the API server makes of it."""

from dataclasses import dataclass

import orjson

from malleo.api.objects import API_VERSION, GROUP_LABEL, SCHEDULER, Json, user_of
from malleo.api.sharepod import ShareSpec
from malleo.controllers.framework.dependencies import Context
from malleo.controllers.pods.dry_run import Rehearsal, estimate, exceeds_quota
from malleo.kube.client import ApiError
from malleo.runtimes import gpu
from malleo.runtimes.job import Pod
from malleo.runtimes.runtime import Installation, InvalidTemplate


@dataclass(frozen=True)
class Template:
    namespace: str
    name: str
    uid: str
    group: str | None
    spec: ShareSpec
    user: str | None

    @classmethod
    def of(cls, obj: Json) -> "Template":
        meta, spec = obj["metadata"], ShareSpec.model_validate(obj["spec"])
        group = meta.get("labels", {}).get(GROUP_LABEL)
        return cls(meta["namespace"], meta["name"], meta["uid"], group, spec, user_of(obj))

    @property
    def reference(self) -> Json:
        return {"apiVersion": API_VERSION, "kind": "SharePod", "name": self.name, "uid": self.uid}

    @property
    def priority_class(self) -> str | None:
        name = self.spec.priority_class_name or self.spec.template["spec"].get("priorityClassName")
        return str(name) if name else None

    def pod(self, installation: Installation) -> Json:
        pod = Pod(self.spec.template)
        owner = {**self.reference, "controller": True, "blockOwnerDeletion": True}
        pod.metadata |= {"name": self.name, "namespace": self.namespace, "ownerReferences": [owner]}
        if self.group:
            pod.metadata["labels"] = {**(pod.metadata.get("labels") or {}), GROUP_LABEL: self.group}
        if self.priority_class:
            pod.spec["priorityClassName"] = self.priority_class
        if pod.spec.get("schedulerName") == SCHEDULER:
            del pod.spec["schedulerName"]
        pod.spec.setdefault("restartPolicy", "Never")
        pod.main.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
        gpu.equip(pod, self.spec.gpu, installation)
        return pod.to_json()

    async def true_pod(self, context: Context) -> Rehearsal:
        """Raises InvalidTemplate."""
        limit_ranges = context.mirror.limit_ranges.all(self.namespace)
        versions = tuple(each["metadata"]["resourceVersion"] for each in limit_ranges)
        try:
            key = self.namespace, self.group, orjson.dumps(self.spec.to_json()), versions
            pod = self.pod(context.installation)
            gpu.rehearse(pod, context.installation)
            try:
                return await context.dry_runs.admitted(key, lambda: pod)
            except ApiError as error:
                if not exceeds_quota(error):
                    raise InvalidTemplate(str(error)) from None
                return Rehearsal(estimate(pod, limit_ranges))
        except (AttributeError, KeyError, TypeError, ValueError):
            metadata = {"name": self.name, "namespace": self.namespace}
            raise InvalidTemplate(
                await context.dry_runs.fault_in(self.spec.template, metadata)
            ) from None
