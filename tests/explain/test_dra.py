"""What the commands, the metrics, dumps and recordings say of DRA's cards."""

import asyncio
import json

import pytest

from dev import dra
from dev.dra import HAMI, allocated, by_name, claim, claiming, dra_node, request, template
from dev.objects import node
from dev.polling import eventually
from extender.check import snapshot
from extender.check.report import check
from extender.cluster.dump import parse_dump
from extender.model.settings import GpuCluster, Settings
from extender.runtime.shadow.recorder import Recorder
from tests.simulation.commands import arm_flags, run

SLICE = dra.hami_slice("n1", 2)
SHARE = claim("share", request(HAMI, memory=12000, cores=30))
OBJECTS = (
    dra_node("n1"),
    SLICE,
    dra.device_class(HAMI),
    template("pair", request(HAMI, count=2, memory=8000, cores=10)),
    allocated(SHARE, SLICE, 0, memory=12000, cores=30),
    *(claiming(name, by_name("share"), nodeName="n1") for name in ("train", "watch")),
    claiming("wide", "pair", uid="wide"),
)


@pytest.fixture
async def site(serve):
    return await serve(*OBJECTS)


async def test_top_and_the_metrics_count_a_shared_claim_once(site):
    lines = [
        " ".join(each.split())
        for each in (await asyncio.to_thread(run, "top", "--url", site.url)).splitlines()
    ]
    assert "12000/16384" in lines[2] and lines[2].endswith("NVIDIA L4 GPU-n1-0")
    assert lines[3:5] == ["default/train 12000 30 1", "default/watch 0 0 0"]
    assert await site.metric("cardledger_dra_memory_bytes", driver=HAMI, state="booked") == 12000 * 2**20
    await eventually(lambda: site.service.card_time.seconds.get(("default", "NVIDIA L4")))


async def test_explain_and_plan(site):
    assert not await site.filter(OBJECTS[-1], "n1")
    waiting = await site.explain("wide")
    assert waiting["asks"] == [f"by a claim: 2 devices of class {HAMI}, with 10 cores, with 8000 MiB"]
    assert "needs 8000 MiB; card 0 of n1 has 4384 free" in waiting["summary"]
    assert "12000 MiB and 30 cores of device hami-gpu-0" in json.dumps(await site.explain("train"))
    assert "by a claim that it shares" in json.dumps(await site.explain("watch"))
    assert "1 node" in await asyncio.to_thread(run, "plan", "--url", site.url)


def test_check_passes_a_dra_node_and_names_one_that_is_served_twice():
    def codes(*objects):
        return [
            each.code for each in check(snapshot.from_dump(objects), Settings(), GpuCluster(), 0).findings
        ]

    assert codes(*OBJECTS) == []
    assert "DraDriverOnNode" in codes(node("n1", 16384), *OBJECTS[1:])


def test_a_dump_places_claims_and_says_when_it_lacks_them(tmp_path):
    small = template("small", request(HAMI, memory=8000, cores=10)), claiming("small", "small")
    (path := tmp_path / "dump.json").write_text(json.dumps([*OBJECTS, *small]))
    report = json.loads(run("ab", *arm_flags(tmp_path, {}, {}), f"--cluster={path}", "--json"))
    assert (report["pods"], report["a"]["bookedMemory"]) == (2, 20000)
    assert "no ResourceClaim" in parse_dump(json.dumps(OBJECTS[:4]).encode()).warning


async def test_a_recording_keeps_devices_and_requests(serve, tmp_path):
    site = await serve(*OBJECTS[:-1], shadow=True, recorder=(recorder := Recorder(tmp_path / "day")))
    site.cluster.put(
        allocated(claim("new", request(HAMI, memory=9000, cores=10)), SLICE, 1, memory=9000, cores=10)
    )
    await eventually(lambda: len(site.engine.inventory.claims) == 3)
    site.cluster.put(claiming("new", by_name("new"), nodeName="n1"))
    await eventually(lambda: site.service.shadow.report().compared)
    assert site.service.shadow.report().findings["agreed"] == 1
    recorder.close()
    report = json.loads(run("ab", *arm_flags(tmp_path, {}, {}), f"--recording={tmp_path / 'day'}", "--json"))
    assert (report["pods"], report["a"]["bookedMemory"]) == (1, 21000)
