import base64
import json
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from extender.cluster.api import ApiError
from extender.cluster.embedded import EmbeddedCluster
from extender.runtime.certificates import OVERLAP, SECRETS, WEBHOOKS, CertificateKeeper
from extender.runtime.certificates_x509 import LIFETIME, RENEW_BEFORE_EXPIRY, KeyPair, issue

NOW = datetime(2030, 1, 1, tzinfo=UTC)
DUE = NOW + LIFETIME - RENEW_BEFORE_EXPIRY
HOST = "hook.system.svc"
WEBHOOK = {
    "name": "a",
    "failurePolicy": "Fail",
    "clientConfig": {"service": {"namespace": "system", "name": "hook"}},
}


class Install:
    """The two objects that the chart renders."""

    def __init__(self) -> None:
        self.cluster = EmbeddedCluster()
        self.reset_secret()
        self.reset_webhooks(WEBHOOK)

    def reset_secret(self) -> None:
        self.cluster.put({"kind": SECRETS.kind, "metadata": {"namespace": "system", "name": "tls"}})

    def reset_webhooks(self, *webhooks: dict) -> None:
        self.cluster.stores[WEBHOOKS.kind].write((None, "hook"), {"metadata": {}, "webhooks": webhooks})

    async def webhooks(self) -> list[dict]:
        return json.loads(await self.cluster.get(WEBHOOKS, None, "hook"))["webhooks"]

    async def bundle(self) -> bytes:
        (bundle,) = {each["clientConfig"]["caBundle"] for each in await self.webhooks()}
        return base64.b64decode(bundle)


class Replica:
    def __init__(self, install: Install) -> None:
        self.served = b""
        self.sync = CertificateKeeper(install.cluster, ("system", "tls"), "hook", self._serve).sync

    def _serve(self, certificate: bytes, _key: bytes) -> None:
        self.served = certificate


async def test_replicas_share_one_certificate_that_the_api_server_trusts():
    install = Install()
    first, second = Replica(install), Replica(install)
    await first.sync(NOW)
    versions = [store.version for store in install.cluster.stores.values()]
    await second.sync(NOW)
    await first.sync(DUE - timedelta(days=1))

    assert first.served == second.served == await install.bundle()
    assert [store.version for store in install.cluster.stores.values()] == versions
    assert (await install.webhooks())[0]["failurePolicy"] == "Fail"


@pytest.mark.parametrize("emptied", [False, True])
async def test_what_is_served_stays_trusted_through_a_renewal(emptied):
    install = Install()
    replicas = [Replica(install), Replica(install)]
    for replica in replicas:
        await replica.sync(NOW)
    old = replicas[0].served
    if emptied:
        install.reset_secret()
    now = NOW + timedelta(days=1) if emptied else DUE

    for replica in replicas * 2:
        trusted_before = await install.bundle()
        await replica.sync(now)
        assert replica.served in trusted_before
        assert all([each.served in await install.bundle() for each in replicas])
    assert replicas[0].served == replicas[1].served != old

    await replicas[0].sync(now + OVERLAP)
    assert await install.bundle() == replicas[0].served


async def test_loser_of_a_race_adopts_the_winners_certificate(monkeypatch):
    install = Install()
    winner, loser = Replica(install), Replica(install)
    patch = install.cluster.patch

    async def overtaken(*arguments):
        monkeypatch.undo()
        await winner.sync(NOW)
        return await patch(*arguments)

    monkeypatch.setattr(install.cluster, "patch", overtaken)
    with pytest.raises(ApiError, match="resourceVersion"):
        await loser.sync(NOW)
    await loser.sync(NOW)
    assert loser.served == winner.served == await install.bundle()


async def test_configuration_that_was_applied_again_gets_a_certificate_for_its_hosts():
    install = Install()
    replica = Replica(install)
    await replica.sync(NOW)
    install.reset_webhooks(WEBHOOK, {"name": "b", "clientConfig": {"url": "https://127.0.0.1:9443/webhook"}})
    await replica.sync(NOW)
    await replica.sync(NOW)

    assert replica.served == await install.bundle()
    extensions = x509.load_pem_x509_certificate(replica.served).extensions
    names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert [str(name.value) for name in names] == ["127.0.0.1", HOST]


def test_only_a_whole_current_pair_is_good():
    pair, other = issue([HOST], NOW), issue([HOST], NOW)
    assert pair.is_good_for([HOST], NOW - timedelta(minutes=5))
    assert not pair.is_good_for([HOST], DUE)
    assert not pair.is_good_for([HOST, "other"], NOW)
    assert not KeyPair(pair.certificate, other.key).is_good_for([HOST], NOW)
    assert not KeyPair(pair.certificate[:100], pair.key).is_good_for([HOST], NOW)
    assert not KeyPair(pair.certificate, b"\xff").is_good_for([HOST], NOW)
