"""Whatever is posted, each route answers with the cause and the service carries on."""

import asyncio
import copy
import gzip
import io
import json
import logging
import tracemalloc

import pytest

from dev.objects import RACK, container, gpu_pod, in_group, node, pod
from extender.model.limits import (
    MAX_BODY_BYTES,
    MAX_NAMES_BYTES,
    MAX_OFFERED_NODES,
    MAX_POD_BYTES,
    MAX_REVIEW_BYTES,
    SAFE_NESTING,
)
from tests.explain.served import RACKS, served

PROBE = gpu_pod("probe", 1000, uid="probe")
POD = pod(
    "p",
    container(gpus=1, gpumem=1000, cores=10, cpu=1),
    uid="u",
    annotations={"note": "READ"},
    priority=1,
    tolerations=[{"key": "k"}],
    hostname="SKIPPED",
)
CALLS = {
    "/filter": {"Pod": POD, "NodeNames": ["n1", "n2"]},
    "/prioritize": {"Pod": POD, "Nodes": {"items": [{"metadata": {"name": "n1"}}]}},
    "/preempt": {
        "Pod": POD,
        "NodeNameToMetaVictims": {"n1": {"Pods": [{"UID": "v"}], "NumPDBViolations": 0}},
        "NodeNameToVictims": {"n2": {"Pods": [{"metadata": {"uid": "w"}}]}},
    },
    "/bind": {"PodName": "READ", "PodNamespace": "default", "PodUID": "u", "Node": "n1", "New": "SKIPPED"},
    "/webhook": {"request": {"uid": "r", "kind": {"kind": "Pod"}, "operation": "CREATE", "object": POD}},
}
ADOPTING = ("/filter", "/prioritize", "/preempt")
every_route = pytest.mark.parametrize("route", CALLS)


def body_with(route, marker, value):
    """The route's good body, with raw bytes in place of a field that is READ or SKIPPED."""
    return json.dumps(CALLS[route]).encode().replace(f'"{marker}"'.encode(), value)


def nested(depth):
    return b"[" * depth + b"]" * depth


@pytest.fixture
async def site(caplog):
    """Afterwards, nothing may have been logged as an error, and a good pod must still be bound."""
    nodes = [node(name, 16000, rack="r") for name in ("n1", "n2", "spare")]
    async with served(*nodes, settings=RACKS) as running:
        yield running
        assert await running.filter(PROBE, "spare") == ["spare"]
        assert await running.bind(PROBE, "spare") == ""
    assert [each.getMessage() for each in caplog.get_records("call") if each.levelno >= logging.ERROR] == []


async def refusal(site, route, body, headers=None):
    """The cause given, or "" if the call was taken."""
    async with site.client.post(route, data=io.BytesIO(body), headers=headers) as response:
        text = await response.text(errors="replace")
    assert response.status < 500, (body[:2000], text)
    if response.status != 200:
        assert text.strip()
        return text
    reply = json.loads(text)
    if route == "/webhook":
        return "" if reply["response"]["allowed"] else reply["response"]["status"]["message"]
    return reply.get("Error", "") if isinstance(reply, dict) else ""


async def raw_status(site, route, headers, body=b""):
    """For what no HTTP client would send."""
    reader, writer = await asyncio.open_connection(site.client.host, site.client.port)
    writer.write(f"POST {route} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n".encode() + body)
    status = int((await reader.readline()).split()[1])
    writer.close()
    return status


@every_route
async def test_unreadable_bodies_are_refused_with_the_cause(site, route):
    causes = {
        b"": "truncated",
        b"<html>": "malformed",
        b"null": "Expected `object`, got `null`",
        b"[]": "Expected `object`, got `array`",
        b"{}": "missing required field",
        json.dumps(CALLS[route]).encode() + b"{}": "trailing characters",
        json.dumps(CALLS[route]).encode("utf-16"): "malformed",
        body_with(route, "READ", b"7"): "Expected `str`, got `int`",
        body_with(route, "READ", b'"\xff\xfe"'): "Invalid UTF-8",
        body_with(route, "READ", rb'"\ud800 alone"'): "escape",
        body_with(route, "READ", rb'"\udc00"'): "surrogate",
        body_with(route, "SKIPPED", nested(100_000)): "nested too deeply",
    }
    for body, cause in causes.items():
        assert cause in await refusal(site, route, body)


@every_route
async def test_a_body_cut_short_anywhere_is_refused(site, route):
    whole = json.dumps(CALLS[route]).encode()
    for length in range(1, len(whole), 11):
        assert await refusal(site, route, whole[:length])


def with_each_field(document, value):
    """Copies of the document, each with one field or item replaced."""
    for key in document if isinstance(document, dict) else range(len(document)):
        inner = with_each_field(document[key], value) if isinstance(document[key], dict | list) else ()
        for replacement in (value, *inner):
            changed = copy.copy(document)
            changed[key] = replacement
            yield changed


@every_route
async def test_any_field_may_hold_any_type(site, route):
    answers = []
    for value in (None, True, -1, 10**30, 1e308, "", "\x00/", [None], {}):
        for call in with_each_field(CALLS[route], value):
            # A UID of its own, or the first pod would stand for all the others.
            body = json.dumps(call).replace('"u"', f'"u{len(answers)}"').encode()
            answers.append(await refusal(site, route, body))
    assert any("Expected `" in answer for answer in answers)


@pytest.mark.parametrize("route", ADOPTING)
async def test_a_pod_that_the_embedded_cluster_cannot_keep_does_not_replace_its_namesake(site, route):
    await site.filter({**POD, "metadata": {"name": "p", "uid": "earlier"}}, "n1")
    for value in (b'"\xff"', b"1e999", nested(300), nested(900)):
        assert "Pod" in await refusal(site, route, body_with(route, "SKIPPED", value))
    assert [hold["uid"] for hold in (await site.get("holds"))["holds"]] == ["earlier"]


@pytest.mark.parametrize("route", [*ADOPTING, "/webhook"])
async def test_the_stated_nesting_passes(site, route):
    assert await refusal(site, route, body_with(route, "SKIPPED", nested(SAFE_NESTING))) == ""


@every_route
async def test_a_body_that_declares_itself_too_large_is_refused_unread(site, route):
    limit = MAX_REVIEW_BYTES if route == "/webhook" else MAX_BODY_BYTES
    assert await raw_status(site, route, f"Content-Length: {limit + 1}") == 413


@every_route
async def test_a_body_that_turns_out_too_large_is_refused(site, route, monkeypatch):
    monkeypatch.setattr("extender.web.extender.MAX_BODY_BYTES", MAX_REVIEW_BYTES)
    padding = b" " * (MAX_REVIEW_BYTES + 1)
    assert "Maximum request body size" in await refusal(
        site, route, gzip.compress(padding, 1), {"Content-Encoding": "gzip"}
    )
    chunked = b"%x\r\n%b\r\n0\r\n\r\n" % (len(padding), padding)
    assert await raw_status(site, route, "Transfer-Encoding: chunked", chunked) == 413


@every_route
async def test_badly_encoded_bodies_are_refused(site, route, caplog):
    # aiohttp reports a broken framing as an error of its own, even as it answers 400.
    caplog.set_level(logging.CRITICAL, "aiohttp.server")
    good = json.dumps(CALLS[route]).encode()
    for encoding, body in [("gzip", good), ("deflate", good), ("gzip", gzip.compress(good)[:-20])]:
        headers = f"Content-Encoding: {encoding}\r\nContent-Length: {len(body)}"
        assert await raw_status(site, route, headers, body) == 400
    assert await raw_status(site, route, "Transfer-Encoding: chunked", b"zz\r\n{}\r\n") == 400
    assert await raw_status(site, route, "Content-Length: -1") == 400


async def test_a_group_past_the_limit_is_refused(site):
    (member,) = in_group([gpu_pod("member", 1000)], "huge", size=10_001, required=RACK)
    async with site.client.post("/filter", json={"Pod": member, "NodeNames": ["n1"]}) as response:
        assert "from 1 to 10000" in await response.text()


def whole_node(name):
    """With the 50 images and the managed fields that make up most of a real node's size."""
    built = node(name, *[81920] * 8, labels={f"feature.example.com/flag-{n}": "true" for n in range(80)})
    owned = {f"f:{key}": {} for key in built["metadata"]["labels"]}
    built["metadata"]["managedFields"] = [{"manager": "kubelet", "fieldsV1": {"f:labels": owned}}]
    built["status"]["images"] = [
        {
            "names": [f"example.com/team/image-{n}{end}" for end in ("@sha256:" + "0" * 64, ":v1")],
            "sizeBytes": n,
        }
        for n in range(50)
    ]
    return built


async def test_five_thousand_whole_nodes_pass(site):
    one = json.dumps(whole_node("NAME")).encode()
    assert len(one) > 15_000
    names = ["n1", *(f"other-{n}" for n in range(4999))]
    items = b",".join(one.replace(b"NAME", name.encode()) for name in names)
    body = b'{"Pod": %b, "Nodes": {"items": [%b]}}' % (json.dumps(POD).encode(), items)
    async with site.client.post("/filter", data=io.BytesIO(body)) as response:
        reply = await response.json()
    assert reply["Nodes"]["items"] == [whole_node("n1")]
    assert reply["Error"] == ""


@pytest.mark.parametrize("route", ["/filter", "/prioritize"])
async def test_parts_that_swell_when_decoded_have_limits_of_their_own(site, route):
    for call, cause in [
        ({"Pod": POD | {"padding": "x" * MAX_POD_BYTES}, "NodeNames": ["n1"]}, "Pod is larger than 4 MiB"),
        ({"Pod": POD, "NodeNames": ["x" * MAX_NAMES_BYTES]}, "NodeNames is larger than 8 MiB"),
        ({"Pod": POD, "NodeNames": ["n1"] * (MAX_OFFERED_NODES + 1)}, "more than 100,000 names"),
    ]:
        assert cause in await refusal(site, route, json.dumps(call).encode())


async def test_a_large_body_is_held_once_even_if_all_of_it_is_sent_back():
    nodes = [node(f"n{number}", 16000) for number in range(100)]
    items = [each | {"padding": "x" * 2**18} for each in nodes]
    body, received = json.dumps({"Pod": POD, "Nodes": {"items": items}}).encode(), 0

    async def pieces():
        for start in range(0, len(body), 2**16):
            yield body[start : start + 2**16]

    async with served(*nodes) as large:
        tracemalloc.start()
        try:
            async with large.client.post("/filter", data=pieces()) as response:
                async for chunk in response.content.iter_any():
                    received += len(chunk)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert received > 100 * 2**18
    assert peak < 1.5 * len(body)


async def test_only_the_webhook_answers_before_the_ledger_is_loaded():
    async with served(node("n1", 16000), load=False) as loading:
        for route in (*ADOPTING, "/bind"):
            async with loading.client.post(route, json=CALLS[route]) as response:
                # Only these two replies have an `Error` that kube-scheduler reads.
                assert response.status == (200 if route in ("/filter", "/bind") else 503)
                assert await response.json() == {
                    "Error": "cardledger is not ready: it is still loading the cluster"
                }
        assert not loading.engine.ledger.allocations and not loading.cluster.stores["Pod"].objects
        assert await refusal(loading, "/webhook", json.dumps(CALLS["/webhook"]).encode()) == ""
