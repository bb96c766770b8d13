"""The kinds of object that Malleo reads or writes, and their URL paths."""

from dataclasses import dataclass

from malleo.api.objects import API_VERSION


@dataclass(frozen=True, slots=True)
class Resource:
    api_version: str
    plural: str

    def path(self, namespace: str | None = None, name: str = "", subresource: str = "") -> str:
        root = "/apis" if "/" in self.api_version else "/api"
        scope = f"namespaces/{namespace}" if namespace else ""
        parts = (root, self.api_version, scope, self.plural, name, subresource)
        return "/".join(part for part in parts if part)


ELASTIC_JOBS = Resource(API_VERSION, "elasticjobs")
GPU_NODES = Resource(API_VERSION, "gpunodes")
POD_GROUPS = Resource(API_VERSION, "podgroups")
QUEUES = Resource(API_VERSION, "queues")
SHARE_PODS = Resource(API_VERSION, "sharepods")

BUDGETS = Resource("policy/v1", "poddisruptionbudgets")
CLAIMS = Resource("v1", "persistentvolumeclaims")
CSI_DRIVERS = Resource("storage.k8s.io/v1", "csidrivers")
EVENTS = Resource("v1", "events")
LEASES = Resource("coordination.k8s.io/v1", "leases")
LIMIT_RANGES = Resource("v1", "limitranges")
NAMESPACES = Resource("v1", "namespaces")
NETWORK_POLICIES = Resource("networking.k8s.io/v1", "networkpolicies")
NODE_METRICS = Resource("metrics.k8s.io/v1beta1", "nodes")
NODES = Resource("v1", "nodes")
PODS = Resource("v1", "pods")
PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "priorityclasses")
QUOTAS = Resource("v1", "resourcequotas")
SECRETS = Resource("v1", "secrets")
SERVICES = Resource("v1", "services")
STORAGE_CAPACITIES = Resource("storage.k8s.io/v1", "csistoragecapacities")
STORAGE_CLASSES = Resource("storage.k8s.io/v1", "storageclasses")
VOLUMES = Resource("v1", "persistentvolumes")
