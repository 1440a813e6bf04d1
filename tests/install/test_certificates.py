"""The webhook's certificate is replaced while the real API server calls it."""

import base64
import ssl
from datetime import UTC, datetime

from dev.chart.release import Release, dry_run, until_routed, users_gpu_pod
from dev.objects import manifest
from dev.polling import eventually
from dev.processes import LOOPBACK
from extender.runtime.certificates_x509 import KeyPair, issue


def served(release: Release) -> bytes:
    return ssl.get_server_certificate((LOOPBACK, release.webhook_port)).encode()


def secret_data(pair: KeyPair) -> dict[str, str]:
    files = {"tls.crt": pair.certificate, "tls.key": pair.key}
    return {name: base64.b64encode(content).decode() for name, content in files.items()}


async def test_own_certificate_survives_an_upgrade_and_is_replaced_with_no_call_lost(api, release):
    await release.install()
    await release.run("extender")
    await until_routed(api, "cardledger")
    first = served(release)

    await release.install({"replicas": 3})
    secret = await api.get("Secret", "cardledger-tls", release.namespace)
    assert base64.b64decode(secret["data"]["tls.crt"]) == first

    async def is_replaced() -> bool:
        await dry_run(api, users_gpu_pod("meanwhile"))
        return served(release) != first

    await api.patch("Secret", "cardledger-tls", {"data": None}, release.namespace)
    await eventually(is_replaced)

    # A new process makes the API server shake hands again.
    release.pods[0].kill()
    await release.run("extender")
    await until_routed(api, "cardledger")


async def test_existing_secret_is_reread_and_a_bad_pair_is_ignored(api, release):
    host = f"cardledger-webhook.{release.namespace}.svc"
    old, new = (issue([host], datetime.now(UTC)) for _ in range(2))
    bundle = (old.certificate + new.certificate).decode()
    await release.install({"webhook": {"certificate": {"existingSecret": "mine", "caBundle": bundle}}})
    await api.create(manifest("v1", "Secret", "mine", release.namespace, data=secret_data(old)))
    replica = await release.run("extender")
    await until_routed(api, "cardledger")

    async def mount(pair: KeyPair) -> None:
        await api.patch("Secret", "mine", {"data": secret_data(pair)}, release.namespace)
        await replica.mount_volumes(api, release.namespace)

    await mount(KeyPair(new.certificate, old.key))
    await eventually(
        lambda: "keeps its previous certificate" in replica.processes["extender"].log.read_text()
    )
    assert served(release) == old.certificate

    await mount(new)
    await eventually(lambda: served(release) == new.certificate)
    await until_routed(api, "cardledger")
