"""Idle cards, read from a real Prometheus that is given the last hours of the exporters' series."""

import asyncio
import struct
import time
from contextlib import suppress

import aiohttp
import pytest

from dev.binaries import binary
from dev.fleet import STOCK, mig_node, stock_node, with_instance
from dev.objects import card_id, gpu_pod, in_group, node
from dev.polling import eventually
from dev.processes import LOOPBACK, Process, free_port
from extender.model import kube
from tests.explain.test_commands import run
from tests.unit.ledgers import running

HOUR = 3600
UTIL, ACTIVE = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE"


def never(ago):
    return 0


def always(ago):
    return 80


def of_card(node_name, value, at=0, name=UTIL, **labels):
    """`value` is given the seconds that a sample lies back. None is a missing sample."""
    return name, {"gpu": str(at), "UUID": card_id(node_name, at), "Hostname": node_name, **labels}, value


def of_container(node_name, pod, value):
    labels = {"exported_namespace": "default", "exported_pod": pod, "exported_container": "main"}
    own = {"namespace": "kube-system", "pod": "hami-device-plugin-x", "container": "vgpu-monitor"}
    uuid = {"device_uuid": card_id(node_name, 0), "vdevice_index": "0"}
    return "hami_container_device_utilization_ratio", labels | own | uuid, value


def of_old_container(node_name, pod, value):
    labels = {
        "podnamespace": "default",
        "podname": pod,
        "ctrname": "main",
        "deviceuuid": card_id(node_name, 0),
    }
    return "Device_utilization_desc_of_container", labels, value


def since(pod, ago=10 * HOUR):
    return pod | {"status": {"phase": "Running", "startTime": kube.format_time(time.time() - ago)}}


def alone(name, ago=10 * HOUR):
    """A pod that has the one card of a node of its own name."""
    return [node(name, 16000), since(running(name, name, 16000), ago)]


def sharing(name, **cores):
    return [
        node(name, 16000),
        *(since(running(f"{name}-{pod}", name, 4000, limit)) for pod, limit in cores.items()),
    ]


def grouped(name):
    members = [since(running(f"{name}-{at}", name, 16000, card=at)) for at in range(2)]
    return [node(name, 16000, 16000), *in_group(members, name)]


def cluster():
    stock = [gpu_pod(f"stock-{name}", gpus=2, nodeName="stock") for name in ("idle", "half-seen")]
    instances = [with_instance(gpu_pod(f"mig-{at}", 19000), "mig", "3g.20gb", at) for at in (0, 4)]
    lone = ("long", "recent", "busy", "blip", "gap", "stale", "unseen", "nan", "hami", "old-hami", "disputed")
    return [
        *(each for name in lone for each in alone(name)),
        *alone("young", 600),
        *sharing("shared", quiet=30, loud=30, unlimited=0),
        *sharing("legacy", quiet=30, loud=30),
        *sharing("unexplained", quiet=30, unlimited=0),
        *grouped("whole"),
        *grouped("part"),
        *(stock_node("stock", 4), mig_node("mig"), *map(since, stock + instances)),
    ]


SERIES = [
    of_card("long", lambda ago: 50 * (ago > 3.5 * HOUR)),
    of_card("recent", lambda ago: 50 * (ago > 1.2 * HOUR)),
    of_card("busy", always),
    of_card("blip", lambda ago: int(ago == 1800)),
    of_card("gap", lambda ago: None if 1200 < ago < 1560 else 0),
    of_card("stale", lambda ago: None if ago < 150 else 0),
    of_card("nan", lambda ago: "NaN"),
    of_card("young", never),
    ("hami_host_gpu_utilization_ratio", {"device_uuid": card_id("hami", 0)}, never),
    ("HostCoreUtilization", {"deviceuuid": card_id("old-hami", 0)}, never),
    ("hami_host_gpu_utilization_ratio", {"device_uuid": card_id("disputed", 0)}, never),
    of_card("disputed", always),
    of_card("shared", always, namespace="default", pod="shared-quiet"),
    of_container("shared", "shared-quiet", never),
    of_container("shared", "shared-loud", always),
    of_container("shared", "shared-unlimited", never),
    of_old_container("legacy", "legacy-quiet", never),
    of_old_container("legacy", "legacy-loud", always),
    of_card("unexplained", always),
    of_container("unexplained", "unexplained-quiet", never),
    *(of_card("whole", never, at) for at in range(2)),
    of_card("part", never, 0),
    of_card("part", always, 1),
    *(of_card("stock", never, at, namespace="default", pod="stock-idle") for at in range(2)),
    of_card("stock", never, 2, namespace="default", pod="stock-half-seen"),
    of_card("mig", never),
    of_card("mig", lambda ago: 0.00002, name=ACTIVE, GPU_I_ID="1", namespace="default", pod="mig-0"),
    of_card("mig", lambda ago: 0.4, name=ACTIVE, GPU_I_ID="2", namespace="default", pod="mig-4"),
]


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("prometheus"), f"{LOOPBACK}:{free_port()}"
    (folder / "prometheus.yml").write_text("{}")
    flags = [f"--web.listen-address={address}", "--web.enable-remote-write-receiver"]
    process = Process([binary("prometheus"), *flags], folder / "prometheus.log").start()
    try:
        asyncio.run(fill(f"http://{address}"))
        yield f"http://{address}"
    finally:
        process.kill()


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def field(number, content):
    return varint(number * 8 + 2) + varint(len(content)) + content


def write_request(now, agos):
    """In protocol buffers, and then as Snappy that compresses nothing."""
    message = b""
    for name, labels, value in SERIES:
        pairs = sorted({"__name__": name, **labels}.items())
        series = [field(1, field(1, key.encode()) + field(2, text.encode())) for key, text in pairs]
        samples = ((float(value(ago)), 1000 * (now - ago)) for ago in agos if value(ago) is not None)
        series += [
            field(2, b"\x09" + struct.pack("<d", level) + b"\x10" + varint(at)) for level, at in samples
        ]
        message += field(1, b"".join(series))
    return varint(len(message)) + b"\xfc" + struct.pack("<I", len(message) - 1) + message


async def fill(url):
    """A sample each minute of four and a half hours. It takes none that is an hour behind another."""

    async def is_ready():
        with suppress(aiohttp.ClientConnectionError):
            async with aiohttp.request("GET", f"{url}/-/ready") as response:
                return response.status == 200

    await eventually(is_ready, "Prometheus to start")
    now, agos = int(time.time()), range(int(4.5 * HOUR), -1, -60)
    for start in range(0, len(agos), 30):
        body = write_request(now, agos[start : start + 30])
        async with aiohttp.request("POST", f"{url}/api/v1/write", data=body) as response:
            assert response.status == 204, await response.text()


async def test_only_what_is_measured_idle_is_shown_and_goes_for_a_waiting_job(serve, prometheus):
    settings = {"idle": {"prometheusUrl": prometheus, "action": "evict"}, "stockNodeSelector": STOCK}
    site = await serve(*cluster(), settings=settings)

    async def idle_hours():
        hours = {each["pod"]: each["seconds"] // HOUR for each in (await site.get("teams"))["idle"] or ()}
        return hours if hours.get("long") == 3 else None

    throughout = (
        "hami",
        "old-hami",
        "shared-quiet",
        "legacy-quiet",
        "whole-0",
        "whole-1",
        "stock-idle",
        "mig-0",
    )
    assert await eventually(idle_hours) == {"long": 3, "recent": 1, **dict.fromkeys(throughout, 4)}
    assert "idle for 3 h" in await run("top", "long", f"--url={site.url}")
    assert ["default/long", "default", "long", "1", "3", "h"] in map(
        str.split, (await run("teams", f"--url={site.url}")).splitlines()
    )

    for name in "long", "busy":
        asking = gpu_pod(f"wants-{name}", 16000, uid=name, nodeSelector={"kubernetes.io/hostname": name})
        assert not await site.filter(asking, name)
    await eventually(lambda: site.service.history.entries)
    (told,) = (await site.get("evictions"))["evictions"]
    assert (told["pods"], told["rule"], told["forPod"]) == (["long"], "idle", "default/wants-long")


@pytest.mark.parametrize(("path", "cause"), [("/elsewhere", "HTTP 404"), (None, "Cannot connect")])
async def test_a_prometheus_that_cannot_be_read_means_unknown(serve, prometheus, path, cause):
    url = f"http://{LOOPBACK}:{free_port()}" if path is None else prometheus + path
    site = await serve(*alone("long"), settings={"idle": {"prometheusUrl": url}})
    await eventually(lambda: "cannot be read" in site.service.idle.unknown)
    assert (await site.get("teams"))["idle"] is None
    assert cause in await run("teams", f"--url={site.url}")
