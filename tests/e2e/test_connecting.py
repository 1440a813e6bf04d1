"""Reaching the real API server with the proxy settings and token files that kubectl takes."""

import asyncio
import os

import pytest
import yaml

from dev.objects import node
from dev.processes import LOOPBACK
from extender.cluster.api import NODES, ApiError
from extender.cluster.kubernetes import connect


async def read_node(kubeconfig):
    cluster = await connect(kubeconfig)
    try:
        return await cluster.get(NODES, None, "n1")
    finally:
        await cluster.close()


@pytest.fixture
async def proxied(monkeypatch):
    """The request lines that reach HTTPS_PROXY, which refuses them all."""
    lines = []

    async def refuse(reader, writer):
        lines.append((await reader.readuntil(b"\r\n\r\n")).decode().splitlines()[0])
        writer.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")
        writer.close()

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    async with await asyncio.start_server(refuse, LOOPBACK, 0) as server:
        monkeypatch.setenv("HTTPS_PROXY", f"http://{LOOPBACK}:{server.sockets[0].getsockname()[1]}")
        yield lines


@pytest.mark.parametrize("exempt", ["127.0.0.0/8", ".svc, fd00::/8, 127.0.0.9/24", LOOPBACK, "*", ".svc,*"])
async def test_an_api_server_in_no_proxy_is_called_directly(api, control_plane, proxied, monkeypatch, exempt):
    await api.create(node("n1", 16000))
    monkeypatch.setenv("NO_PROXY", exempt)
    assert b'"n1"' in await read_node(control_plane.kubeconfig)
    assert not proxied


@pytest.mark.parametrize("exempt", ["", "10.0.0.0/8,::1/128,*.svc,not/a/range"])
async def test_any_other_api_server_is_called_through_the_proxy(control_plane, proxied, monkeypatch, exempt):
    monkeypatch.setenv("NO_PROXY", exempt)
    with pytest.raises(ApiError, match="403"):
        await read_node(control_plane.kubeconfig)
    assert proxied == [f"CONNECT {LOOPBACK}:{control_plane.port} HTTP/1.1"]


@pytest.mark.parametrize("saved_as", ["{}", "{}\n", "{}\r\n", "\n {} \n\n"])
async def test_white_space_around_a_token_file_is_ignored(api, control_plane, tmp_path, saved_as):
    await api.create(node("n1", 16000))
    (tmp_path / "token").write_text(saved_as.format(control_plane.token))
    kubeconfig = yaml.safe_load(control_plane.kubeconfig.read_text())
    kubeconfig["users"][0]["user"] = {"tokenFile": "token"}
    (tmp_path / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))
    assert b'"n1"' in await read_node(tmp_path / "kubeconfig")
