"""The APIService exists only while a replica answers."""

import asyncio
import base64
import json

import pytest

from extender.cluster.api import ApiError
from extender.model.errors import InputError
from extender.runtime.api_service import API_SERVICES, UNREACHED_SECONDS, ApiServiceKeeper


class Objects:
    """What a keeper reads and writes."""

    def __init__(self):
        self.applied, self.available, self.ending = None, True, None
        self.data = {"requestheader-client-ca-file": "CA", "requestheader-allowed-names": '["proxy"]'}

    async def get(self, resource, namespace, name):
        if resource != API_SERVICES:
            metadata = {"name": name, "uid": "owner", "deletionTimestamp": self.ending}
            return json.dumps({"metadata": metadata, "data": self.data})
        if self.applied is None:
            raise ApiError(404, "not found")
        status = {"conditions": [{"status": str(self.available), "message": "timed out"}]}
        return json.dumps(self.applied | {"status": status})

    async def apply(self, resource, name, content):
        self.applied = content

    async def delete(self, resource, name):
        self.applied = None

    @property
    def certificates(self):
        return base64.b64decode(self.applied["spec"]["caBundle"]).count(b"BEGIN")


def keeper(cluster):
    return ApiServiceKeeper(cluster, "a.cardledger.io", ("space", "name"), 9444, lambda *_: None)


async def test_ready_replicas_make_it_and_the_last_to_stop_deletes_it():
    first, second = keeper(cluster := Objects()), keeper(cluster)
    await first.sync(0, is_loaded=False)
    assert cluster.applied is None
    await first.sync(1, is_loaded=True)
    await second.sync(1, is_loaded=False)
    assert cluster.applied["spec"]["service"] == {"namespace": "space", "name": "name", "port": 9444}
    assert cluster.applied["metadata"]["ownerReferences"][0]["uid"] == "owner"
    assert (cluster.certificates, first.proxy_names) == (2, ("proxy",))

    await asyncio.gather(first.leave(), second.sync(2, is_loaded=True), first.sync(2, is_loaded=True))
    assert cluster.certificates == 1
    await second.leave()
    assert cluster.applied is None


@pytest.mark.parametrize("stopping", [1, 2], ids=["the other was killed", "both stop at once"])
async def test_it_goes_when_no_replica_answers_the_roll_call(monkeypatch, stopping):
    monkeypatch.setattr("extender.runtime.api_service._ROLL_CALL_SECONDS", 0.05)
    replicas = [keeper(cluster := Objects()), keeper(cluster), keeper(cluster)]
    for each in replicas:
        await each.sync(0, is_loaded=True)
    await asyncio.gather(*(each.leave() for each in replicas[:stopping]))
    assert cluster.applied is None


async def test_killed_replicas_do_not_grow_the_bundle_for_ever():
    cluster = Objects()
    for _ in range(40):
        await keeper(cluster).sync(0, is_loaded=True)
    assert cluster.certificates == 32


async def test_behind_a_firewall_it_is_gone_nearly_all_the_time():
    alone, present = keeper(cluster := Objects()), []
    cluster.available = False
    for now in range(0, 3600, 2):
        await alone.sync(now, is_loaded=True)
        present.append("x" if cluster.applied else " ")
    spells = "".join(present).split()
    assert 2 * max(map(len, spells)) <= UNREACHED_SECONDS + 2
    assert 5 < len(spells) < 20


async def test_a_replica_that_cannot_load_deletes_what_a_crash_left():
    await keeper(cluster := Objects()).sync(0, is_loaded=True)
    cluster.available = False
    await keeper(cluster).sync(1, is_loaded=False)
    assert cluster.applied is None


async def test_it_is_gone_before_the_namespace_takes_the_right_to():
    await (alone := keeper(cluster := Objects())).sync(0, is_loaded=True)
    cluster.ending = "2026-01-01T00:00:00Z"
    for now in (1, 2):
        await alone.sync(now, is_loaded=True)
        assert cluster.applied is None


async def test_it_is_never_made_for_an_api_server_that_has_no_proxy():
    (cluster := Objects()).data = {}
    with pytest.raises(InputError, match="--requestheader-client-ca-file"):
        await keeper(cluster).sync(0, is_loaded=True)
    assert cluster.applied is None
