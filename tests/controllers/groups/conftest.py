import pytest

from tests.controllers.groups import others
from tests.controllers.groups.workloads import CRON_JOBS, Tenant


@pytest.fixture
async def tenant(stage):
    tenant = Tenant(stage.kube, stage.name)
    yield tenant
    await tenant.delete(CRON_JOBS, "", propagationPolicy="Background")
    await others.remove_all(tenant)
