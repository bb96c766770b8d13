apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: ring
  annotations: # Dask's operator copies these to the scheduler's pod and to the workers' pods.
    malleo.dev/min-members: "2" # the scheduler and one worker
    malleo.dev/shrinkable: "true"
spec:
  scheduler:
    spec:
      schedulerName: malleo
      containers:
        - name: main
          image: dask
          imagePullPolicy: IfNotPresent
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          command: [dask, scheduler, --host=$(POD_IP), --no-dashboard]
          ports: [{name: http, containerPort: 8787}]
          readinessProbe: {httpGet: {port: http, path: /health}, periodSeconds: 2}
          resources:
            requests: {cpu: "1"}
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: ring, dask.org/component: scheduler}
      ports:
        - {name: tcp-comm, port: 8786}
        - {name: http-dashboard, port: 8787}
  worker:
    replicas: 4
    spec:
      schedulerName: malleo
      terminationGracePeriodSeconds: 120 # for the longest task, and the handover after it
      containers:
        - name: main
          image: dask
          imagePullPolicy: IfNotPresent
          command: [dask, worker, --name=$(DASK_WORKER_NAME), --nthreads=1, --no-dashboard]
          lifecycle:
            preStop: {exec: {command: [python3, /app/retire.py]}}
          resources:
            requests: {cpu: "1"}
