"""Installing Malleo's Helm chart."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from malleo.sandbox import bundle
from malleo.sandbox.process import SandboxError, run

_NAMESPACE = "--namespace=malleo-system"


def install(image: str, values: Sequence[str], environment: Mapping[str, str]) -> None:
    """Returns when the operator is ready, in the image that has this ID."""
    # Helm creates CRDs, but never upgrades them.
    apply = ("kubectl", "apply", "--server-side", "--force-conflicts", "--field-manager=helm")
    run(*apply, "--filename", bundle.CRDS, env=environment)
    try:
        run(
            *("helm", "upgrade", "--install", "malleo", bundle.CHART, "--skip-crds"),
            *(_NAMESPACE, "--create-namespace", "--wait", "--timeout=2m"),
            # A rebuilt image keeps its name, which alone would not restart the operator.
            rf"--set-string=podAnnotations.sandbox\.malleo\.dev/image={image}",
            *(f"--set={value}" for value in ("replicas=1", *values)),
            env=environment,
        )
    except SandboxError as error:
        log = ""
        with suppress(SandboxError):  # it may never have started
            logs = ("kubectl", "logs", _NAMESPACE, "deployment/malleo", "--tail=20")
            log = f"\nThe operator's log ends:\n{run(*logs, env=environment)}"
        raise SandboxError(f"{error}{log}") from None
