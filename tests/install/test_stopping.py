"""A replica that is told to stop."""

import asyncio

import aiohttp

from dev.certificates import Authority
from dev.objects import gpu_pod
from dev.polling import eventually
from dev.processes import LOOPBACK, free_port
from dev.service import Service


async def test_its_webhook_still_admits_pods_and_sends_each_caller_on(tmp_path):
    for issued, name in zip(Authority(tmp_path, "ca").issue("webhook"), ("tls.crt", "tls.key"), strict=True):
        issued.rename(tmp_path / name)
    address = f"{LOOPBACK}:{free_port()}"
    flags = ["--demo", f"--webhook-listen={address}", f"--webhook-cert-dir={tmp_path}"]
    service = await Service(tmp_path, None, flags=flags).start()
    review = {"request": {"uid": "1", "operation": "CREATE", "object": gpu_pod("share", 1000)}}

    async def is_stopping():
        return not await service.is_ready()

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=False)) as session:

        async def connection_after_admitting():
            async with session.post(f"https://{address}/webhook", json=review) as response:
                assert (await response.json())["response"]["allowed"]
                return response.headers.get("Connection")

        assert await connection_after_admitting() is None
        stopping = asyncio.create_task(asyncio.to_thread(service.process.terminate))
        await eventually(is_stopping)
        assert [await connection_after_admitting() for _ in range(2)] == ["close"] * 2
    assert await stopping == 0
