"""Who reads what through the real API server, and the commands that ask it."""

import asyncio
import base64
import itertools
import json
import os
import re
import ssl
from contextlib import asynccontextmanager, closing, suppress
from datetime import UTC, datetime

import aiohttp
import pytest

from dev.accounts import account_token, grant
from dev.chart.release import Release, running, until_routed, users_gpu_pod
from dev.control_plane import PROXY_NAME
from dev.objects import manifest, node
from dev.polling import eventually
from dev.processes import LOOPBACK, Process, free_port
from dev.service import CARDLEDGER
from extender.cli.client import Client
from extender.explain.reports import Summary
from extender.model.errors import InputError
from extender.model.settings import parse_settings
from tests.explain.served import served

VIEWER = "cardledger.cardledger.io:view"


@pytest.fixture
def controllers(control_plane):
    wanted = ("clusterrole-aggregation", "serviceaccount-token", "namespace")
    manager = control_plane.controller_manager(wanted).start()
    yield
    manager.kill()


async def command(kubeconfig, *words):
    """What it prints, or its one line of failure."""
    pipe, env = asyncio.subprocess.PIPE, os.environ | {"KUBECONFIG": str(kubeconfig)}
    child = await asyncio.create_subprocess_exec(
        *CARDLEDGER, *words, stdin=pipe, stdout=pipe, stderr=pipe, env=env
    )
    output, errors = await child.communicate()
    assert (child.returncode, len(errors.splitlines())) in ((0, 0), (1, 1)), errors.decode()
    return (errors or output).decode()


async def test_rbac_decides_who_reads_what(api, control_plane, controllers, kubelet, release, tmp_path):
    await api.create(node("n1", 16000))
    for name in ("red", "blue"):
        await api.ensure(manifest("v1", "Namespace", name))
    await release.install({"settings": {"defaultCores": 7}})
    replica = await release.run()
    await until_routed(api, "cardledger")
    await running(api, await api.create(users_gpu_pod("secret", 12000, namespace="blue")))
    await api.create(users_gpu_pod("mine", 12000, namespace="red"))

    async def account(name, *role):
        token = await account_token(api, name, *role)
        return control_plane.write_kubeconfig(name, token=token, namespace="red")

    await grant(api, "edit", {"kind": "User", "name": "rita"}, "red")
    by_certificate = control_plane.write_kubeconfig("rita", namespace="red", by_certificate=True)
    tenant, operator = await account("tenant", "view", "red"), await account("operator", VIEWER)

    async def is_queued():
        return "number 1 of 1 job" in await command(tenant, "explain", "mine")

    await eventually(is_queued)
    for config in (tenant, by_certificate):
        assert "once another team's pod ends" in await command(config, "explain", "mine")
        top = await command(config, "top")
        assert re.search(r"another team's pod +12000", top) and "red/mine" in top
        assert "secret" not in top + await command(config, "plan")
    assert "once blue/secret ends" in await command(operator, "explain", "mine")
    assert "blue/secret" in await command(operator, "top")
    assert "blue/secret" not in await command(operator, "top", "-n", "red")
    assert parse_settings(await command(tenant, "settings")) == parse_settings("defaultCores: 7")

    missing = 'cannot get resource "reports/v1" in API group "cardledger.cardledger.io" in the namespace "{}"'
    assert missing.format("blue") in await command(tenant, "explain", "blue/secret")
    refusal = await command(await account("stranger"), "top")
    assert missing.format("red") in refusal and VIEWER in refusal
    assert "other" in await command(tenant, "top", "--context", "other")

    env = {"KUBECONFIG": str(tenant)}
    dashboard = Process([*CARDLEDGER, "dashboard", "--port=0"], tmp_path / "dashboard.log", env=env).start()
    (url,) = await eventually(lambda: re.findall(r"http://\S+/", dashboard.log.read_text()))
    async with aiohttp.ClientSession() as session:

        async def read(address, **options):
            async with session.get(address, **options) as response:
                return response.status, await response.text()

        assert [(await read(url + path))[0] for path in ("", "readyz", "api/v1/nodes/n2")] == [200, 200, 404]
        _, text = await read(url + "api/v1/nodes")
        assert "another team's pod" in text and "secret" not in text
        assert (
            missing.format("blue") in json.loads((await read(url + "api/v1/explain/blue/secret"))[1])["error"]
        )
        assert (await read(url + "api/v1/nodes", headers={"Host": "example.com"}))[0] == 403
        assert dashboard.terminate() == 0

        async def directly(*certificate):
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
            if certificate:
                tls.load_cert_chain(*certificate)
            path = "/apis/cardledger.cardledger.io/v1/reports/api/v1/nodes"
            with suppress(aiohttp.ClientError):
                return (await read(f"https://{LOOPBACK}:{release.api_port}{path}", ssl=tls))[0]

        assert await directly() is await directly(*control_plane.users.issue(PROXY_NAME)) is None
        assert await directly(*control_plane.proxies.issue("another")) == 403
        assert await directly(*control_plane.proxies.issue(PROXY_NAME)) == 200

    assert await replica.status("/api/v1/nodes") == 403
    for token, cause in (
        (None, "need a bearer token"),
        ("made-up", "does not know the token"),
        (
            await account_token(api, "tenant", "view", "red"),
            "red:tenant' lacks the right to get reports/metrics",
        ),
    ):
        text = await replica.scrape(token)
        assert cause in text and "secret" not in text and "hami_gpu_memory_allocated_bytes{" in text
    assert 'pod="secret"' in await replica.scrape(await account_token(api, "operator"))


async def test_the_service_monitors_token_reads_every_series_and_status_api_opens_the_port(
    api, controllers, kubelet, release
):
    names = {"plural": "servicemonitors", "kind": "ServiceMonitor"}
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    spec = {"group": "monitoring.coreos.com", "scope": "Namespaced", "names": names, "versions": versions}
    name = "servicemonitors.monitoring.coreos.com"
    await api.ensure(manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec))
    await api.create(node("n1", 16000))
    await release.install({"serviceMonitor": {"enabled": True}})
    replica = await release.run()
    await until_routed(api, "cardledger")
    await running(api, await api.create(users_gpu_pod("shown")))

    (endpoint,) = release.manifests.one("ServiceMonitor")["spec"]["endpoints"]
    source = endpoint["authorization"]["credentials"]
    secret = await api.get("Secret", source["name"], release.namespace)
    await eventually(lambda: replica.metric("cardledger_leader"))
    assert 'pod="shown"' in await replica.scrape(base64.b64decode(secret["data"][source["key"]]).decode())

    replica = await release.roll_out({"status": {"api": True}})
    assert await replica.status("/api/v1/nodes") == await replica.status("/") == 200
    await eventually(lambda: replica.metric("cardledger_leader"))
    assert 'pod="shown"' in await replica.scrape()


@asynccontextmanager
async def two_replicas(api, release):
    """Extenders on addresses of their own, a stand-in for kube-proxy, and one for kube-scheduler's Lease."""
    replicas, port = {}, release.api_port
    for host in ("127.0.0.2", "127.0.0.3"):
        replicas[host] = await release.new_pod(behind_service=False)
        words = release.manifests.containers["extender"]["command"]
        words[:] = [f"--api-listen={host}:{port}" if "--api-listen" in word else word for word in words]
        replicas[host].start("extender", hostname=host)
    turns = itertools.cycle(replicas)

    def up():
        return [host for host, each in replicas.items() if each.processes["extender"].running]

    async def copy(source, target):
        with suppress(OSError):
            while data := await source.read(65536):
                target.write(data)
        target.close()

    async def balance(reader, writer):
        with suppress(OSError):
            inner = await asyncio.open_connection(next(turns), port)
            await asyncio.gather(copy(reader, inner[1]), copy(inner[0], writer))
        writer.close()

    async def elect():
        await api.create(manifest("coordination.k8s.io/v1", "Lease", "cardledger", release.namespace))
        while up():
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
            spec = {"holderIdentity": f"{up()[0]}_id", "renewTime": now, "leaseDurationSeconds": 15}
            await api.patch("Lease", "cardledger", {"spec": spec}, release.namespace)
            await asyncio.sleep(1)

    server, election = await asyncio.start_server(balance, LOOPBACK, port), asyncio.create_task(elect())
    try:
        yield [each.processes["extender"] for each in replicas.values()]
    finally:
        election.cancel()
        server.close()


async def test_commands_get_the_leaders_answer_and_no_outage_blocks_a_namespace(
    api, control_plane, controllers, release, tmp_path
):
    async def a_namespace_goes(name):
        async def is_gone():
            return await api.find("Namespace", name) is None

        await api.create(manifest("v1", "Namespace", name))
        await api.delete("Namespace", name)
        await eventually(is_gone, timeout=60)

    def roles(count):
        client = Client(kubeconfig=control_plane.kubeconfig)
        with closing(client):
            return {client.fetch("/api/v1/summary", Summary).role for _ in range(count)}

    await release.install()
    async with two_replicas(api, release) as (leader, standby):
        await eventually(lambda: api.find("APIService", "v1.cardledger.cardledger.io"))
        assert await asyncio.to_thread(roles, 20) == {"leader"}
        leader.kill()
        assert await asyncio.to_thread(roles, 20) == {"leader"}

        other = Release(control_plane, api, tmp_path, "arm-b")
        try:
            await other.install({"settings": {"schedulerName": "arm-b"}, "webhook": {"enabled": False}})
            await other.run("extender")
            await eventually(lambda: api.find("APIService", "v1.arm-b.cardledger.io"))
            assert "--scheduler, one of arm-b, cardledger" in await command(control_plane.kubeconfig, "top")
            assert "No node" in await command(control_plane.kubeconfig, "top", "--scheduler=cardledger")
        finally:
            await other.uninstall()

        assert await asyncio.to_thread(standby.terminate) == 0
        await a_namespace_goes("passing")


async def test_with_no_cluster_in_reach_a_command_finds_a_local_service(control_plane, monkeypatch, tmp_path):
    dead = control_plane.write_kubeconfig("dead", server=f"https://{LOOPBACK}:{free_port()}")
    causes = {
        tmp_path / "absent": "no kubeconfig",
        dead: "no answer",
        control_plane.kubeconfig: "has no install",
    }
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)

    def nodes(**flags):
        with closing(Client(**flags)) as client:
            return client.fetch("/api/v1/summary", Summary).usage.nodes

    async with served(node("n1", 16000)) as site:
        for config, cause in causes.items():
            monkeypatch.setenv("KUBECONFIG", str(config))
            monkeypatch.setattr("extender.cli.client.LOCAL_URL", site.url)
            assert await asyncio.to_thread(nodes) == 1
            with pytest.raises(InputError):
                await asyncio.to_thread(nodes, kubeconfig=config)
            monkeypatch.setattr("extender.cli.client.LOCAL_URL", f"http://{LOOPBACK}:{free_port()}")
            with pytest.raises(InputError, match=f"{cause}.*; and cannot read from"):
                await asyncio.to_thread(nodes)
