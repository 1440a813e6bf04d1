"""Gives every value of the release's chart a mark, and notes where in the manifests each mark arrives."""

import json
from collections.abc import Iterator
from pathlib import Path

import yaml

from dev.chart.helm import render
from dev.objects import Json, name_of
from tests.compatibility.product import CHECKOUT
from tests.compatibility.surface import SETTINGS, leaves

CHART = CHECKOUT / "charts" / "cardledger"


def _image(name: str) -> Json:
    return {"repository": f"marked/{name}", "tag": "marked-tag", "pullPolicy": "Never"}


def _selector(name: str) -> Json:
    expression = {"key": f"marked-{name}", "operator": "In", "values": ["marked"]}
    return {"matchLabels": {name: "marked"}, "matchExpressions": [expression]}


_ISSUER = {"name": "marked", "kind": "marked", "group": "marked"}
_CA = "-----BEGIN CERTIFICATE-----"
VARIANTS: dict[str, Json] = {
    "default": {},
    "shadow": {"shadow": True},
    "no webhook": {"webhook": {"enabled": False}},
    "own secret": {"webhook": {"certificate": {"existingSecret": "marked", "caBundle": _CA}}},
    "cert-manager": {"webhook": {"certificate": {"certManager": {"enabled": True, "issuerRef": _ISSUER}}}},
    "marked": {
        "global": {"any": "thing"},
        "image": _image("extender"),
        "imagePullSecrets": [{"name": "marked"}],
        "settings": SETTINGS,
        "env": {"GPU_LIMITS": "nvidia.com/gpu=7", "OTHER": "marked"},
        "replicas": 7,
        "resources": {"limits": {"cpu": "marked-extender"}},
        "kubeScheduler": {"image": _image("scheduler"), "resources": {"limits": {"cpu": "marked-scheduler"}}},
        "webhook": {"port": 7001, "namespaceSelector": _selector("ns"), "objectSelector": _selector("pod")},
        "status": {"port": 7002},
        "serviceMonitor": {"enabled": True, "interval": "7s", "labels": {"monitor": "marked"}},
        "alerts": {"enabled": True, "labels": {"alerts": "marked"}},
        "nodeSelector": {"pool": "marked"},
        "tolerations": [{"key": "marked"}],
        "affinity": {"nodeAffinity": "marked"},
        "priorityClassName": "marked",
        "podLabels": {"label": "marked"},
        "podAnnotations": {"note": "marked"},
    },
}
# For values that cannot hold the word. The last starts the encoded CA.
_MARKS = ("7", "7s", "7001", "7002", "nvidia.com/gpu=7", "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0t")
# Alerts are routed by name, and an upgrade cannot change a Deployment's selector.
_KEPT_PATHS = (".alert", ".imagePullPolicy", ".spec.selector.matchLabels")


def effects(chart: Path = CHART) -> set[str]:
    rendered = {name: render(values, chart=chart).objects for name, values in VARIANTS.items()}
    found = set()
    for variant, objects in rendered.items():
        kinds = {each["kind"] for each in objects}
        found |= {
            f"{variant}: no {each['kind']}" for each in rendered["default"] if each["kind"] not in kinds
        }
        if variant == "default":
            found |= {f"default: {each['kind']} {name_of(each)}" for each in objects}
        found |= {f"{variant}: {line}" for each in objects for line in _arrivals(each, variant == "marked")}
    return found


def _arrivals(manifest: Json, with_kept_paths: bool) -> Iterator[str]:
    if with_kept_paths and "settings.yaml" in manifest.get("data", {}):
        written = yaml.safe_load(manifest["data"]["settings.yaml"])
        yield from (f"settings.yaml {path} = {json.dumps(value)}" for path, value in leaves(written))
    for path, value in leaves(manifest):
        is_kept = with_kept_paths and any(f"{each}." in f"{path}." for each in _KEPT_PATHS)
        if is_kept or str(value).startswith("marked") or str(value) in _MARKS:
            yield f"{manifest['kind']} {path} = {json.dumps(value)}"
