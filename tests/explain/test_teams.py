"""`teams`, `usage`, the history of evictions and maintenance, as operators and tenants see them."""

import csv
import json
import logging
import random
import time
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from dev.objects import card, gpu_pod, guarantee, in_group, manifest, node, with_metadata
from dev.polling import eventually
from extender.explain.history import KEPT, Entry, Stored, packed_history
from extender.explain.usage import DAY
from extender.model import kube, names
from extender.model.errors import InputError
from extender.model.packed import unpacked
from extender.runtime.config_maps import MOST_BYTES
from extender.runtime.history_record import HistoryRecord
from extender.web.status import VIEWED, api_routes
from tests.explain.served import ODD_TEXT, served
from tests.explain.test_commands import run
from tests.unit.ledgers import running

H100 = "NVIDIA H100 80GB HBM3"
TEAMS = {
    "research": {
        "namespaces": ["lab", "secret-lab"],
        "weight": 2,
        "cards": {"h100": {"guarantee": 1, "cap": 2}, "all": {"cap": 6}},
    },
    "secret-team": {
        "namespaceSelector": {"matchLabels": {"team": "secret"}},
        "cards": {"L4": {"guarantee": 5}, "L40S": {"cap": 1}},
    },
}


@asynccontextmanager
async def four_teams():
    waiting = gpu_pod("third", 80000, namespace="lab", uid="third")
    objects = (
        node("h", *[card(80000, model=H100)] * 3),
        node("l", 16000, 16000),
        with_metadata(manifest("v1", "Namespace", "secret-ns"), labels={"team": "secret"}),
        running("first", "h", 80000, namespace="lab"),
        running("secret-second", "h", 80000, card=1, namespace="secret-lab"),
        running("small", "l", 4000, 50, namespace="lab"),
        running("secret-pod", "l", 4000, namespace="secret-ns"),
        running("secret-own", "l", 16000, card=1, namespace="secret-own"),
        guarantee("secret-own", 8000),
    )
    async with served(*objects, settings={"teams": TEAMS}) as site:
        await site.filter(waiting, "h", "l")
        yield site


@pytest.fixture
async def site():
    async with four_teams() as made:
        yield made


async def as_viewer(site, namespace, path):
    app = web.Application()
    app.add_routes(web.get(f"/{{{VIEWED}}}{each.path}", each.handler) for each in api_routes(site.service))
    async with TestClient(TestServer(app)) as client, client.get(f"/{namespace}/api/v1/{path}") as response:
        assert response.status == 200
        return await response.text()


async def test_teams_shows_each_model_who_is_next_and_what_is_amiss(site):
    lines = [" ".join(line.split()) for line in (await run("teams", f"--url={site.url}")).splitlines()]
    assert lines == [
        "TEAM WEIGHT MODEL GUARANTEE CAP USED BORROWED WAITING NEXT",
        "research 2 h100 1 2 2 1 1 pod lab/third, number 1 in the queue",
        "NVIDIA L4 - - 0.5 0.5 0",
        "all - 6 2.5 1.5 1",
        "secret-own 1 NVIDIA L4 - - 1 0.5 0",
        "all 8000 MiB - 1 0.5 0",
        "secret-team 1 L4 5 - 0.25 0 0",
        "L40S - 1 0 0 0",
        "all - - 0.25 0 0",
        "",
        f"Warning: teams.secret-team.cards.L40S matches no card; the models are {H100} and NVIDIA L4.",
        "Warning: the guarantees of all add up to 6 cards, and the cluster has 5.",
        "Warning: the guarantees of L4 add up to 5 cards, and the cluster has 2.",
        "Idle cards are unknown: idle.prometheusUrl is not set.",
    ]
    assert json.loads(await run("teams", "--json", f"--url={site.url}")) == await site.get("teams")


async def test_a_tenant_sees_its_own_teams_sums_and_no_other_name(site):
    await eventually(lambda: len(site.service.card_time.totals.today) == 5)
    told = {path: await as_viewer(site, "lab", path) for path in ("teams", "usage", "settings")}
    assert "secret" not in str(told)
    (own,) = json.loads(told["teams"])["teams"]
    assert (own["namespaces"], own["models"][0]["used"]) == (["lab"], 2)
    assert [row["model"] for row in json.loads(told["usage"])["rows"]] == [H100, "NVIDIA L4"]
    assert (
        json.loads(await as_viewer(site, "secret-lab", "teams"))["teams"][0]["next"] == "another team's pod"
    )


async def test_usage_sums_the_days_and_columns_asked_for_and_keeps_names_text(serve):
    site = await serve(node("n", 16000))
    totals, today, url = site.service.card_time.totals, int(time.time() // DAY), f"--url={site.url}"
    totals.day, totals.closed = 0, {}
    totals.add(today - 40, {("t", "a", "L4"): 36000})
    totals.add(
        today - 1, {("t", "a", "L4"): 3600, ("t", "b", "L4"): 1800, ("007", "007", f"={ODD_TEXT},"): 900}
    )
    totals.add(today, {("t", "a", "L4"): 3600})

    async def table(*flags):
        return list(csv.reader((await run("usage", "--csv", url, *flags)).splitlines()))

    assert await table("--by=team") == [["team", "card_hours"], ["'007", "0.250000"], ["t", "2.500000"]]
    assert (await table("--by=model,team", "--since=6w"))[1:] == [
        [
            "'=" + ODD_TEXT.replace("\x1b", r"\x1b").replace("\x9b", r"\x9b").replace("\n", r"\n") + ",",
            "'007",
            "0.250000",
        ],
        ["L4", "t", "12.500000"],
    ]
    yesterday = kube.format_time(time.time() - DAY)[:10]
    assert (await table("--by=day", f"--since={yesterday}", "--until=1d"))[1:] == [[yesterday, "1.750000"]]
    assert "2.75 card-hours in all" in await run("usage", url)
    for flag, cause in ("--by=pod", "choose from"), ("--since=May", "write a date"), ("--until=60d", "later"):
        with pytest.raises(InputError, match=cause):
            await run("usage", url, flag)


async def test_explain_answers_for_a_job_that_is_gone_and_so_does_the_next_leader(serve, caplog):
    caplog.set_level(logging.INFO)
    members = in_group(
        [running(f"train-{at}", "n", 16000, card=at, namespace="lab") for at in range(2)], "train"
    )
    site = await serve(node("n", 16000, 16000), *members)
    await site.filter(gpu_pod("secret-pod", 16000, namespace="secret-ns", priority=5, uid="u"), "n")
    await eventually(lambda: site.service.history.changes == 2)
    lines = [vars(each) for each in caplog.records if each.message == "evicted a pod"]
    assert [(each["rule"], each["for"]) for each in lines] == [("preemption", "secret-ns/secret-pod")] * 2
    assert "refused a pod" in caplog.messages
    await HistoryRecord(site.cluster, ("system", "lease"), site.service.history).sync(0, leads=True)

    after = await serve(node("n", 16000), running("train-0", "n", 16000, namespace="lab"))
    await HistoryRecord(site.cluster, ("system", "lease"), after.service.history).sync(0, leads=True)
    for name in "train", "train-1":
        told = await after.explain(name, "lab")
        assert told["state"] == "evicted"
        assert "lab/train on n were evicted to make room for pod secret-ns/secret-pod" in told["summary"]
        assert "The rule was preemption" in await run("explain", f"lab/{name}", f"--url={after.url}")
    replaced = await after.explain("train-0", "lab")
    assert (replaced["state"], replaced["notes"][-1]) == ("bound", told["summary"])
    for path in "explain/lab/train", "evictions":
        shown = await as_viewer(after, "lab", path)
        assert "another team's pod" in shown
        assert "secret" not in shown
    assert json.loads(await as_viewer(after, "secret-ns", "evictions"))["evictions"] == []


async def test_a_victim_of_kube_scheduler_is_remembered_under_its_deployment(serve):
    victim = running("web-5d9-x", "n", 16000, uid="v", labels={"pod-template-hash": "5d9"})
    asking = gpu_pod("urgent", 16000, priority=5, uid="u")
    site = await serve(node("n", 16000), victim, asking)
    body = {"Pod": asking, "NodeNameToMetaVictims": {"n": {"Pods": [{"UID": "v"}]}}}
    async with site.client.post("/preempt", json=body) as response:
        assert (await response.json())["NodeNameToMetaVictims"]
    site.cluster.stores["Pod"].delete(("default", "web-5d9-x"))
    site.cluster.put(asking | {"status": {"nominatedNodeName": "n"}})
    await eventually(lambda: site.service.history.entries)
    assert "to make room for pod default/urgent" in (await site.explain("web"))["summary"]


async def test_the_last_thousand_fit_their_config_map_however_large_their_groups(serve):
    history, chance = (await serve()).service.history, random.Random(0)
    pods = (tuple((f"w-{chance.getrandbits(64):x}", "n") for _ in range(120)) for _ in range(KEPT + 5))
    history.merge(Entry(at, "u", "lab", each, 120, "reclaim", "evicted") for at, each in enumerate(pods))
    content = packed_history(history.entries, MOST_BYTES)
    assert len(content) <= MOST_BYTES
    assert [each.time for each in unpacked(content, Stored).entries] == list(range(5, KEPT + 5))


async def test_top_shows_what_will_still_run_at_a_maintenance(serve):
    at = kube.format_time(time.time() + 3600)
    site = await serve(
        with_metadata(node("n", 16000), annotations={names.MAINTENANCE: at}),
        running("short", "n", 1000, activeDeadlineSeconds=60),
        running("long", "n", 1000, activeDeadlineSeconds=7200),
        running("secret", "n", 1000, namespace="secret-ns"),
    )
    shown = await run("top", f"--url={site.url}")
    assert f"Maintenance of n at {at}: default/long and secret-ns/secret may still be running then." in shown
    assert "secret" not in await as_viewer(site, "default", "nodes/n")
    assert (await site.get("plan"))["unhelped"] == []
