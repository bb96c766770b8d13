"""Groups that Malleo makes for Kubernetes' own workloads, with their real controllers."""

import uuid

import pytest

from malleo.api.objects import API_VERSION, GATE, GROUP_ANNOTATION
from malleo.kube.resources import ELASTIC_JOBS, POD_GROUPS, PODS, QUEUES, Resource
from tests.api_server import eventually
from tests.controllers.groups import others
from tests.controllers.groups.workloads import DEPLOYMENTS, job_spec, name_of, template
from tests.controllers.stage import JOBS

GATED = {"schedulerName": "default-scheduler", "schedulingGates": [{"name": GATE}]}
WIDGETS = Resource("example.com/v1", "widgets", "Widget")
WIDGET_RULE = """
- apiVersion: example.com/v1
  kind: Widget
  resource: widgets
  automatic: true
  roles: '[{"size": owner.spec.size}]'
"""
CLUSTER_ROLES = Resource("rbac.authorization.k8s.io/v1", "clusterroles")


async def add_queue(tenant, name, **spec):
    manifest = {"apiVersion": API_VERSION, "kind": "Queue", "metadata": {"name": name}}
    await tenant.kube.create(QUEUES, {**manifest, "spec": spec})


@pytest.mark.parametrize("way", [{}, GATED], ids=["scheduler", "gate"])
async def test_an_annotated_job_starts_whole_and_owns_its_group(tenant, operator, way):
    await tenant.add_node()
    await tenant.occupy("other", 1)
    job = await tenant.add_job("job", 4, template(min_members="all", spec=way))
    group = await tenant.group_of(job, minMember=4)
    await tenant.until_pods(0, 4, told="needs 4 pods, 3 fit")
    await tenant.delete(ELASTIC_JOBS, "other")
    pods = await tenant.until_pods(4)
    assert (await tenant.pod(pods[0]))["metadata"]["annotations"][GROUP_ANNOTATION] == group
    running = await tenant.until_group(group, phase="Running", running=4)
    if way:
        operator.stop()
        await operator.ensure_running()
        assert await tenant.kube.get(POD_GROUPS, tenant.name, group) == running
    for name in pods:
        await tenant.exit(name, 0)
    await tenant.until_group(group, phase="Finished")
    assert (await tenant.kube.get(JOBS, tenant.name, "job"))["metadata"]["generation"] == 1
    await tenant.delete_job("job")
    await tenant.until_empty(POD_GROUPS)


@pytest.mark.slow
async def test_each_run_of_a_cron_job_is_a_gang_of_its_own(tenant):
    await tenant.add_node(cpus=3)
    runs = {"jobTemplate": {"spec": job_spec(template(min_members="all"), 2)}}
    await tenant.add_object("batch/v1", "CronJob", "cron", {"schedule": "* * * * *", **runs})

    async def two_runs():
        jobs = await tenant.list(JOBS)
        return len(jobs) == 2 and sorted(jobs, key=name_of)

    first, second = await eventually(two_runs, "second run", 150)
    pods = await tenant.until_pods(2, 2, told="needs 2 pods, 1 fits")
    for name in pods:
        await tenant.exit(name, 0)
    await tenant.until_group(await tenant.group_of(first), phase="Finished")
    await tenant.until_group(await tenant.group_of(second), phase="Running", running=2)


async def test_a_deployments_group_follows_its_size_through_a_rollout(tenant):
    await tenant.add_node(cpus=4)
    web = await tenant.add_replicated("Deployment", "web", 4, template(min_members="all"))
    group = await tenant.group_of(web, minMember=4)
    old = await tenant.until_pods(4)
    await tenant.change(DEPLOYMENTS, "web", template={"metadata": {"labels": {"version": "2"}}})

    async def rolled_out():
        return set(await tenant.until_pods(4)).isdisjoint(old)

    await eventually(rolled_out, "rollout")
    await tenant.change(DEPLOYMENTS, "web", replicas=2)
    assert await tenant.group_of(web, minMember=2) == group
    await tenant.occupy("other", 2)
    await tenant.change(DEPLOYMENTS, "web", replicas=0)
    await tenant.until_pods(0)
    await tenant.change(DEPLOYMENTS, "web", replicas=3)
    await tenant.until_pods(0, 3, told="needs 3 pods, 2 fit")


async def test_a_stateful_set_starts_its_lowest_ordinals_or_says_why_it_cannot(tenant):
    await tenant.add_node(cpus=2)
    await tenant.add_replicated("StatefulSet", "serial", 3, template("serial", min_members=2))
    await tenant.until_pods(0, 1, "serial", told="podManagementPolicy: Parallel")
    await tenant.occupy("other", 1)
    pods = template(min_members=2)
    await tenant.add_replicated("StatefulSet", "db", 12, pods, podManagementPolicy="Parallel")
    await tenant.until_pods(0, 12, told="needs 2 pods")
    await tenant.delete(PODS, "db-0")
    await tenant.until_pods(0, 12, told="needs 2 pods")
    await tenant.delete(ELASTIC_JOBS, "other")
    assert await tenant.until_pods(2, 10) == ["db-0", "db-1"]


async def test_annotations_set_the_groups_fields_and_a_new_queue_replaces_the_group(tenant):
    await tenant.add_node(labels={"rack": "a"})
    for name in "ab":
        await add_queue(tenant, name)
    fields = {"preemptible": "true", "topology_required": "rack", "expected_runtime_seconds": 90}
    pods = template(labels={"malleo.dev/queue": "a"}, min_members=9, **fields)
    web = await tenant.add_replicated("Deployment", "web", 2, pods)
    terms = {"preemptible": True, "topology": {"required": "rack"}, "expectedRuntimeSeconds": 90}
    group = await tenant.group_of(web, minMember=2, queue="a", **terms)
    await tenant.until_group(group, running=2, queue="a")
    moved = {"metadata": {"labels": {"malleo.dev/queue": "b"}}}
    await tenant.change(DEPLOYMENTS, "web", template=moved)
    await tenant.group_of(web, queue="b", **terms)
    await tenant.until_group(group, phase="Running", queue="b")
    await tenant.delete(POD_GROUPS, group)
    await tenant.until_group(group, phase="Running", running=2)


async def test_a_lone_pod_takes_the_same_annotations(tenant):
    await tenant.add_node(cpus=2)
    await add_queue(tenant, "team", limit={"cpu": 1})
    for name in "ab":
        await tenant.add_pod(
            name, template(name, labels={"malleo.dev/queue": "team"}, preemptible="true")
        )
        await tenant.until_pods(*((1, 0) if name == "a" else (0, 1)), name, told="QuotaExceeded")
    await tenant.occupy("urgent", 2, priorityClassName="high")
    assert not await tenant.live("a") and not await tenant.list(POD_GROUPS)


async def test_pods_without_annotations_are_still_gangs_of_one(tenant):
    await tenant.add_node(cpus=2)
    await tenant.add_job("job", 3, template())
    await tenant.until_pods(2, 1)
    assert not await tenant.list(POD_GROUPS)


async def test_what_cannot_be_followed_gives_an_event_and_harms_nothing_else(tenant):
    await tenant.add_node()

    def owned_by(kind, name, version):
        owner = {"apiVersion": version, "kind": kind, "name": name, "controller": True}
        keeper = others.reference(anchor, controller=False)  # or the pod would be collected
        return {"ownerReferences": [keeper, {**owner, "uid": str(uuid.uuid4())}]}

    anchor = await tenant.add_job("anchor", 1, template("anchor"), suspend=True)
    ring = [
        await tenant.add_job(name, 1, template(name, min_members=1), suspend=True)
        for name in ("x", "y")
    ]
    for job, other in zip(ring, reversed(ring), strict=True):
        owners = {"ownerReferences": [others.reference(other)]}
        await tenant.kube.patch(JOBS, tenant.name, name_of(job), {"metadata": owners})
    await tenant.change(JOBS, "x", suspend=False)
    two = {"min_members": 2}
    cases = {
        "word": ({"min_members": "most"}, {}, "min-members is 'most': it must be all, or a number"),
        "zero": ({"min_members": 0}, {}, "from 1 to 10000"),
        "huge": ({"min_members": "9" * 5000}, {}, "from 1 to 10000"),
        "flag": ({"shrinkable": "yes"}, {}, "shrinkable is 'yes': it must be true or false"),
        "time": ({"expected_runtime_seconds": "1h"}, {}, "a whole number of seconds"),
        "both": ({"topology_required": "a", "topology_preferred": "b"}, {}, "either required or"),
        "label": ({"topology_required": "a b\x1b[2J"}, {}, "topology-required is"),
        "amounts": ({"min_resources": "cpu:4"}, {}, "such as cpu=4"),
        "bare": (two, {}, "a pod with no controller needs a PodGroup"),
        "unknown": ({"min_members": "all"}, owned_by("Thing", "t", "a.b/v1"), "no rule"),
        "absent": (
            two,
            owned_by("DaskCluster", "set", "kubernetes.dask.org/v1"),
            "does not serve",
        ),
    }
    for name, (annotations, owners, _) in cases.items():
        await tenant.add_pod(name, template("bad", **annotations), **owners)
    await tenant.add_job("good", 4, template(min_members="all"))
    await tenant.until_pods(4)
    for name, (_, _, words) in cases.items():

        async def told(name=name, words=words):
            return any(words in message for _, message in await tenant.events(name))

        await eventually(told, f"{words!r} on {name}")
    await tenant.until_pods(
        0, 1, "x", told='form a cycle: the Job "x" to the Job "y" to the Job "x"'
    )
    await tenant.until_event(
        name_of((await tenant.live("x"))[0]), "InvalidTemplate", "form a cycle"
    )
    await tenant.add_node("b")
    mended = {"metadata": {"annotations": {"malleo.dev/shrinkable": "false"}}}
    await tenant.kube.patch(PODS, tenant.name, "flag", mended)
    assert await tenant.until_pods(1, len(cases) - 1, "bad") == ["flag"]


async def test_a_pod_whose_owner_is_gone_says_so(tenant):
    await tenant.add_node()
    job = await tenant.add_object(
        "batch/v1", "Job", "job", job_spec(template(), 1, suspend=True), finalizers=["a.b/c"]
    )
    await tenant.delete_job("job")
    owners = [others.reference(job)]
    await tenant.add_pod("orphan", template("orphan", min_members=1), ownerReferences=owners)
    await tenant.until_event("orphan", "NotFound", 'the Job "job" is being deleted')
    await tenant.kube.patch(JOBS, tenant.name, "job", {"metadata": {"finalizers": None}})


async def test_an_added_kind_is_served_once_its_owners_may_be_read(tenant, operator, tmp_path):
    await others.install(tenant.kube, WIDGETS)
    await tenant.add_node()
    widget = await tenant.add_object(WIDGETS.api_version, "Widget", "w", {"size": 3})
    owners = {"ownerReferences": [others.reference(widget)]}
    await tenant.add_pod("by-number", template("number", min_members=2), **owners)
    await tenant.until_event("by-number", "NoOwnerRule", 'the Widget "w"')
    await tenant.until_pods(0, 1, "number", told="has 1 of the 2 members")
    await tenant.delete(PODS, "by-number")

    (tmp_path / "rules.yaml").write_text(WIDGET_RULE)
    await operator.ensure_running(f"--owner-rules={tmp_path / 'rules.yaml'}")
    await tenant.add_pod("plain", template("plain"), **owners)
    await tenant.until_event("plain", "OwnerUnreadable", "the pod is scheduled alone")
    await tenant.until_pods(1, app="plain")
    await tenant.delete(PODS, "plain")
    for name in "ab":
        await tenant.add_pod(name, template(min_members="all"), **owners)
    await tenant.until_event("a", "OwnerUnreadable", 'cannot get resource "widgets"')
    right = {"apiGroups": ["example.com"], "resources": ["widgets"], "verbs": ["get"]}
    await tenant.kube.patch(
        CLUSTER_ROLES, None, "malleo", [{"op": "add", "path": "/rules/0", "value": right}]
    )
    try:
        await tenant.until_pods(0, 2, told="has 2 of the 3 members")
        await tenant.add_pod("c", template(), **owners)
        await tenant.until_pods(3)
    finally:
        await tenant.kube.patch(
            CLUSTER_ROLES, None, "malleo", [{"op": "remove", "path": "/rules/0"}]
        )


async def test_a_rolling_edit_of_the_annotations_reaches_the_group(tenant):
    await tenant.add_node()
    pods = template(min_members=1, shrinkable=True)
    db = await tenant.add_replicated("StatefulSet", "db", 3, pods, podManagementPolicy="Parallel")
    await tenant.until_pods(3)
    await tenant.change(
        others.STATEFUL_SETS, "db", template=template(min_members=2, shrinkable=False)
    )
    await tenant.group_of(db, minMember=2, shrinkable=False)


async def test_a_rollout_that_drops_the_annotation_ends_on_a_full_cluster(tenant):
    await tenant.add_node()
    web = await tenant.add_replicated("Deployment", "web", 4, template(min_members="all"))
    old = await tenant.until_pods(4)
    await tenant.change(DEPLOYMENTS, "web", template={"metadata": {"annotations": None}})

    async def rolled_out():
        return set(await tenant.until_pods(4)).isdisjoint(old)

    await eventually(rolled_out, "rollout")
    await tenant.group_of(web, minMember=1)


@pytest.mark.slow
@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("kind", ["StatefulSet", "Deployment"])
async def test_adopted_pods_move_to_their_new_owners_group(tenant, operator, kind, restarts):
    await tenant.add_node()
    terms = {"podManagementPolicy": "Parallel"} if kind == "StatefulSet" else {}
    pods, resource = template(min_members="all"), Resource("apps/v1", f"{kind.lower()}s")
    await tenant.add_replicated(kind, "app", 3, pods, **terms)
    _, *kept = await tenant.until_pods(3)
    if restarts:
        operator.stop()
    await tenant.delete(resource, "app", propagationPolicy="Orphan")
    await tenant.until_empty(resource)
    owner = await tenant.add_replicated(kind, "app", 3, pods, **terms)
    await operator.ensure_running()

    async def has_group():
        """A replacement that comes within seconds of the last reading joins the old group."""
        (newest,) = set(await tenant.until_pods(3)) - set(kept)
        if not (groups := await tenant.groups_of(owner)):
            await tenant.delete(PODS, newest)
        return groups

    (group,) = await eventually(has_group, "new group")
    await tenant.until_group(name_of(group), phase="Running", running=3)
    assert set(kept) < set(await tenant.until_pods(3))


async def test_a_deleted_group_comes_back_after_a_restart(tenant, operator):
    await tenant.add_node()
    web = await tenant.add_replicated("Deployment", "web", 2, template(min_members="all"))
    await tenant.until_pods(2)
    operator.stop()
    await tenant.delete(POD_GROUPS, group := await tenant.group_of(web))
    await operator.ensure_running()
    await tenant.until_group(group, phase="Running", running=2)
