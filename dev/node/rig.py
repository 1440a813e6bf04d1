"""Puts a node together from a kubelet and a device plugin."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from dev import records
from dev.api import Api
from dev.control_plane import ControlPlane
from dev.node.grpc_plugin import GrpcPlugin
from dev.node.hami_plugin import HamiPlugin
from dev.node.machine import Machine
from dev.node.parts import NodeKubelet, NodePlugin
from dev.node.real_kubelet import RealKubelet
from dev.node.stand_in_kubelet import StandInKubelet
from dev.node.stand_in_plugin import StandInPlugin
from dev.polling import eventually


@dataclass(frozen=True)
class Rig:
    real_kubelet: bool
    # The version that the stand-in plays, or the real plugin's binary.
    plugin: tuple[int, int] | Path

    def __str__(self) -> str:
        plugin = self.plugin.name if isinstance(self.plugin, Path) else "stand-in-{}.{}".format(*self.plugin)
        return f"{'kubelet' if self.real_kubelet else 'stand-in'}+{plugin}"


@dataclass(frozen=True)
class GpuNode:
    name: str
    kubelet: NodeKubelet
    plugin: NodePlugin


def hami_rigs() -> list[Rig]:
    """One for each binary in HAMI_PLUGINS, which is a list like PATH."""
    programs = [Path(each).resolve() for each in os.environ.get("HAMI_PLUGINS", "").split(os.pathsep) if each]
    for program in programs:
        if not program.is_file():
            raise FileNotFoundError(f"HAMI_PLUGINS names {program}, which is not a file")
    return [Rig(real_kubelet=True, plugin=program) for program in programs]


@asynccontextmanager
async def running_node(plane: ControlPlane, api: Api, rig: Rig, name: str) -> AsyncIterator[GpuNode]:
    """A node that is Ready and has registered its cards."""
    async with AsyncExitStack() as stack:
        kubelet: NodeKubelet
        plugin: NodePlugin
        if rig.real_kubelet:
            machine = stack.enter_context(Machine(plane, name))
            kubelet = await stack.enter_async_context(RealKubelet(api, machine))
            if isinstance(rig.plugin, Path):
                plugin = HamiPlugin(api, machine, rig.plugin)
            else:
                plugin = GrpcPlugin(api, machine, rig.plugin)
        else:
            assert not isinstance(rig.plugin, Path), "the real plugin needs the real kubelet"
            plugin = StandInPlugin(api, name, rig.plugin)
            kubelet = StandInKubelet(api, plugin)
        await kubelet.start()
        stack.push_async_callback(kubelet.kill)
        await eventually(lambda: api.find("Node", name), "the kubelet to register its node")
        await plugin.start()
        stack.push_async_callback(plugin.kill)
        await kubelet.until_ready()

        async def registered() -> bool:
            return bool(records.cards_of(await api.get("Node", name)))

        await eventually(registered, "the plugin to register its cards")
        yield GpuNode(name, kubelet, plugin)
