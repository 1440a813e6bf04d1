"""What a browser sends for another site's page, to the listener that can bind pods."""

import pytest

from dev.objects import gpu_pod, node
from tests.explain.served import served

BIND = {"PodName": "p", "PodNamespace": "default", "Node": "n1"}


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        ({"Origin": "https://example.com"}, "another site, 'https://example.com'"),
        ({"Origin": "null"}, "another site"),
        ({"Origin": "http://localhost:3000", "Host": "localhost:8888"}, "another site"),
        ({"Origin": "http://example.com:8888", "Host": "example.com:8888"}, "the host 'example.com:8888'"),
        ({"Host": "localhost.example.com"}, "the host"),
        ({"Host": "[::1"}, "the host"),
    ],
)
async def test_a_foreign_page_can_neither_bind_nor_read(headers, cause):
    async with served(node("n1", 16000), gpu_pod("p", 1000, uid="p")) as site:
        for method, path in (
            ("POST", "/bind"),
            ("GET", "/api/v1/nodes"),
            ("DELETE", "/api/v1/pods/default/p"),
        ):
            async with site.client.request(method, path, json=BIND, headers=headers) as response:
                assert response.status == 403
                assert cause in (await response.json())["error"]
        assert (await site.explain("p"))["state"] == "waiting"


@pytest.mark.parametrize("host", ["localhost:9999", "LOCALHOST", "127.0.0.1:8888", "[::1]:8888"])
async def test_programs_and_the_listeners_own_pages_are_served_on_any_forwarded_port(host):
    async with served(node("n1", 16000)) as site:
        for headers in ({"Host": host}, {"Host": host, "Origin": f"http://{host}"}):
            async with site.client.get("/api/v1/nodes", headers=headers) as response:
                assert response.status == 200
