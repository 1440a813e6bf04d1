"""Makes and renews the webhook's certificate inside the cluster.

Every replica runs the same round. They agree through the Secret, and every write
carries a `resourceVersion`, so the loser of a race adopts the winner's certificate.
"""

import base64
import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from urllib.parse import urlsplit

import msgspec
import orjson

from extender.cluster.api import Cluster
from extender.model import kube
from extender.model.errors import InputError
from extender.model.kube import Resource
from extender.runtime.certificates_x509 import KeyPair, issue

log = logging.getLogger(__name__)

SECRETS = Resource("api/v1", "secrets", "Secret")
WEBHOOKS = Resource(
    "apis/admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations", "MutatingWebhookConfiguration"
)
# How long the previous certificate stays trusted, for replicas that still serve it.
OVERLAP = timedelta(minutes=10)


class _Secret(kube.Named, frozen=True):
    data: dict[str, bytes] = msgspec.field(default_factory=dict)


class _Service(kube.Object, frozen=True):
    namespace: str
    name: str


class _ClientConfig(kube.Object, frozen=True):
    service: _Service | None = None
    url: str = ""
    ca_bundle: bytes = b""

    @property
    def host(self) -> str:
        if self.service:
            return f"{self.service.name}.{self.service.namespace}.svc"
        return urlsplit(self.url).hostname or ""


class _Webhook(kube.Object, frozen=True):
    client_config: _ClientConfig


class _Configuration(kube.Named, frozen=True):
    webhooks: tuple[_Webhook, ...] = ()


@dataclass
class CertificateKeeper:
    _cluster: Cluster
    # A namespace and a name.
    _secret: tuple[str, str]
    _configuration: str
    # Is given the certificate and its key.
    _serve: Callable[[bytes, bytes], None]
    # The pair of the last round; None until one is served.
    _trusted: KeyPair | None = None

    async def sync(self, now: datetime) -> None:
        """One round. Raises `ApiError` or `InputError`; the next round carries on from there."""
        raw = await self._cluster.get(WEBHOOKS, None, self._configuration)
        clients = [each.client_config for each in kube.decode(raw, _Configuration).webhooks]
        if not clients:
            raise InputError(f"{WEBHOOKS.kind} {self._configuration} has no webhooks")
        pair = await self._current_pair({client.host for client in clients}, now)
        bundles = [_bundle(client.ca_bundle, pair, now) for client in clients]
        if bundles != [client.ca_bundle for client in clients]:
            await self._publish(raw, bundles)
        # API servers learn of a bundle through a watch, so a replacement waits one round for them.
        if self._trusted in (None, pair):
            self._serve(pair.certificate, pair.key)
        self._trusted = pair

    async def _current_pair(self, hosts: set[str], now: datetime) -> KeyPair:
        secret = kube.decode(await self._cluster.get(SECRETS, *self._secret), _Secret)
        pair = KeyPair(secret.data.get("tls.crt", b""), secret.data.get("tls.key", b""))
        if pair.is_good_for(hosts, now):
            return pair
        pair = issue(hosts, now)
        change = {
            "metadata": {"resourceVersion": secret.metadata.resource_version},
            "data": {"tls.crt": _encoded(pair.certificate), "tls.key": _encoded(pair.key)},
        }
        await self._cluster.patch(SECRETS, *self._secret, change)
        log.info("issued a certificate for the webhook", extra={"hosts": sorted(hosts)})
        return pair

    async def _publish(self, raw: bytes, bundles: list[bytes]) -> None:
        # A merge patch replaces a list whole, so the fields that are not read here must go back too.
        configuration = orjson.loads(raw)
        for webhook, bundle in zip(configuration["webhooks"], bundles, strict=True):
            webhook["clientConfig"]["caBundle"] = _encoded(bundle)
        change = {
            "metadata": {"resourceVersion": configuration["metadata"]["resourceVersion"]},
            "webhooks": configuration["webhooks"],
        }
        await self._cluster.patch(WEBHOOKS, None, self._configuration, change)


def _bundle(published: bytes, pair: KeyPair, now: datetime) -> bytes:
    if now >= pair.issued_at + OVERLAP:
        return pair.certificate
    return published if pair.certificate in published else pair.certificate + published


def _encoded(content: bytes) -> str:
    return base64.b64encode(content).decode()
