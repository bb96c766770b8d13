"""What MPI and Charm++ jobs share: a launcher with Malleo's sidecar, and workers behind SSH."""

import hmac
from functools import partial
from pathlib import PurePosixPath

from aiohttp import ClientSession

from malleo.api.objects import Json
from malleo.runtimes import account, gpu, network, protocol, ssh
from malleo.runtimes.job import LAUNCHER, Job, Pod, append, set_variables
from malleo.runtimes.protocol import CharmSettings, MpiSettings, Settings
from malleo.runtimes.rescaler import ConfirmedBySidecar, Rescaler
from malleo.runtimes.runtime import Installation, InvalidTemplate
from malleo.scheduling.model.podsets import PodId

SIDECAR = "malleo"


def token(job: Job, installation: Installation) -> str:
    """Derived, so that any operator with the key has it without reading a Secret."""
    assert installation.key is not None
    return hmac.new(installation.key, job.uid.encode(), "sha256").hexdigest()


def rescaler(job: Job, installation: Installation, http: ClientSession) -> Rescaler:
    return ConfirmedBySidecar(http, partial(token, job, installation))


def secret(job: Job, installation: Installation) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": job.metadata(job.private_name),
        "immutable": True,
        "stringData": {**ssh.new_files(job), "token": token(job, installation)},
    }


def pod(
    job: Job, installation: Installation, member: PodId, program: MpiSettings | CharmSettings
) -> Pod:
    if installation.image is None or installation.key is None:
        raise InvalidTemplate(
            f"the {job.spec.runtime} runtime needs an operator with --image and --key-file, "
            "which the Helm chart sets"
        )
    pod = job.pod(member)
    ssh.mount_keys(job, pod)
    account.provide(pod)
    network.avoid_meshes(job, pod)
    if member == LAUNCHER:
        network.leave_host_network(pod)
        _add_sidecar(job, installation, pod, program)
        # It computes nothing, and a GPU image would otherwise see every device of its node.
        if "nvidia.com/gpu" not in ((pod.main.get("resources") or {}).get("limits") or ()):
            set_variables(pod.main, {"NVIDIA_VISIBLE_DEVICES": ""})
    else:
        ssh.serve(job, pod)
        network.claim_ssh_port(job, pod)
        gpu.equip(pod, job.spec.worker.gpu, installation)
    return pod


def supervise(launcher: Pod) -> None:
    """With no `command`, the image's entrypoint runs first and is handed the supervisor."""
    field = "command" if launcher.main.get("command") else "args"
    if not launcher.main.get(field):
        raise InvalidTemplate("launcher.template: the main container needs a command or args")
    launcher.main[field] = [protocol.SUPERVISOR, *launcher.main[field]]


def _add_sidecar(
    job: Job, installation: Installation, pod: Pod, program: MpiSettings | CharmSettings
) -> None:
    sidecar: Json = {
        "name": SIDECAR,
        "image": installation.image,
        "imagePullPolicy": installation.image_pull_policy,
        "command": ["python3", "-m", "malleo.launcher"],
        "restartPolicy": "Always",
        "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
        "ports": [{"name": "malleo", "containerPort": protocol.PORT}],
        # It holds the main container back. A mesh would send an HTTP probe through its proxy, which
        # is held back too. The job's start time-out is the limit here, not the kubelet's count.
        "startupProbe": {
            "exec": {"command": ["test", "-e", protocol.STARTED_FILE]},
            "periodSeconds": 1,
            "failureThreshold": 2**30,
        },
        "resources": {
            "requests": {"cpu": "10m", "memory": "64Mi"},
            "limits": {"cpu": "500m", "memory": "256Mi"},
        },
        "securityContext": pod.restricted(),
    }
    settings = Settings(
        slots_per_worker=job.spec.slots_per_worker,
        ssh_port=job.spec.ssh_port,
        silence_seconds=job.spec.silence_timeout_seconds,
        program=program,
    )
    set_variables(sidecar, {protocol.SETTINGS_VARIABLE: settings.model_dump_json()})
    append(pod.spec, "initContainers", sidecar)

    pod.mount({"name": "malleo-shared", "emptyDir": {}}, protocol.SHARED_DIR, sidecar, pod.main)
    pod.mount({"name": "malleo-hosts", "emptyDir": {}}, protocol.HOSTS_DIR, sidecar, pod.main)
    token_file = PurePosixPath(protocol.TOKEN_FILE)
    source = {"secretName": job.private_name, "items": [{"key": "token", "path": token_file.name}]}
    pod.mount({"name": "malleo-token", "secret": source}, str(token_file.parent), sidecar)
