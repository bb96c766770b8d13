#!/usr/bin/env bash
# Gives two nodes of a sandbox two stand-in GPUs each. Only the second has a device plugin.
set -euo pipefail

kubectl apply --filename="$(dirname "$0")/nodes.yaml"
for daemon in driver device-plugin; do
    kubectl --namespace=kube-system rollout status "daemonset/stand-in-$daemon" --timeout=2m
done
kubectl label node node-1 node-2 nvidia.com/gpu.present=true --overwrite
for node in node-1 node-2; do
    # Before 1.31, kubectl cannot wait for an object's creation.
    timeout 2m sh -c "until kubectl get gpunode/$node 2>/dev/null; do sleep 0.5; done"
done
kubectl wait --for=condition=Ready gpunode/node-1 gpunode/node-2 --timeout=2m
kubectl wait --for='jsonpath={.status.allocatable.nvidia\.com/gpu}=2' node/node-2 --timeout=2m
