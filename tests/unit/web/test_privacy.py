"""What the viewer of one namespace learns of the others, on every route and in every message."""

import json
import re

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from dev.objects import LOCK, gpu_pod, node
from dev.polling import eventually
from extender.cluster.api import EVENTS
from extender.explain.privacy import Viewer
from extender.web.app import Apps
from extender.web.status import VIEWED, api_routes
from tests.e2e.racks import workers
from tests.explain.served import RACKS, awaiting_plugin, served
from tests.unit.ledgers import running

# It is in every name that the other team chose.
SECRET = "secret"
THEIRS = {"namespace": "secret-team"}
OURS = Viewer("ours", {"ours", "theirs", "1", "east"})


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("once theirs/a.b-0 ends.", "once another team's pod ends."),
        ("once ours/a, theirs/a and theirs/b end", "once ours/a, 2 pods of other teams end"),
        ("reserved for Job theirs/train.", "reserved for another team's Job."),
        ("pod theirs/a: locked", "another team's pod: locked"),
        ("Evicting theirs/a ('theirs/b')", "Evicting another team's pod ('another team's pod')"),
        ("pod 1/2-a", "another team's pod"),
        *[(same, same) for same in ("1/4 CardNotHealth", "nvidia.theirs/gpu", "may not create pods/binding")],
    ],
)
def test_text(text, shown):
    assert OURS.text(text) == shown
    assert Viewer(None, OURS.namespaces).text(text) == text


def test_a_report_about_others_keeps_only_its_figures_and_its_room():
    theirs = {"namespace": "theirs", "pod": "a", "memory": 5, "state": "bound", "new": {"why": ["x"], "n": 1}}
    blank = {"namespace": "", "pod": "another team's pod", "memory": 5, "state": "bound"}
    assert OURS.report([theirs]) == [blank | {"new": {"why": [""], "n": 1}}]
    assert OURS.report({"pods": ["theirs/a"], "cause": "quota x"})["cause"] == ""
    assert OURS.report({"pods": ["theirs/a", "ours/a"], "cause": "large"})["cause"] == "large"
    assert OURS.report({"domain": "east/r1"}) == {"domain": "east/r1"}


@pytest.fixture
async def site():
    """The other team has a lock, an unreadable booking, a reservation, a group and too large a pod."""
    slow, lock = awaiting_plugin("secret-slow", "locked")
    slow["metadata"] |= THEIRS
    lock[LOCK] = lock[LOCK].replace("default", THEIRS["namespace"])
    odd = gpu_pod("secret-odd", 1000, nodeName="closed", **THEIRS)
    wide = gpu_pod("secret-wide", 16000, gpus=2, uid="secret-uid", **THEIRS)
    huge = gpu_pod("secret-huge", 99000, uid="secret-huge", **THEIRS)
    small = gpu_pod("small", 1000, uid="small")
    objects = [
        *(node("n1", 16000, 16000), node("closed", 16000), node("locked", 16000, annotations=lock)),
        *(running("secret-last", "n1", 16000, **THEIRS), slow, odd, wide, huge, small),
        *workers("secret-train", 2, **THEIRS),
        *workers("train", 2),
    ]
    settings = RACKS | {"queue": {"reserveAfter": 0}, "timeouts": {"stuckLock": 0.1}}
    async with served(*objects, settings=settings) as made:
        await made.until_stuck("locked")
        for pod in (wide, huge):
            await made.filter(pod, "n1")

        async def is_reserved():
            return any(each["kind"] == "reserved" for each in (await made.get("holds"))["holds"])

        await eventually(is_reserved)
        async with made.client.post(
            "/filter", json={"Pod": small, "NodeNames": ["n1", "closed", "locked"]}
        ) as reply:
            made.refusals = await reply.text()
        yield made


async def test_no_route_names_another_namespaces_pods(site):
    routes = api_routes(site.service)
    app = web.Application()
    app.add_routes(web.get(f"/{{{VIEWED}}}{each.path}", each.handler) for each in routes)
    group = next(each["group"] for each in (await site.get("waiting"))["pods"] if each["pod"] == "train-0")
    filled = {
        "nodes/{name}": ["nodes/n1", "nodes/closed", "nodes/locked"],
        "explain/{namespace}/{name}": ["explain/default/small", "explain/default/train-0"],
        "groups/{kind}/{namespace}/{name:.+}": [f"groups/{group}"],
        "shadow": [],
    }
    templates = [each.path.removeprefix("/api/v1/") for each in routes]
    paths = [path for each in templates for path in filled.get(each, [each])]
    async with TestClient(TestServer(app)) as client:

        async def get(path, status=200):
            async with client.get(f"/default/api/v1/{path}") as response:
                assert response.status == status, path
                return await response.json()

        naming = {path for path in paths if SECRET in json.dumps(await site.get(path))}
        assert {"nodes", "holds", "waiting", "plan", "explain/default/small"} < naming
        for path in paths:
            assert SECRET not in json.dumps(await get(path)), path

        assert (await site.get("nodes", search=SECRET))["total"] > 0
        for path in ("nodes", "waiting"):
            assert (await get(f"{path}?search={SECRET}"))["total"] == 0
        for name in ("secret-wide", "absent"):
            assert "in 'secret-team'" in (await get(f"explain/secret-team/{name}", 403))["error"]

        (row,) = (await get("waiting?search=small"))["pods"]
        assert row["turn"] == (await site.explain("small"))["turn"] and row["turn"]["jobs"] > 2
        used = [(card["usedMemory"], len(card["bookings"])) for card in (await get("nodes/n1"))["cards"]]
        assert used == [(c["usedMemory"], len(c["bookings"])) for c in (await site.get("nodes/n1"))["cards"]]


async def test_nor_does_what_kube_scheduler_is_told(site):
    assert "another team's pod" in site.refusals
    assert SECRET not in site.refusals + await site.bind(gpu_pod("small"), "closed")


async def test_nor_do_events():
    urgent = gpu_pod("urgent", 16000, uid="urgent", priority=10)
    async with served(node("n1", 16000), running("secret-low", "n1", 16000, **THEIRS), urgent) as site:
        written, create = [], site.cluster.create

        async def note(resource, namespace, body):
            written.extend([body] * (resource == EVENTS))
            return await create(resource, namespace, body)

        site.cluster.create = note
        await site.filter(urgent, "n1")
        await eventually(lambda: any(each["reason"] == "Preempting" for each in written))
    messages = {
        space: " ".join(each["message"] for each in written if each["involvedObject"]["namespace"] == space)
        for space in ("default", THEIRS["namespace"])
    }
    assert "another team's pod" in messages["default"]
    assert SECRET not in messages["default"]
    assert "urgent" not in messages[THEIRS["namespace"]]


async def test_the_status_port_names_no_pod_without_credentials(site):
    async with TestClient(TestServer(Apps(site.service).status())) as client:
        for path in ("/", *(re.sub("{.*?}", "n1", each.path) for each in api_routes(site.service))):
            async with client.get(path) as response:
                assert response.status == 403
                assert "--status-api" in await response.text()
        async with client.get("/metrics") as response:
            text = await response.text()
    everything = await site.metrics()
    naming = {name for name, series in everything.items() if any("pod" in labels for labels, _ in series)}
    assert naming == {"hami_vgpu_memory_allocated_bytes", "hami_vgpu_core_allocated_ratio"}
    assert set(re.findall(r"(?m)^\w+", text)) == everything.keys() - naming
    assert not re.search("secret-(?!team)", text)
