# First: kubectl create secret generic ray --from-literal=token="$(openssl rand -hex 32)"
apiVersion: v1
kind: Service
metadata: {name: ray-head}
spec:
  selector: {app: ray-head}
  ports: [{port: 6379}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ray-head}
spec:
  selector:
    matchLabels: {app: ray-head}
  template:
    metadata:
      labels: {app: ray-head}
    spec:
      schedulerName: malleo
      containers:
        - name: main
          image: ray
          imagePullPolicy: IfNotPresent
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: RAY_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: ray, key: token}}}
          command:
            - ray
            - start
            - --block
            - --head
            - --include-dashboard=false
            - --node-ip-address=$(POD_IP)
            - --num-cpus=0 # Tasks run only on the workers.
            - '--resources={"TPU": 0}' # Ray then does not look for TPUs.
            - --object-store-memory=100000000
          readinessProbe: {tcpSocket: {port: 6379}, periodSeconds: 2}
          resources:
            requests: {cpu: 1}
          volumeMounts: [{name: objects, mountPath: /dev/shm}]
      volumes: [{name: objects, emptyDir: {medium: Memory}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ray-workers}
spec:
  replicas: 4
  selector:
    matchLabels: {app: ray-worker}
  template:
    metadata:
      labels: {app: ray-worker}
      annotations:
        malleo.dev/min-members: "1"
        malleo.dev/shrinkable: "true"
    spec:
      schedulerName: malleo
      terminationGracePeriodSeconds: 120 # longer than the drain
      containers:
        - name: main
          image: ray
          imagePullPolicy: IfNotPresent
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: RAY_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: ray, key: token}}}
            - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "100"}
          # SIGTERM starts the drain, so no shell may stand between the kubelet and this command.
          command:
            - ray
            - start
            - --block
            - --address=ray-head:6379
            - --node-ip-address=$(POD_IP)
            - --num-cpus=1
            - '--resources={"TPU": 0}'
            - --object-store-memory=100000000
          resources:
            requests: {cpu: 1}
          volumeMounts: [{name: objects, mountPath: /dev/shm}]
      volumes: [{name: objects, emptyDir: {medium: Memory}}]
