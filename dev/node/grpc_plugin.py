"""The stand-in plugin behind the device plugin API, for the real kubelet."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

import grpc

from dev.api import Api
from dev.device_plugin import AllocateError
from dev.node.machine import PLUGIN_SOCKETS, Machine
from dev.node.parts import CARD_SLOTS
from dev.node.rpc import Method, encode, messages, serve
from dev.node.stand_in_plugin import StandInPlugin
from dev.objects import GPU, card_id

wire = messages("device_plugin")

ENDPOINT = "nvidia-gpu.sock"
LOOK_SECONDS = 0.05


class GrpcPlugin(StandInPlugin):
    def __init__(self, api: Api, machine: Machine, version: tuple[int, int]) -> None:
        super().__init__(api, machine.name, version)
        self._socket = machine.path(f"{PLUGIN_SOCKETS}/{ENDPOINT}")
        self._kubelet_socket = self._socket.with_name("kubelet.sock")

    async def start(self) -> None:
        await super().start()
        self._spawn(self._stay_connected())

    async def _stay_connected(self) -> None:
        """A kubelet that starts removes every plugin's socket, and each must register again."""
        methods: dict[str, Method] = {
            "GetDevicePluginOptions": (wire.Empty, self._options),
            "ListAndWatch": (wire.Empty, self._list_and_watch),
            "Allocate": (wire.AllocateRequest, self._answer_allocate),
        }
        while True:
            server = await serve(self._socket, {"v1beta1.DevicePlugin": methods})
            try:
                with contextlib.suppress(grpc.RpcError):
                    await self._register()
                    while self._socket.exists():
                        await asyncio.sleep(LOOK_SECONDS)
                await asyncio.sleep(LOOK_SECONDS)
            finally:
                await server.stop(None)

    async def _register(self) -> None:
        # A shared connection would bring along the back-off of earlier failures.
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.default_authority", "localhost")]
        async with grpc.aio.insecure_channel(f"unix:{self._kubelet_socket}", options) as channel:
            register: Any = channel.unary_unary("/v1beta1.Registration/Register", encode)
            await register(wire.Registration(version="v1beta1", endpoint=ENDPOINT, resource_name=GPU))

    async def _options(self, *_: object) -> Any:
        return wire.Empty()

    async def _list_and_watch(self, *_: object) -> AsyncIterator[Any]:
        while True:
            told = list(self.healthy)
            yield wire.Devices(
                devices=[
                    {
                        "id": f"{card_id(self.node_name, index)}-{slot}",
                        "health": "Healthy" if ok else "Unhealthy",
                    }
                    for index, ok in enumerate(told)
                    for slot in range(CARD_SLOTS)
                ]
            )
            while told == self.healthy:
                await asyncio.sleep(LOOK_SECONDS)

    async def _answer_allocate(self, request: Any, context: Any) -> Any:
        try:
            grants = [
                await self.allocate(self.node_name, len(each.device_ids)) for each in request.containers
            ]
        except AllocateError as error:
            await context.abort(grpc.StatusCode.UNKNOWN, str(error))
        return wire.AllocateResponse(containers=[{"envs": grant.env} for grant in grants])
