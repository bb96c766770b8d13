"""Living with the real kube-scheduler: its preemption, its volumes, and its refusals."""

import pytest

from malleo.kube.client import ApiError
from malleo.kube.resources import (
    CSI_DRIVERS,
    PODS,
    STORAGE_CAPACITIES,
    STORAGE_CLASSES,
    Resource,
)
from tests.api_server import eventually
from tests.controllers.stage import LINGERING, role

DRIVER = "disks.example.com"
HOSTNAME = "kubernetes.io/hostname"
CSI_NODES = Resource("storage.k8s.io/v1", "csinodes")
POLICIES = Resource("admissionregistration.k8s.io/v1", "validatingadmissionpolicies")
BINDINGS = Resource("admissionregistration.k8s.io/v1", "validatingadmissionpolicybindings")
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
SCRATCH = [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": CLAIM}}}]


@pytest.fixture
async def storage(stage):
    """Makes the default StorageClass. Without a reason, pods would go to a, the fuller node."""
    await stage.add_node("a", 2)
    await stage.add_node("b", 8)

    async def make(**more):
        default = {"storageclass.kubernetes.io/is-default-class": "true"}
        made = {"provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer", **more}
        await stage.kube.create(
            STORAGE_CLASSES, {"metadata": {"name": "disks", "annotations": default}, **made}
        )

    yield make
    for resource in (STORAGE_CLASSES, CSI_DRIVERS, CSI_NODES):
        await stage.kube.request("DELETE", resource.path())
    await stage.kube.request("DELETE", STORAGE_CAPACITIES.path(stage.name))


async def pinned_to(stage, name):
    return (await stage.until_pod(name))["metadata"]["annotations"]["malleo.dev/node"]


async def test_room_that_kube_scheduler_is_freeing_stays_free_while_its_victims_end_one_by_one(
    stage,
):
    await stage.add_node()
    await stage.submit("job", 1, 4, priorityClassName="low", worker=role(metadata=LINGERING))
    await stage.until_running("job", 4)
    await stage.add("Pod", "urgent", role(3, priorityClassName="high")["template"]["spec"])

    async def victims():
        pods = await stage.pods("job")
        leaving = [name for name, pod in pods.items() if "deletionTimestamp" in pod["metadata"]]
        nominated = "nominatedNodeName" in (await stage.pod("urgent"))["status"]
        return leaving if len(leaving) == 3 and nominated else None

    *early, last = await eventually(victims, "preemption")
    for number, name in enumerate(early):
        await stage.let_go(name)
        await stage.submit(f"small-{number}")
        await stage.until_waiting(f"small-{number}", "InsufficientResources")
    await stage.let_go(last)

    async def bound():
        return (await stage.pod("urgent"))["spec"].get("nodeName")

    await eventually(bound, "node for the urgent pod")
    events = await stage.list(Resource("v1", "events"), fieldSelector="reason=Preempted")
    assert len(events) == 3


async def test_a_volume_template_goes_where_its_class_allows(stage, storage):
    await storage(
        allowedTopologies=[{"matchLabelExpressions": [{"key": HOSTNAME, "values": ["b"]}]}]
    )
    await stage.submit("job", worker=role(volumes=SCRATCH))
    assert await pinned_to(stage, "job-worker-0") == "b"


async def test_a_new_volume_goes_where_its_driver_has_space(stage, storage):
    await stage.kube.create(
        CSI_DRIVERS, {"metadata": {"name": DRIVER}, "spec": {"storageCapacity": True}}
    )
    await storage()

    async def report(node, space):
        metadata = {"name": node, "namespace": stage.name}
        where = {"storageClassName": "disks", "nodeTopology": {"matchLabels": {HOSTNAME: node}}}
        await stage.kube.create(
            STORAGE_CAPACITIES, {"metadata": metadata, **where, "capacity": space}
        )

    await report("a", "1Mi")
    await stage.submit("job", worker=role(volumes=SCRATCH))
    await stage.until_waiting("job", "NeverFits", "2 nodes are ruled out by a volume")
    await report("b", "1Ti")
    assert await pinned_to(stage, "job-worker-0") == "b"


async def test_a_claim_that_binds_by_itself_is_waited_for_without_room(stage, storage):
    await storage(volumeBindingMode="Immediate")
    await stage.add("PersistentVolumeClaim", "data", CLAIM)
    await stage.submit(
        "job", worker=role(volumes=[{"name": "a", "persistentVolumeClaim": {"claimName": "data"}}])
    )
    await stage.until_waiting("job", "NotFound", '"data" has no volume yet')
    assert not await stage.list(PODS)


@pytest.mark.slow
async def test_a_node_that_refused_a_pin_is_not_picked_again(stage, storage):
    """Malleo does not know how many volumes a node can attach."""
    await storage()
    full = {"name": DRIVER, "nodeID": "a", "allocatable": {"count": 0}}
    await stage.kube.create(CSI_NODES, {"metadata": {"name": "a"}, "spec": {"drivers": [full]}})
    await stage.submit("job", worker=role(volumes=SCRATCH))
    await stage.gang("gang", 0, {}, minMember=1)
    template = role(
        1,
        {"labels": {"malleo.dev/pod-group": "gang"}},
        volumes=SCRATCH,
        schedulingGates=[{"name": "malleo.dev/gang"}],
    )
    spec = {"selector": {"matchLabels": template["template"]["metadata"]["labels"]}, **template}
    await stage.create(
        {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "gang"}, "spec": spec}
    )

    async def all_on(node):
        pins = [
            p["metadata"].get("annotations", {}).get("malleo.dev/node")
            for p in await stage.list(PODS)
        ]
        return pins == [node, node]

    await eventually(lambda: all_on("a"), "pods for a")
    await eventually(lambda: all_on("b"), "pods for b")
    await stage.until_event("job", "Replacing", "exceed max volume count")


async def test_where_a_policy_forbids_a_node_name_kube_scheduler_binds(stage):
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["pods"],
    }
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "!has(object.spec.nodeName)"}],
    }
    here = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": stage.name}}}
    binding = {"policyName": stage.name, "validationActions": ["Deny"], "matchResources": here}
    for resource, spec in ((POLICIES, policy), (BINDINGS, binding)):
        await stage.kube.create(resource, {"metadata": {"name": stage.name}, "spec": spec})

    async def enforced():
        probe = role(0, {"name": "probe", "namespace": stage.name}, nodeName="a")["template"]
        try:
            await stage.kube.create(PODS, probe, dryRun="All")
        except ApiError as error:
            return "ValidatingAdmissionPolicy" in str(error)
        return False

    await eventually(enforced, "policy")
    await stage.add_gpu_node("a", ["GPU-a"])
    await stage.submit("job", 2)
    await stage.share("share", 0.5)
    await stage.until("job", phase="Running", replicas=2, run=0)
    await stage.until_share("share", phase="Running")
    await stage.kube.request("DELETE", BINDINGS.path(None, stage.name))
