"""The objects that are checked, from a live cluster or a dump."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
import orjson

from extender.check.findings import Subject, Unchecked
from extender.cluster.api import NODES, PODS, QUOTAS, ApiError, Cluster
from extender.devices.dra import dump
from extender.devices.dra import objects as dra
from extender.model import kube
from extender.model.errors import InputError
from extender.model.settings import Settings

DEVICE_CONFIG, NODE_CONFIG = "device-config.yaml", "config.json"
COMPONENT = "app.kubernetes.io/component"
AUTOSCALER_STATUS = "cluster-autoscaler-status"


class ConfigMap(kube.Named, frozen=True):
    data: dict[str, str] = msgspec.field(default_factory=dict)


class _Program(kube.Object, frozen=True):
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()


class _Programs(kube.Object, frozen=True):
    containers: tuple[_Program, ...] = ()


class _PodPrograms(kube.Object, frozen=True):
    spec: _Programs = _Programs()


class Rule(kube.Object, frozen=True):
    operations: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()


class MatchCondition(kube.Object, frozen=True):
    expression: str = ""


class Webhook(kube.Object, frozen=True):
    name: str = ""
    rules: tuple[Rule, ...] = ()
    object_selector: kube.LabelSelector = kube.LabelSelector()
    namespace_selector: kube.LabelSelector = kube.LabelSelector()
    match_conditions: tuple[MatchCondition, ...] = ()


class WebhookConfiguration(kube.Named, frozen=True):
    webhooks: tuple[Webhook, ...] = ()


def _of_dra(kind: type[kube.Named], what: str) -> tuple[type[kube.Named], str, list[kube.Resource]]:
    """The older versions say enough to find a driver beside a device plugin."""
    plural, versions = dra.KINDS[kind][0].plural, ("v1", "v1beta2", "v1beta1")
    return kind, what, [kube.Resource(f"apis/{dra.GROUP}/{each}", plural, "") for each in versions]


# For each kind: what it is decoded to, what cannot be judged without it, and where it may be served.
_KINDS: dict[str, tuple[type[kube.Named], str, list[kube.Resource]]] = {
    "Node": (kube.Node, "nodes and their cards", [NODES]),
    "Pod": (kube.Pod, "running and waiting pods, over-booked cards and locks", [PODS]),
    "ResourceQuota": (kube.ResourceQuota, "quotas", [QUOTAS]),
    "ConfigMap": (
        ConfigMap,
        "HAMi's device configuration and plugin options",
        [kube.Resource("api/v1", "configmaps", "ConfigMap")],
    ),
    "MutatingWebhookConfiguration": (
        WebhookConfiguration,
        "other webhooks",
        [kube.Resource("apis/admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations", "")],
    ),
    "DeviceClass": _of_dra(dra.DeviceClass, "DRA's device classes"),
    "ResourceSlice": _of_dra(dra.ResourceSlice, "cards that a DRA driver serves"),
    "ResourceClaim": _of_dra(dra.ResourceClaim, "the cards that pods have claimed"),
    "ResourceClaimTemplate": _of_dra(dra.ResourceClaimTemplate, "the cards that pods will claim"),
}
KINDS = {kind: decoded for kind, (decoded, _, _) in _KINDS.items()}


@dataclass
class Snapshot:
    objects: dict[str, list[Any]] = field(default_factory=lambda: {kind: [] for kind in KINDS})
    # By kind.
    unread: dict[str, Unchecked] = field(default_factory=dict)
    # The objects that cannot be decoded. Such a pod is kept as well, since it takes its room.
    garbled: list[Subject] = field(default_factory=list)
    # The command line of HAMi's scheduler, if that runs.
    hami_command: list[str] = field(default_factory=list)

    @property
    def nodes(self) -> list[kube.Node]:
        return self.objects["Node"]

    @property
    def pods(self) -> list[kube.Pod]:
        """Those that have not finished."""
        return self.objects["Pod"]

    @property
    def config_maps(self) -> list[ConfigMap]:
        return self.objects["ConfigMap"]

    def add(self, kind: str, raw: bytes | msgspec.Raw) -> None:
        try:
            each = kube.decode_pod(raw) if kind == "Pod" else kube.decode(raw, KINDS[kind])
        except InputError as error:
            self.garbled.append(subject(kind, kube.decode(raw, kube.Identified), str(error)))
            return
        if not (isinstance(each, kube.Pod) and each.finished) and _is_of_use(each):
            self.objects[kind].append(each)
            if kind == "Pod" and each.metadata.labels.get(COMPONENT) == "hami-scheduler":
                with suppress(InputError):
                    programs = kube.decode(raw, _PodPrograms).spec.containers
                    self.hami_command = [word for one in programs for word in (*one.command, *one.args)]

    def join(self, settings: Settings) -> None:
        """Gives each node and pod what DRA's objects say of it."""
        kinds = ("Node", "Pod", *dra.NEEDED)
        found = dump.joined([each for kind in kinds for each in self.objects[kind]], settings)
        self.objects["Node"], self.objects["Pod"] = found[: len(self.nodes)], found[len(self.nodes) :]

    def skip(self, kind: str, cause: str) -> None:
        self.objects[kind], self.unread[kind] = [], Unchecked(_KINDS[kind][1], cause)


def _is_of_use(each: kube.Named) -> bool:
    return not isinstance(each, ConfigMap) or (
        DEVICE_CONFIG in each.data
        or '"nodeconfig"' in each.data.get(NODE_CONFIG, "").lower()
        or each.metadata.name == AUTOSCALER_STATUS
    )


def subject(kind: str, each: kube.Named | kube.Identified, detail: object = "") -> Subject:
    scope = f"{each.metadata.namespace}/" if kind in ("Pod", "ResourceQuota", "ConfigMap") else ""
    return Subject(f"{kind} {scope}{each.metadata.name}", str(detail))


def from_dump(objects: Iterable[dict[str, Any]]) -> Snapshot:
    snapshot, kinds = Snapshot(), set()
    for each in objects:
        kinds.add(each["kind"])
        if each["kind"] in KINDS:
            snapshot.add(each["kind"], orjson.dumps(each))
    components = (pod.metadata.labels.get(COMPONENT, "") for pod in snapshot.pods)
    if any(component.startswith("hami-") for component in components):
        for kind in {"ConfigMap", "MutatingWebhookConfiguration"} - kinds:
            snapshot.skip(kind, f"HAMi runs here, but the dump has no {kind}")
    return snapshot


async def from_cluster(cluster: Cluster) -> Snapshot:
    """Raises `InputError` if the API server does not answer at all."""
    snapshot = Snapshot()
    for kind, (_, _, resources) in _KINDS.items():
        for resource in resources:
            try:
                async for page in cluster.list(resource):
                    for item in page.items:
                        snapshot.add(kind, item)
            except ApiError as error:
                if error.status in (None, 401) and kind == "Node":
                    raise InputError(f"cannot list {resource.plural}: {error}") from None
                if error.is_missing and len(resources) > 1:
                    continue
                snapshot.skip(kind, f"cannot list {resource.plural}: {error}")
            break
    return snapshot
