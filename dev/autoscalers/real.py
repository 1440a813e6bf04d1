"""The real Cluster Autoscaler and Karpenter, whose `kwok` providers create `Node` objects and no machines.

Both listen on every address, so they run isolated like the kubelet, with caps on memory and time.
"""

import json
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import yaml

from dev.api import Api
from dev.autoscalers import cluster_autoscaler as ca_stand_in
from dev.autoscalers import karpenter as karpenter_stand_in
from dev.autoscalers.interface import GPU_TAINT, INSTANCE_TYPE, NOT_READY, Pace, Pool
from dev.control_plane import ControlPlane
from dev.node.machine import KUBECONFIG, Machine
from dev.objects import HOSTNAME, Json, manifest, name_of, with_metadata
from dev.polling import eventually
from dev.processes import Process
from dev.service import START_SECONDS
from dev.workloads.examples import install, remove
from dev.workloads.operators import Operator

CLUSTER_AUTOSCALER = Operator("cluster-autoscaler", crds="")
KARPENTER = Operator("karpenter", crds="kwok/charts/crds/*.yaml")
_CAPS = ("/usr/bin/prlimit", f"--data={2 * 2**30}", "/usr/bin/timeout", "--signal=KILL", "1800")
_KWOK_GROUP = "karpenter.kwok.sh"


@asynccontextmanager
async def cluster_autoscaler(plane: ControlPlane, api: Api, pools: Sequence[Pool]) -> AsyncIterator[Pace]:
    config = {
        "readNodesFrom": "configmap",
        "configmap": {"name": "kwok-provider-templates"},
        "nodegroups": {"fromNodeLabelKey": INSTANCE_TYPE},
        # As a cloud's own label does, this one says that a node is not ready until it offers GPUs.
        "nodes": {"skipTaint": True, "gpuConfig": {"gpuLabelKey": INSTANCE_TYPE, "availableGPUTypes": {}}},
    }
    templates = {"apiVersion": "v1", "kind": "List", "items": list(map(_node_group, pools))}
    flags = [f"--{name}={seconds}s" for name, seconds in ca_stand_in.FLAGS.items()]
    flags += ["--cloud-provider=kwok", f"--kubeconfig={KUBECONFIG}", "--leader-elect=false", "--v=4"]
    async with AsyncExitStack() as stack:
        for name, content in (("config", config), ("templates", templates)):
            data = {name: yaml.safe_dump(json.loads(json.dumps(content)))}
            await _create(api, stack, manifest("v1", "ConfigMap", f"kwok-provider-{name}", data=data))
        await _run_out_of_stock(api, stack, pools)
        machine = stack.enter_context(Machine(plane, "cloud"))
        variables = {"KWOK_PROVIDER_MODE": "local", "POD_NAMESPACE": "default"}
        await _start(machine, CLUSTER_AUTOSCALER, flags, variables, until="Starting main loop")
        yield ca_stand_in.ClusterAutoscaler.pace


@asynccontextmanager
async def karpenter(plane: ControlPlane, api: Api, pools: Sequence[Pool]) -> AsyncIterator[Pace]:
    flags = [f"--{name}={seconds}s" for name, seconds in karpenter_stand_in.FLAGS.items()]
    flags += ["--instance-types-file-path=/config/types.json", "--disable-leader-election"]
    async with AsyncExitStack() as stack:
        for crd in KARPENTER.read(KARPENTER.crds):
            await install(api, crd)
            stack.push_async_callback(remove, api, crd)
        stack.push_async_callback(_release_node_claims, api)
        delay = {"nodeRegistrationDelay": "3s"}
        await api.create(manifest(f"{_KWOK_GROUP}/v1alpha1", "KWOKNodeClass", "default", spec=delay))
        await api.create_all(map(_node_pool, pools))
        await _run_out_of_stock(api, stack, pools)
        machine = stack.enter_context(Machine(plane, "cloud"))
        machine.write("/config/types.json", json.dumps(list(map(_instance_type, pools))))
        await _start(machine, KARPENTER, [*flags, "--log-level=debug"], {}, until="Starting workers")
        yield karpenter_stand_in.Karpenter.pace


async def _start(
    machine: Machine, program: Operator, flags: Sequence[str], variables: Mapping[str, str], *, until: str
) -> None:
    path = Path(os.environ[f"{program.variable}_BINARY"])
    variables = {"KUBECONFIG": KUBECONFIG, **variables}
    process: Process = machine.install(program.name, path, flags, variables, under=_CAPS)
    # Each scene has the log to itself.
    process.log.unlink(missing_ok=True)
    process.start()

    def has_started() -> bool:
        process.require_running()
        return until in process.log.read_text()

    await eventually(has_started, f"{program.name} to start", timeout=START_SECONDS)


async def _create(api: Api, stack: AsyncExitStack, obj: Json) -> None:
    await api.create(obj)
    stack.push_async_callback(remove, api, obj)


async def _run_out_of_stock(api: Api, stack: AsyncExitStack, pools: Sequence[Pool]) -> None:
    """A `kwok` provider never runs out, so the API server refuses such a pool's nodes."""
    empty = json.dumps([each.name for each in pools if not each.in_stock])
    new_nodes = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["nodes"]}
    policy = {
        "matchConstraints": {"resourceRules": [new_nodes]},
        "validations": [{"expression": f"!(object.metadata.labels['{INSTANCE_TYPE}'] in {empty})"}],
    }
    binding = {"policyName": "stock", "validationActions": ["Deny"]}
    for kind, spec in (("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)):
        await _create(api, stack, manifest("admissionregistration.k8s.io/v1", kind, "stock", spec=spec))


def _node_group(pool: Pool) -> Json:
    """The provider creates each node as a copy of this one."""
    template = pool.template(pool.name)
    del template["metadata"]["labels"][HOSTNAME]
    template["spec"]["taints"].append(NOT_READY)
    template["status"] |= {
        "capacity": template["status"]["allocatable"],
        "conditions": [{"type": "Ready", "status": "False"}],
    }
    group = "cluster-autoscaler.kwok.nodegroup"
    return with_metadata(
        template, annotations={f"{group}/name": pool.name, f"{group}/max-count": str(pool.limit)}
    )


def _one_of(key: str, value: str) -> Json:
    return {"key": key, "operator": "In", "values": [value]}


def _instance_type(pool: Pool) -> Json:
    where = [_one_of("karpenter.sh/capacity-type", "on-demand"), _one_of("topology.kubernetes.io/zone", "a")]
    return {
        "name": pool.name,
        "offerings": [{"Price": 1, "Requirements": where}],
        "architecture": "amd64",
        "operatingSystems": ["linux"],
        "resources": pool.template(pool.name)["status"]["allocatable"],
    }


def _node_pool(pool: Pool) -> Json:
    node = {
        "nodeClassRef": {"group": _KWOK_GROUP, "kind": "KWOKNodeClass", "name": "default"},
        "requirements": [_one_of(INSTANCE_TYPE, pool.name)],
        "taints": [GPU_TAINT],
    }
    disruption = {
        "consolidationPolicy": "WhenEmptyOrUnderutilized",
        "consolidateAfter": f"{karpenter_stand_in.CONSOLIDATE_AFTER}s",
        "budgets": [{"nodes": "100%"}],
    }
    # Until a node has come, the provider reports next to no CPUs for it, so those alone would be no limit.
    limits = {"cpu": pool.cpu * pool.limit, "nodes": pool.limit}
    spec = {"template": {"spec": node}, "disruption": disruption, "limits": limits}
    return manifest("karpenter.sh/v1", "NodePool", pool.name, spec=spec)


async def _release_node_claims(api: Api) -> None:
    """Only Karpenter, which has ended, would remove their finalizers."""
    for claim in await api.items("NodeClaim"):
        await api.patch("NodeClaim", name_of(claim), {"metadata": {"finalizers": None}})
