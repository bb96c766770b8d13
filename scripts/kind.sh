#!/usr/bin/env bash
# The commands of `malleo sandbox`, on kind. Needs docker, kind, kubectl and helm.
#
#   scripts/kind.sh up | build CONTEXT --tag NAME | load IMAGE | install [--set K=V]...
#                 | env | exec -- CMD | down
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
name=malleo
state=$root/build/kind
export KUBECONFIG=$state/kubeconfig

up() {
    if kind get clusters | grep -qx $name; then
        kind export kubeconfig --name $name
        return
    fi
    mkdir -p "$state/scratch"
    chmod 777 "$state/scratch"
    local worker="{role: worker, extraMounts: [{hostPath: '$state/scratch', containerPath: /scratch}]}"
    kind create cluster --name $name --wait 3m --config - <<END
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
nodes: [{role: control-plane}, $worker, $worker, $worker]
END
    kubectl apply -f - <<END
apiVersion: v1
kind: PersistentVolume
metadata: {name: scratch}
spec: {accessModes: [ReadWriteMany], capacity: {storage: 1Gi}, hostPath: {path: /scratch}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: scratch, namespace: default}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 1Gi}}
  storageClassName: ""
  volumeName: scratch
END
}

install() {
    local image id
    image=malleo:$(sed -n 's/^version = "\(.*\)"/\1/p' "$root/pyproject.toml")
    id=$(docker build --quiet --tag "$image" "$root")
    kind load docker-image --name $name "$image"
    kubectl apply --server-side --force-conflicts --field-manager=helm -f "$root/crds"
    helm upgrade --install malleo "$root/helm/malleo" --skip-crds \
        --namespace malleo-system --create-namespace --wait --set replicas=1 \
        --set-string "podAnnotations.sandbox\.malleo\.dev/image=$id" "$@"
}

command=${1:-}
shift || true
case $command in
up) up ;;
build) docker build "$@" ;;
load) kind load docker-image --name $name "$@" ;;
install) install "$@" ;;
env) printf 'export KUBECONFIG=%q\n' "$KUBECONFIG" ;;
exec)
    [ "${1:-}" != -- ] || shift
    exec "$@"
    ;;
down)
    kind delete cluster --name $name
    rm -rf "$state"
    ;;
*)
    sed -n '2,5s/^# \{0,1\}//p' "$0" >&2
    exit 2
    ;;
esac
