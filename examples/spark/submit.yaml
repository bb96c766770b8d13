# The Job runs spark-submit from inside the cluster.
apiVersion: v1
kind: ServiceAccount
metadata: {name: spark}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: spark}
rules:
  - apiGroups: [""]
    resources: [pods, services, configmaps, persistentvolumeclaims]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: spark}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: spark}
subjects: [{kind: ServiceAccount, name: spark}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: submit-ring}
spec:
  backoffLimit: 0
  template:
    spec:
      serviceAccountName: spark
      restartPolicy: Never
      containers:
        - name: main
          image: spark
          imagePullPolicy: IfNotPresent
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          command:
            - spark-submit
            - --master=k8s://https://kubernetes.default.svc
            - --deploy-mode=cluster
            - --name=ring
            - --conf=spark.kubernetes.namespace=$(NAMESPACE)
            - --conf=spark.kubernetes.authenticate.driver.serviceAccountName=spark
            - --conf=spark.kubernetes.container.image=spark
            - --conf=spark.kubernetes.driver.pod.name=ring-driver
            - --conf=spark.kubernetes.submission.waitAppCompletion=false
            - --conf=spark.executor.instances=4
            - --conf=spark.log.level=WARN
            # Malleo never takes the driver or the last executor.
            - --conf=spark.kubernetes.scheduler.name=malleo
            - --conf=spark.kubernetes.driver.annotation.malleo.dev/min-members=2
            - --conf=spark.kubernetes.driver.annotation.malleo.dev/min-resources=cpu=2
            - --conf=spark.kubernetes.driver.annotation.malleo.dev/shrinkable=true
            - --conf=spark.kubernetes.executor.annotation.malleo.dev/min-members=2
            - --conf=spark.kubernetes.executor.annotation.malleo.dev/min-resources=cpu=2
            - --conf=spark.kubernetes.executor.annotation.malleo.dev/shrinkable=true
            # An evicted executor finishes its tasks and hands over its blocks.
            - --conf=spark.decommission.enabled=true
            - --conf=spark.storage.decommission.enabled=true
            - --conf=spark.storage.decommission.shuffleBlocks.enabled=true
            - --conf=spark.storage.decommission.rddBlocks.enabled=true
            - --conf=spark.storage.decommission.replicationReattemptInterval=1s
            - --conf=spark.kubernetes.decommission.script=/app/decommission.sh
            - --conf=spark.kubernetes.executor.terminationGracePeriodSeconds=120s
            # A new executor holds no data, and would otherwise get few of these short tasks.
            - --conf=spark.locality.wait=0
            - local:///app/ring.py
