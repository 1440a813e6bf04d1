"""A device plugin that only counts, as NVIDIA's stock one does: it gives out what the kubelet picks."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from dev.api import Api
from dev.node.grpc_plugin import GrpcPlugin, wire
from dev.node.machine import Machine
from dev.objects import card_id


class CountingPlugin(GrpcPlugin):
    """It never calls the API server."""

    def __init__(self, api: Api, machine: Machine, cards: int) -> None:
        super().__init__(api, machine, (0, 0))
        self._ids = [card_id(self.node_name, index) for index in range(cards)]

    async def start(self) -> None:
        self._spawn(self._stay_connected())

    async def _list_and_watch(self, *_: object) -> AsyncIterator[Any]:
        yield wire.Devices(devices=[{"id": each, "health": "Healthy"} for each in self._ids])
        await asyncio.Event().wait()

    async def _answer_allocate(self, request: Any, context: Any) -> Any:
        given = [{"NVIDIA_VISIBLE_DEVICES": ",".join(each.device_ids)} for each in request.containers]
        return wire.AllocateResponse(containers=[{"envs": env} for env in given])
