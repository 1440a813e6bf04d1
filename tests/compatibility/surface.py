"""Uses the product from outside, and notes each name that it offers as one line of text."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import aiohttp
import yaml

from dev.api import Api
from dev.control_plane import ControlPlane
from dev.objects import already_bound, gpu_pod, node
from dev.polling import eventually
from dev.processes import LOOPBACK, free_port
from dev.service import Service
from tests.compatibility import refusals
from tests.compatibility.product import cardledger, cardledger_json, saved, serving

COMMANDS = ("serve", "scheduler-config", "top", "explain", "replay", "ab")
# Together these give every setting, and every choice of one, a value other than its default.
SETTINGS = {
    "schedulerName": "mine",
    "extraSchedulerNames": ["extra"],
    "hamiSchedulerNames": ["theirs"],
    "nodeSelector": {"pool": "gpu"},
    "defaultMemory": 512,
    "defaultCores": 10,
    "nodePolicy": "spread",
    "cardPolicy": "binpack,spread,topology-aware,mutex,numa",
    "topologyLevels": ["example.com/rack", "kubernetes.io/hostname"],
    "preemption": "report",
    "preemptionExempt": {
        "namespaces": ["serving"],
        "podSelectors": [
            {"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "c", "operator": "In", "values": ["d"]}]}
        ],
        "kueue": False,
    },
    "timeouts": {"hold": 1, "bind": 2, "group": 3, "room": 4, "stale": 5, "stuckLock": 6.5},
    "webhook": {"runtimeClassName": "nvidia", "overwriteEnv": True, "corePolicy": "force"},
}
OTHER_CHOICES = {"nodePolicy": "pack", "preemption": "never", "webhook": {"corePolicy": "disable"}}
_JSON_TYPES = {str: "string", bool: "boolean", int: "number", float: "number"}


def leaves(value: object, path: str = "") -> Iterator[tuple[str, object]]:
    """Each value that holds no other, with a path such as `.nodes[].name`."""
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from leaves(inner, f"{path}.{key}")
    elif isinstance(value, list) and value:
        for inner in value:
            yield from leaves(inner, f"{path}[]")
    else:
        yield path, value


def keys(source: str, reply: object) -> set[str]:
    """A key that is null or empty has no type, so that it may gain one."""
    return {
        f"{source} {path}" + (f": {_JSON_TYPES[type(value)]}" if type(value) in _JSON_TYPES else "")
        for path, value in leaves(reply)
    }


def missing(promised: list[str], offered: set[str]) -> list[str]:
    def is_kept(line: str) -> bool:
        return line in offered or any(
            each.startswith((f"{line}: ", f"{line}.", f"{line}[]")) for each in offered
        )

    return [line for line in promised if not is_kept(line)]


def flags() -> set[str]:
    found = set()
    for command in COMMANDS:
        rows = re.findall(r"^\W*?(--[a-z][a-z-]*)(.*)", cardledger(command, "--help"), re.MULTILINE)
        found |= {f"{command} {flag}" for flag, _ in rows}
        found |= {f"{command} {flag} is optional" for flag, rest in rows if "[required]" not in rest}
    return found


def offline_commands(folder: Path) -> set[str]:
    """The JSON of `ab` and `replay`; and the settings, whose defaults and values `ab` reports."""
    (folder / "nodes.csv").write_text("sn,cpu_milli,memory_mib,gpu,model\nn1,64000,262144,2,T4\n")
    header = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time"
    (folder / "pods.csv").write_text(f"{header}\na,1000,1024,1,500,,0,10\nb,1000,1024,1,1000,T4,5,20\n")
    trace = (f"--nodes={folder}/nodes.csv", f"--pods={folder}/pods.csv")
    found = keys("replay", cardledger_json("replay", *trace, "--timed", f"--placements={folder}/out.csv"))
    found |= {
        f"replay --placements {name}" for name in (folder / "out.csv").read_text().split()[0].split(",")
    }
    found |= keys("replay --seeds", cardledger_json("replay", *trace, "--seeds=1", "--policy=fgd"))

    dump = saved(folder / "dump.json", [node("n1", 16000), gpu_pod("p", 1000)])
    for settings in (SETTINGS, OTHER_CHOICES):
        arms = (f"--a={saved(folder / 'a.yaml', {})}", f"--b={saved(folder / 'b.yaml', settings)}")
        report = cardledger_json("ab", *arms, f"--cluster={dump}")
        for each in report["changedSettings"]:
            for side, verb in {"a": "defaults to", "b": "can be"}.items():
                values = leaves(each[side], each["key"])
                found |= {f"setting {path} {verb} {json.dumps(value)}" for path, value in values}
        found |= keys(
            "ab", report | {"changedSettings": [dict.fromkeys(e) for e in report["changedSettings"]]}
        )
    profile = yaml.safe_load(cardledger("scheduler-config", "--url=http://127.0.0.1:8888"))
    return found | {f"scheduler-config {path} = {value}" for path, value in leaves(profile["extenders"])}


async def call(url: str, route: str, body: object = None) -> set[str]:
    method, path = route.split()
    async with aiohttp.request(method, url + path, json=body) as response:
        is_json = response.content_type == "application/json"
        return {f"{route} answers {response.status}"} | (
            keys(route, await response.json()) if is_json else set()
        )


async def metrics(service: Service) -> set[str]:
    text = await service.get("/metrics")
    ours = r"((?:hami|cardledger)_\w+)"
    found = {f"metric {name} is a {kind}" for name, kind in re.findall(rf"^# TYPE {ours} (\w+)", text, re.M)}
    for name, labels in re.findall(rf"^{ours}\{{(.*)\}}", text, re.M):
        found |= {f"metric {name} has {label}" for label in re.findall(r'(\w+)="', labels)}
    return {line for line in found if "_created " not in line}


async def routes(folder: Path) -> set[str]:
    """Every route and metric of a service that has bound, refused, held and evicted pods."""
    dump = saved(folder / "cluster.json", refusals.cluster())
    async with serving(folder, "routes", f"--cluster={dump}", settings=refusals.SETTINGS) as service:
        await refusals.until_lock_is_stuck(service)
        found = await _verbs(service)
        await refusals.refusal(service, *refusals.CASES["NodeNotPlanned"])
        await service.filter(gpu_pod("large", 17000, uid="large"), "plain")
        await service.filter(gpu_pod("urgent", 16000, uid="urgent", priority=100), "plain")

        async def has_evicted() -> bool:
            return 'outcome="evicted"' in await service.get("/metrics")

        await eventually(has_evicted, "an eviction")
        for path in (
            "/",
            "/healthz",
            "/readyz",
            "/api/v1/nodes?domain=east&search=L4&gpuOnly=true&offset=0&limit=99",
            "/api/v1/nodes/locked",
            "/api/v1/nodes/unknown",
            "/api/v1/summary?domain=east",
            "/api/v1/holds",
            "/api/v1/waiting?search=large&offset=0&limit=9",
            "/api/v1/explain/default/large",
            "/api/v1/explain/team/on-in-use",
        ):
            found |= await call(service.url, f"GET {path}")
        found |= keys("top", cardledger_json("top", "in-use", f"--url={service.url}"))
        found |= keys("explain", cardledger_json("explain", "default/large", f"--url={service.url}"))
        found |= await metrics(service)
        return found | await call(service.url, "DELETE /api/v1/pods/default/large")


async def _verbs(service: Service) -> set[str]:
    web = gpu_pod("web", 1000, uid="web")
    offer = {"Pod": web, "NodeNames": ["plain", "pair", "cpu", "no-cores"]}
    victims = {"in-use": {"Pods": [{"UID": "team/on-in-use"}], "NumPDBViolations": 0}}
    bodies = {
        "/filter": offer,
        "/prioritize": offer | {"NodeNames": ["plain", "pair"]},
        "/bind": {"PodName": "web", "PodNamespace": "default", "PodUID": "web", "Node": "plain"},
        "/preempt": {"Pod": gpu_pod("u", 1000, uid="u", priority=9), "NodeNameToMetaVictims": victims},
        "/webhook": {"request": {"uid": "1", "object": gpu_pod("p", 1, schedulerName="default-scheduler")}},
    }
    return {line for path, body in bodies.items() for line in await call(service.url, f"POST {path}", body)}


async def routes_in_a_cluster(plane: ControlPlane, api: Api, folder: Path) -> set[str]:
    """What only a shadow, or a replica with a Lease and a certificate, serves."""
    await api.create(node("n1", 16000, 8000))
    kubeconfig = f"--kubeconfig={plane.kubeconfig}"
    (folder / "tls.crt").symlink_to(plane.ca_file)
    (folder / "tls.key").symlink_to(plane.ca_file.with_suffix(".key"))
    status, webhook = (f"{LOOPBACK}:{free_port()}" for _ in range(2))
    listeners = (f"--status-listen={status}", f"--webhook-listen={webhook}", f"--webhook-cert-dir={folder}")
    found = set()
    async with serving(folder, "standby", kubeconfig, "--leader-lease=default/compatibility", *listeners):
        for path in ("/readyz/webhook", "/healthz/leader"):
            found |= await call(f"http://{status}", f"GET {path}")
    async with serving(folder, "shadow", kubeconfig, "--shadow") as shadow:
        await api.create(already_bound(gpu_pod("theirs", 4000), "n1", (0, 512, 0)))

        async def has_compared() -> bool:
            return bool((await shadow.get("/api/v1/shadow"))["compared"])

        await eventually(has_compared, "the shadow's finding")
        findings = {line for line in await metrics(shadow) if "_shadow_" in line}
        return found | findings | await call(shadow.url, "GET /api/v1/shadow")
