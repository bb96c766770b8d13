# The built-in rules by which pods' owners become PodGroups. docs/owners.md describes the fields.

- apiVersion: batch/v1
  kind: Job
  resource: jobs
  indexLabel: batch.kubernetes.io/job-completion-index
  roles: |
    [{"template": owner.spec.template,
      "size": min(owner.spec.parallelism, owner.spec.?completions.orValue(owner.spec.parallelism))}]
  completions: owner.spec.?completions.orValue(owner.spec.parallelism)
  # A Job with no completions creates no pod after the first success.
  completed: |
    cel.bind(succeeded, owner.?status.?succeeded.orValue(0)
        + size(owner.?status.?uncountedTerminatedPods.?succeeded.orValue([])),
      !has(owner.spec.completions) ? (succeeded > 0 ? owner.spec.parallelism : 0) :
      succeeded + countIndexes(owner.?status.?failedIndexes.orValue("")))
  suspended: owner.spec.?suspend.orValue(false)

- apiVersion: apps/v1
  kind: ReplicaSet
  resource: replicasets
  replacesAll: true
  roles: '[{"template": owner.spec.template, "size": owner.spec.replicas}]'

- apiVersion: apps/v1
  kind: Deployment
  resource: deployments
  roles: '[{"template": owner.spec.template, "size": owner.spec.replicas}]'

- apiVersion: apps/v1
  kind: StatefulSet
  resource: statefulsets
  replacesAll: true
  indexLabel: apps.kubernetes.io/pod-index
  roles: '[{"template": owner.spec.template, "size": owner.spec.replicas}]'
  obstacle: |
    owner.spec.podManagementPolicy == "OrderedReady" && owner.spec.replicas > 1 ?
    "creates each pod only once the last is ready (OrderedReady): set podManagementPolicy: Parallel" : ""

# A Spark driver owns its executors. It is a member only if it has the annotations too.
- apiVersion: v1
  kind: Pod
  resource: pods
  labels: {spark-role: driver}
  replacesAll: true
  roles: |
    [{"name": "executor"}] + (!annotated(owner) ? [] :
      [{"name": "driver", "template": owner, "size": 1, "labels": {"spark-role": "driver"},
        "head": true, "startsFirst": true}])

# Each worker has a Deployment of its own, below a DaskWorkerGroup.
- apiVersion: kubernetes.dask.org/v1
  kind: DaskWorkerGroup
  resource: daskworkergroups

- apiVersion: kubernetes.dask.org/v1
  kind: DaskCluster
  resource: daskclusters
  roles: |
    [{"name": "scheduler", "template": owner.spec.scheduler, "size": 1,
      "labels": {"dask.org/component": "scheduler"}, "head": true},
     {"name": "worker", "template": owner.spec.worker, "size": owner.spec.worker.?replicas.orValue(1)}
    ].filter(role, annotated(owner) || annotated(role.template))

# Jobs that wait for others form a group of their own, and so does each restart. A TrainJob is
# served through its JobSet.
- apiVersion: jobset.x-k8s.io/v1alpha2
  kind: JobSet
  resource: jobsets
  automatic: true
  through: [Job]
  indexLabel: batch.kubernetes.io/job-completion-index
  # Under exclusive placement, a Job's other pods are refused until its first one has a node.
  when: |
    !([owner] + owner.spec.replicatedJobs.map(job, job.template)).exists(each,
      "alpha.jobset.sigs.k8s.io/exclusive-topology" in each.?metadata.?annotations.orValue({}))
  groupBy: |
    cel.bind(name, pod.metadata.labels[?"jobset.sigs.k8s.io/replicatedjob-name"].orValue(""),
      {"attempt": pod.metadata.labels[?"jobset.sigs.k8s.io/restart-attempt"].orValue("0"),
       "stage": owner.spec.?startupPolicy.?startupPolicyOrder.orValue("") == "InOrder" ||
         owner.spec.replicatedJobs.exists(job, job.name == name && job.?dependsOn.orValue([]) != [])
         ? name : ""})
  roles: |
    owner.spec.replicatedJobs
      .filter(job, group.stage == "" ? job.?dependsOn.orValue([]) == [] : job.name == group.stage)
      .map(job, cel.bind(most, job.template.spec.?parallelism.orValue(1),
        {"template": job.template.spec.template,
         "size": job.?replicas.orValue(1) * min(most, job.template.spec.?completions.orValue(most))}))
  suspended: owner.spec.?suspend.orValue(false)

# During a rollout, only the pods know their group's size.
- apiVersion: leaderworkerset.x-k8s.io/v1
  kind: LeaderWorkerSet
  resource: leaderworkersets
  automatic: true
  through: [StatefulSet, Pod]
  groupBy: |
    {"key": pod.metadata.labels["leaderworkerset.sigs.k8s.io/group-key"],
     "size": pod.metadata.annotations[?"leaderworkerset.sigs.k8s.io/size"]
       .orValue(string(owner.spec.leaderWorkerTemplate.?size.orValue(1)))}
  roles: |
    cel.bind(set, owner.spec.leaderWorkerTemplate,
      [{"name": "leader", "template": set.?leaderTemplate.orValue(set.workerTemplate), "size": 1,
        "labels": {"leaderworkerset.sigs.k8s.io/worker-index": "0"}, "head": true,
        "startsFirst": owner.spec.?startupPolicy.orValue("") == "LeaderReady" ||
          "leaderworkerset.sigs.k8s.io/exclusive-topology" in owner.metadata.?annotations.orValue({})},
       {"name": "worker", "template": set.workerTemplate, "size": int(group.size) - 1}])

- apiVersion: ray.io/v1
  kind: RayCluster
  resource: rayclusters
  replacesAll: true
  automatic: true
  roles: |
    [{"name": "head", "template": owner.spec.headGroupSpec.template, "size": 1,
      "labels": {"ray.io/node-type": "head"}, "head": true}] +
    owner.spec.?workerGroupSpecs.orValue([]).filter(g, !g.?suspend.orValue(false)).map(g,
      cel.bind(least, g.?minReplicas.orValue(0), cel.bind(hosts, g.?numOfHosts.orValue(1),
        {"name": "group " + g.groupName, "template": g.template,
         "labels": {"ray.io/group": g.groupName}, "minimum": hosts * least,
         "size": hosts * max(least, min(g.?replicas.orValue(0), g.?maxReplicas.orValue(2147483647)))})))
  suspended: owner.spec.?suspend.orValue(false)

# The operator accepts the keys Master and Worker in any case.
- apiVersion: kubeflow.org/v1
  kind: PyTorchJob
  resource: pytorchjobs
  automatic: true
  indexLabel: training.kubeflow.org/replica-index
  roles: |
    cel.bind(specs, owner.spec.pytorchReplicaSpecs, specs.map(name,
      {"name": name.lowerAscii(), "template": specs[name].template,
       "size": specs[name].?replicas.orValue(1), "head": name.lowerAscii() == "master",
       "labels": {"training.kubeflow.org/replica-type": name.lowerAscii()}}))
  minimum: |
    owner.spec.?elasticPolicy.?minReplicas.orValue(
      owner.spec.?runPolicy.?schedulingPolicy.?minAvailable.orValue(0))
  suspended: owner.spec.?runPolicy.?suspend.orValue(false)

# Under WaitForWorkersReady, the launcher is created only once every worker is ready.
- apiVersion: kubeflow.org/v2beta1
  kind: MPIJob
  resource: mpijobs
  automatic: true
  through: [Job]
  indexLabel: training.kubeflow.org/replica-index
  roles: |
    cel.bind(specs, owner.spec.mpiReplicaSpecs, specs.map(name,
      {"name": name.lowerAscii(), "template": specs[name].template,
       "size": name == "Launcher" ? 1 : specs[name].?replicas.orValue(0), "head": name == "Launcher",
       "labels": {"training.kubeflow.org/job-role": name.lowerAscii()},
       "startsFirst": name == "Worker" &&
         owner.spec.?launcherCreationPolicy.orValue("") == "WaitForWorkersReady"}))
  minimum: owner.spec.?runPolicy.?schedulingPolicy.?minAvailable.orValue(0)
  suspended: owner.spec.?runPolicy.?suspend.orValue(false)

- apiVersion: scheduling.x-k8s.io/v1alpha1
  kind: PodGroup
  resource: podgroups
  namedBy: [metadata, labels, scheduling.x-k8s.io/pod-group]
  roles: '[{}]'
  minimum: owner.?spec.?minMember.orValue(1)
  minResources: owner.?spec.?minResources.orValue({})
