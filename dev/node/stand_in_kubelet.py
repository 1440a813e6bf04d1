"""The stand-in kubelet as one node's process, with the real one's delays and faults."""

import asyncio

from dev import records
from dev.api import Api
from dev.kubelet import Kubelet, admitted
from dev.node.parts import CARD_MEMORY, CARD_SLOTS, CARDS, Launch
from dev.node.stand_in_plugin import StandInPlugin
from dev.objects import GPU, Json, card, node

STATUS_SECONDS = 10
BOOT_SECONDS = 2
CONTAINER_START_SECONDS = 1


class StandInKubelet(Kubelet):
    """Its `grants` outlast a restart, as a checkpoint does. An unanswered Allocate is repeated."""

    def __init__(self, api: Api, plugin: StandInPlugin) -> None:
        super().__init__(api)
        self.plugin = self._plugin = plugin
        self.launches: list[Launch] = []

    async def start(self) -> None:
        if self._seen:
            await asyncio.sleep(BOOT_SECONDS)
            self._seen.clear()
        described = node(self._plugin.node_name, *[card(CARD_MEMORY, slots=CARD_SLOTS)] * CARDS)
        described["metadata"]["annotations"] = {}
        await self._api.ensure(described)
        await self.__aenter__()
        self._tasks.spawn(self._keep_reporting())

    async def kill(self) -> None:
        await self.__aexit__()
        for memory in (self._allocating, self._ending):
            memory.clear()

    async def until_ready(self) -> None:
        """It is, from the start."""

    def _needs_cards(self, pod: Json) -> bool:
        return bool(records.gpu_containers(pod))

    def _still_allocates(self, uid: str) -> bool:
        """The real one hears of a deletion only after it has worked through the pods that it had queued."""
        return True

    async def _start_containers(self, pod: Json) -> None:
        await self._set_status(pod, admitted(pod))
        uid = records.uid_of(pod)
        self.launches += [Launch(uid, name, grant.env) for name, grant in self.grants.get(uid, {}).items()]
        await asyncio.sleep(CONTAINER_START_SECONDS)
        await super()._start_containers(pod)

    async def _keep_reporting(self) -> None:
        while True:
            await asyncio.sleep(STATUS_SECONDS)
            slots = sum(self._plugin.healthy) * CARD_SLOTS if self._plugin.running else 0
            status = {"status": {"allocatable": {GPU: str(slots)}}}
            await self._api.patch("Node", self._plugin.node_name, status, status=True)
