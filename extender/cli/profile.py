"""`scheduler-config`: the profile on which kube-scheduler follows our choices."""

import math
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer
import yaml

from extender.cli.files import read_file, read_settings
from extender.model.errors import InputError, quoted
from extender.model.settings import Settings

# Every bind and every refusal is an API write; the default of 50 a second would be the bottleneck.
_CLIENT_QPS = 500
# These rank nodes by free CPU and memory, images at hand and free storage, which no pod has asked for.
_UNASKED_SCORES = ("NodeResourcesFit", "NodeResourcesBalancedAllocation", "ImageLocality", "VolumeBinding")


def scheduler_config(
    url: Annotated[str, typer.Option(help="Where kube-scheduler reaches `serve`.")],
    config: Annotated[Path | None, typer.Option(help="The settings file that `serve` is given.")] = None,
    kubeconfig: Annotated[
        Path | None, typer.Option(help="kube-scheduler's credentials, outside a cluster.")
    ] = None,
    lease_namespace: Annotated[str, typer.Option(help="Where the leader's Lease is kept.")] = "kube-system",
) -> None:
    """Print the KubeSchedulerConfiguration, ready to run."""
    settings = read_settings(config)
    connection: dict[str, object] = {"qps": _CLIENT_QPS, "burst": 2 * _CLIENT_QPS}
    if kubeconfig is not None:
        read_file(kubeconfig, len)
        connection["kubeconfig"] = str(kubeconfig.absolute())
    document = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": connection,
        "leaderElection": {
            "leaderElect": True,
            "resourceName": settings.scheduler_name,
            "resourceNamespace": lease_namespace,
        },
        "percentageOfNodesToScore": 100,
        "profiles": [_profile(name, settings) for name in settings.scheduler_names],
        "extenders": [_extender(_checked_url(url), settings)],
    }
    print(yaml.safe_dump(document, sort_keys=False), end="")


def _checked_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url.rstrip("/")
    except ValueError:
        pass
    raise InputError(f"--url is {quoted(url)}; write it like http://127.0.0.1:8888")


def _profile(scheduler_name: str, settings: Settings) -> dict[str, object]:
    """Only a pod's own preferences, and a node's soft taints, may outvote the node policy."""
    plugins = {"score": {"disabled": [{"name": name} for name in _UNASKED_SCORES]}}
    if scheduler_name == settings.shares_scheduler_name:
        plugins["multiPoint"] = {"disabled": [{"name": "DynamicResources"}]}
    return {
        "schedulerName": scheduler_name,
        "plugins": plugins,
        "pluginConfig": [
            {
                "name": "NodeResourcesFit",
                "args": {"ignoredResources": list(settings.resource_names.of_shares)},
            },
            {"name": "PodTopologySpread", "args": {"defaultingType": "List", "defaultConstraints": []}},
            # Otherwise a running pod's affinities draw or repel every new pod that they select.
            {
                "name": "InterPodAffinity",
                "args": {"ignorePreferredTermsOfExistingPods": True, "hardPodAffinityWeight": 0},
            },
        ],
    }


def _extender(url: str, settings: Settings) -> dict[str, object]:
    """There are no `managedResources`, since a group's CPU-only members must reach us too."""
    return {
        "urlPrefix": url,
        "filterVerb": "filter",
        "prioritizeVerb": "prioritize",
        "bindVerb": "bind",
        "preemptVerb": "preempt",
        "weight": 1,
        "nodeCacheCapable": True,
        "ignorable": False,
        "httpTimeout": f"{math.ceil(settings.timeouts.bind)}s",
    }
