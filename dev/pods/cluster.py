"""The control plane, and the node's containerd, kubelet, kube-proxy and device plugin."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from dev import records
from dev.api import Api
from dev.binaries import binary
from dev.control_plane import ControlPlane
from dev.node import real_kubelet
from dev.node.grpc_plugin import GrpcPlugin
from dev.node.hami_plugin import HamiPlugin
from dev.node.machine import KUBECONFIG, Machine
from dev.node.parts import NodePlugin
from dev.node.rig import hami_rigs
from dev.objects import GPU
from dev.pods.images import BASE, all_images
from dev.pods.namespaces import Namespaces
from dev.polling import eventually
from dev.sandbox import default_scheduler
from dev.service import START_SECONDS

NODE_VARIABLE = "CARDLEDGER_NODE"
NODE = "gpu-1"
BRIDGE, ADDRESS = "cni0", "10.88.0.1"
_RUNTIME_SOCKET = "/run/containerd/containerd.sock"
# An unprivileged user gets no cgroups, and can load no AppArmor profile. Seccomp applies.
_CONTAINERD = f"""
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{BASE}"
  disable_cgroup = true
  disable_apparmor = true
  disable_hugetlb_controller = true
  restrict_oom_score_adj = true
  cni.bin_dir = "/usr/lib/cni"
"""
_POD_NETWORK = {
    "type": "bridge",
    "bridge": BRIDGE,
    "isGateway": True,
    "hairpinMode": True,
    "ipam": {"type": "host-local", "subnet": "10.88.0.0/16", "routes": [{"dst": "0.0.0.0/0"}]},
}
_KUBELET = real_kubelet.CONFIG | {
    "containerRuntimeEndpoint": f"unix://{_RUNTIME_SOCKET}",
    # For `kubectl logs`. Only this private network reaches it.
    "enableServer": True,
    "authentication": {"webhook": {"enabled": False}, "anonymous": {"enabled": True}},
}
# The conntrack settings are the machine's, which an unprivileged user may not change.
_PROXY_FLAGS = (
    "--conntrack-max-per-core=0",
    "--conntrack-tcp-timeout-established=0",
    "--conntrack-tcp-timeout-close-wait=0",
    "--feature-gates=KubeletInUserNamespace=true",
)


class _Node(Machine):
    """All of its programs share one set of namespaces."""

    def __init__(self, plane: ControlPlane, inside: Namespaces) -> None:
        super().__init__(plane, NODE, inside.root)
        self._inside = inside

    def _isolation(self) -> Sequence[str]:
        return self._inside.enter()


@dataclass(frozen=True)
class RealCluster:
    plane: ControlPlane
    api: Api


@asynccontextmanager
async def real_cluster(folder: Path) -> AsyncIterator[RealCluster]:
    """Only under `python -m dev.pods`. The plugin is the first of HAMI_PLUGINS, else the stand-in."""
    pid, _, root = os.environ[NODE_VARIABLE].partition(":")
    inside = Namespaces(int(pid), Path(root))
    flags = ["--allow-privileged=true", "--kubelet-preferred-address-types=InternalIP"]
    async with AsyncExitStack() as stack:
        plane = stack.enter_context(ControlPlane(folder, apiserver_flags=flags, address_for_pods=ADDRESS))
        api = await stack.enter_async_context(plane.api())
        plane.start_controllers(["*"])
        stack.callback(default_scheduler(plane).start().kill)
        node = _Node(plane, inside)
        await _start_runtime(node, inside)
        node.write("/config/kubelet.yaml", yaml.safe_dump(_KUBELET))
        identity = [f"--kubeconfig={KUBECONFIG}", f"--hostname-override={NODE}"]
        kubelet_flags = [*identity, "--config=/config/kubelet.yaml", f"--node-ip={ADDRESS}"]
        programs = [
            node.install("kubelet", binary("kubelet"), kubelet_flags).start(),
            node.install("kube-proxy", binary("kube-proxy"), [*identity, *_PROXY_FLAGS]).start(),
        ]
        await _plugin(api, node).start()

        async def has_cards() -> bool:
            for each in programs:
                each.require_running()
            found = await api.find("Node", NODE)
            return bool(found and records.cards_of(found) and int(found["status"]["allocatable"].get(GPU, 0)))

        await eventually(has_cards, "the node and its cards", timeout=START_SECONDS)
        yield RealCluster(plane, api)


async def _start_runtime(node: _Node, inside: Namespaces) -> None:
    node.write("/config/containerd.toml", _CONTAINERD)
    network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [_POD_NETWORK]}
    node.write("/etc/cni/net.d/pods.conflist", json.dumps(network))
    runtime = node.process("containerd", ["containerd", "--config=/config/containerd.toml"]).start()

    def listens() -> bool:
        runtime.require_running()
        return node.path(_RUNTIME_SOCKET).exists()

    await eventually(listens)
    for image in all_images():
        await asyncio.to_thread(
            inside.run, "ctr", "--namespace=k8s.io", "images", "import", "-", reading=image
        )


def _plugin(api: Api, node: _Node) -> NodePlugin:
    if not (rigs := hami_rigs()):
        return GrpcPlugin(api, node, (2, 10))
    # The plugin mounts the library that enforces the limits into each container. It needs a real driver.
    for name in ("libvgpu.so", "ld.so.preload"):
        node.write(f"/hook/vgpu/{name}", "")
    assert isinstance(rigs[0].plugin, Path)
    return HamiPlugin(api, node, rigs[0].plugin)
