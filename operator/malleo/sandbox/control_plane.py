"""The control plane's command lines. Their paths are relative to the sandbox's directory."""

from malleo.sandbox import addresses

# Sockets keep etcd from the machine's other users. etcd insists on a port, and takes the whole
# for a file name; a relative one cannot outgrow the 108 bytes of a socket's address.
_ETCD = "unix://etcd-client:0"
_ETCD_PEER = "unix://etcd-peer:0"

_CONTROLLER = (
    "--kubeconfig=kubeconfig",
    "--leader-elect=false",
    "--secure-port=0",
    "--kube-api-qps=1000",
    "--kube-api-burst=2000",
)


def etcd() -> list[str]:
    return [
        "etcd",
        "--data-dir=etcd",
        "--logger=zap",
        "--unsafe-no-fsync",  # no sandbox outlives a reboot
        f"--listen-client-urls={_ETCD}",
        f"--advertise-client-urls={_ETCD}",
        f"--listen-peer-urls={_ETCD_PEER}",
        f"--initial-advertise-peer-urls={_ETCD_PEER}",
        f"--initial-cluster=default={_ETCD_PEER}",
    ]


def api_server(port: int, simulated: bool) -> list[str]:
    command = [
        "kube-apiserver",
        f"--etcd-servers={_ETCD}",
        f"--secure-port={port}",
        f"--advertise-address={addresses.ROUTER}",
        f"--service-cluster-ip-range={addresses.SERVICES}",
        "--authorization-mode=Node,RBAC",
        # With Debian's etcd, this feature fails every watch that names no resourceVersion.
        "--feature-gates=WatchList=false",
        "--client-ca-file=pki/ca.crt",
        "--tls-cert-file=pki/apiserver.crt",
        "--tls-private-key-file=pki/apiserver.key",
        "--kubelet-client-certificate=pki/kubelet-client.crt",
        "--kubelet-client-key=pki/kubelet-client.key",
        "--kubelet-preferred-address-types=InternalIP",
        "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
        "--service-account-key-file=pki/service-accounts.key",
        "--service-account-signing-key-file=pki/service-accounts.key",
    ]
    if simulated:
        command += [
            f"--bind-address={addresses.LOOPBACK}",
            "--endpoint-reconciler-type=none",
            "--disable-admission-plugins=TaintNodesByCondition",
        ]
    return command


def controller_manager(simulated: bool) -> list[str]:
    command = [
        "kube-controller-manager",
        *_CONTROLLER,
        "--root-ca-file=pki/ca.crt",
        "--service-account-private-key-file=pki/service-accounts.key",
        "--flex-volume-plugin-dir=flex-volumes",  # else it makes a directory in the host's /usr
    ]
    if simulated:  # simulated nodes send no heartbeats
        command.append("--controllers=*,-node-lifecycle-controller")
    return command


def scheduler() -> list[str]:
    return ["kube-scheduler", *_CONTROLLER]
