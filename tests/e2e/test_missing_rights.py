"""`serve` with too few rights names the one that it lacks, and ends."""

import asyncio
import subprocess

import pytest

from dev.objects import manifest
from dev.processes import LOOPBACK
from dev.service import CARDLEDGER, START_SECONDS

RBAC = "rbac.authorization.k8s.io"
FOLLOWED = ["nodes", "pods", "resourcequotas", "poddisruptionbudgets", "jobs"]
OWN_CERTIFICATE = [f"--webhook-listen={LOOPBACK}:0", "--webhook-secret=a/b", "--webhook-configuration=c"]


async def reader_of(api, name, resources):
    """The token of an account that may read these resources, and do nothing else."""
    rule = {"apiGroups": ["*"], "resources": resources, "verbs": ["get", "list", "watch"]}
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
    }
    await api.create(manifest(f"{RBAC}/v1", "ClusterRole", name, rules=[rule]))
    await api.create(manifest(f"{RBAC}/v1", "ClusterRoleBinding", name, **binding))
    await api.create(manifest("v1", "ServiceAccount", name, "default"))
    return await api.service_account_token(name, "default")


async def failure(kubeconfig, *flags):
    command = [*CARDLEDGER, "serve", f"--kubeconfig={kubeconfig}", f"--listen={LOOPBACK}:0", *flags]
    done = await asyncio.to_thread(
        subprocess.run, command, capture_output=True, text=True, timeout=START_SECONDS
    )
    assert done.returncode == 1
    *logged, last = done.stderr.splitlines()
    # Kinds that it can do without are listed meanwhile.
    assert all("a kind of object" in line for line in logged), done.stderr
    return last


@pytest.mark.parametrize(
    ("lacking", "flags"),
    [
        ("nodes", []),
        ("jobs", []),
        ("leases", ["--leader-lease=a/b"]),
        ("mutatingwebhookconfigurations", OWN_CERTIFICATE),
    ],
)
async def test_a_missing_right_is_named(api, control_plane, lacking, flags):
    name = f"without-{lacking}"
    token = await reader_of(api, name, [each for each in FOLLOWED if each != lacking])
    line = await failure(control_plane.write_kubeconfig(name, token=token), *flags)
    assert f'"system:serviceaccount:default:{name}" cannot' in line
    assert f'resource "{lacking}"' in line


async def test_a_token_that_is_not_accepted(control_plane):
    line = await failure(control_plane.write_kubeconfig("stranger", token="expired"))
    assert line == "cardledger: cannot list nodes: Unauthorized"
