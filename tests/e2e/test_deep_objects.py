"""A pod that is nested past any decoder's depth must not blind the service to the others."""

import json
import ssl

import aiohttp

from dev.objects import already_bound, gpu_pod, node
from dev.polling import eventually
from dev.service import Service

DEPTH = 2000


async def create_deep(plane, pod):
    """Written by hand, since no JSON library here goes that deep."""
    entry = {"manager": "m", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    pod["metadata"] |= {"managedFields": [{**entry, "fieldsV1": "DEEP"}]}
    pod["metadata"]["annotations"]["note"] = 'brackets in text: \\"[{{'
    body = json.dumps(pod).replace('"DEEP"', '{"f:a":' * DEPTH + "{}" + "}" * DEPTH)
    headers = {"Authorization": f"Bearer {plane.token}", "Content-Type": "application/json"}
    url, tls = f"{plane.url}/api/v1/namespaces/default/pods", ssl.create_default_context(cafile=plane.ca_file)
    async with (
        aiohttp.ClientSession() as client,
        client.post(url, data=body, headers=headers, ssl=tls) as reply,
    ):
        assert (await reply.text()).count('"f:a"') == DEPTH


async def test_deeply_nested_pods_are_booked_from_the_list_and_the_watch(api, control_plane, tmp_path):
    await api.create(node("n1", 16000))
    service = Service(tmp_path, control_plane.kubeconfig)
    added = []

    async def add(name):
        await create_deep(control_plane, already_bound(gpu_pod(name, 3000), "n1", (0, 3000, 0)))
        added.append(name)

    async def both_are_booked():
        return await service.used_memory("n1") == [6000]

    try:
        await add("listed")
        await service.start()
        assert await service.used_memory("n1") == [3000]
        await add("watched")
        await eventually(both_are_booked)
    finally:
        service.kill()
        # The harness could not read these pods.
        for name in added:
            await api.patch("Pod", name, {"metadata": {"managedFields": [{}]}})
