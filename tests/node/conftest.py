"""Fixtures for one GPU node behind the real kube-scheduler."""

import itertools
import os

import pytest

from dev.node.machine import why_no_isolation
from dev.node.rig import Rig, running_node
from dev.service import logged_errors
from tests.e2e.installation import Installation
from tests.node.stage import SCHEDULER_FLAGS, staged

# The service remembers a node's pauses by its name.
node_numbers = itertools.count(1)


@pytest.fixture(scope="package")
def installation(control_plane):
    shared = Installation(control_plane, SCHEDULER_FLAGS)
    yield shared
    shared.close()


@pytest.fixture
def isolation():
    if reason := why_no_isolation():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture
async def stage(rig: Rig, api, control_plane, installation, request):
    """A wrong card, two pods awaiting admission together, a lock left or a logged error fails the test."""
    if rig.real_kubelet:
        request.getfixturevalue("isolation")
    logged_before = logged_errors(control_plane.folder)
    service = await installation.provide({}, control_plane.kubeconfig)
    async with (
        running_node(control_plane, api, rig, f"node-{next(node_numbers)}") as node,
        staged(api, node, service) as running,
    ):
        yield running
        assert not running.auditor.complaints
        await running.until_at_rest()
    assert not logged_errors(control_plane.folder) - logged_before
