import os

import pytest_asyncio

from dev.pods.cluster import NODE_VARIABLE, real_cluster
from tests.cluster.site import Site

# They need the namespaces that `make cluster-test` makes.
collect_ignore_glob = [] if NODE_VARIABLE in os.environ else ["test_*.py"]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def cluster(tmp_path_factory):
    async with real_cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started


@pytest_asyncio.fixture(loop_scope="module")
async def site(cluster, tmp_path):
    """With nothing installed, and a namespace for it that enforces the `restricted` level."""
    made = Site(cluster, tmp_path)
    await made.prepare()
    yield made
    await made.clear()
