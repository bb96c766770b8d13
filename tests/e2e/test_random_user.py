"""OpenShift runs a pod as a user that its image does not know, in the group 0."""

import json

import pytest

OPERATOR = "--namespace=malleo-system", "deployment/malleo"


async def run_operator_as(site, user, group):
    context = {"securityContext": {"runAsUser": user, "runAsGroup": group, "fsGroup": user}}
    patch = json.dumps({"spec": {"template": {"spec": context}}})
    await site.kubectl("patch", *OPERATOR, "--type=merge", f"--patch={patch}")
    await site.kubectl("rollout", "status", *OPERATOR, "--timeout=120s")


@pytest.mark.slow
async def test_the_operator_works_as_a_user_without_a_name(site):
    try:
        await run_operator_as(site, 54321, 0)
        await site.create(site.urgent("job", 1, "heat"))
        await site.until_running("job", 1)
        assert (await site.kubectl("exec", *OPERATOR, "--", "id", "-u")).strip() == "54321"
    finally:
        await run_operator_as(site, None, None)
