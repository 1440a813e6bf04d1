"""Random clusters and pods, judged by the pod rules and by the real kube-scheduler.

An extender that notes each offer and refuses it shows the nodes that kube-scheduler passes.
`make differential` runs many more clusters.
"""

import os
import random
from collections import Counter

import numpy as np
from aiohttp import web

from dev import records
from dev.cluster import why_waiting
from dev.control_plane import ControlPlane
from dev.mirror import Mirror
from dev.objects import HOSTNAME, RACK, container, manifest, name_of, node, pod
from dev.pod_rules import REQUIRED, Judge
from dev.polling import eventually
from dev.processes import LOOPBACK
from dev.service import Service, kube_scheduler
from extender.model.rules import node_rules
from extender.placement.rules import Rules, admitting
from tests.unit.ledgers import decoded, facts_of, ledger_of

CLUSTERS = int(os.environ.get("CLUSTERS", "6"))
PODS_PER_CLUSTER = 60
ZONE = "example.com/zone"
NAMESPACES = {"one": {"team": "red"}, "two": {"team": "red"}, "three": {"team": "blue"}}
NODE_LABELS = {ZONE: ("x", "y", "z"), RACK: ("a", "b"), "size": ("1", "8", "large")}
POD_LABELS = {"app": ("web", "db", "train"), "release": ("old", "new")}


def maybe(rng, chance, **fields):
    return fields if rng.random() < chance else {}


def random_labels(rng, choices):
    return {key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.85}


def random_requirement(rng, choices):
    key, operator = rng.choice(list(choices)), rng.choice(("In", "In", "NotIn", "Exists", "DoesNotExist"))
    values = {"values": rng.sample(choices[key], rng.randint(1, 2))} if operator.endswith("In") else {}
    return {"key": key, "operator": operator, **values}


def random_selection(rng, *key_fields):
    """The API server refuses a label key that the selector names too."""
    apps = {"app": POD_LABELS["app"]}
    selector = rng.choice(
        [{"matchLabels": {"app": rng.choice(apps["app"])}}] * 5
        + [{"matchExpressions": [random_requirement(rng, apps)]}] * 3
        + [{}, None]
    )
    keys = maybe(rng, 0.3, **{rng.choice(key_fields): ["release"]})
    key = {"topologyKey": rng.choice((HOSTNAME, HOSTNAME, ZONE, RACK))}
    return key if selector is None else {**key, "labelSelector": selector, **keys}


def random_term(rng):
    teams = rng.choice(({}, {"matchLabels": {"team": "red"}}, {"matchLabels": {"team": "blue"}}))
    return {
        **random_selection(rng, "matchLabelKeys", "mismatchLabelKeys"),
        **maybe(rng, 0.25, namespaces=rng.sample(list(NAMESPACES), rng.randint(1, 2))),
        **maybe(rng, 0.25, namespaceSelector=teams),
    }


def random_spreads(rng):
    constraints = [
        {
            **random_selection(rng, "matchLabelKeys"),
            "maxSkew": rng.choice((1, 1, 2)),
            "whenUnsatisfiable": "DoNotSchedule",
            **maybe(rng, 0.25, minDomains=rng.randint(1, 4)),
            **maybe(rng, 0.3, nodeAffinityPolicy=rng.choice(("Honor", "Ignore"))),
            **maybe(rng, 0.4, nodeTaintsPolicy=rng.choice(("Honor", "Ignore"))),
        }
        for _ in range(rng.randint(1, 2))
    ]
    return list({each["topologyKey"]: each for each in constraints}.values())


def random_node_term(rng, names):
    compared = {"key": "size", "operator": rng.choice(("Gt", "Lt")), "values": ["4"]}
    named = {"key": "metadata.name", "operator": rng.choice(("In", "NotIn")), "values": [rng.choice(names)]}
    labelled = {"matchExpressions": [random_requirement(rng, NODE_LABELS)]}
    return rng.choice([labelled] * 4 + [{"matchExpressions": [compared]}, {"matchFields": [named]}, {}])


def random_container(rng, name, **fields):
    port = {
        "containerPort": 80,
        "hostPort": rng.choice((80, 81)),
        **maybe(rng, 0.3, protocol="UDP"),
        **maybe(rng, 0.4, hostIP=rng.choice(("0.0.0.0", "127.0.0.1", "127.0.0.2"))),
    }
    return container(name, **fields) | maybe(rng, 0.25, ports=[port])


def random_pod(rng, name, names, *, repels):
    def some(make):
        return [make() for _ in range(rng.choice((1, 1, 2)))]

    affinity = {
        **maybe(rng, 0.25, podAffinity={REQUIRED: some(lambda: random_term(rng))}),
        **maybe(rng, repels, podAntiAffinity={REQUIRED: some(lambda: random_term(rng))}),
        **maybe(
            rng,
            0.25,
            nodeAffinity={REQUIRED: {"nodeSelectorTerms": some(lambda: random_node_term(rng, names))}},
        ),
    }
    tolerations = ({"operator": "Exists"}, {"key": "gpu", "operator": "Exists", "effect": "NoSchedule"})
    return pod(
        name,
        random_container(rng, "main"),
        namespace=rng.choice(("one", "one", "one", "two", "three")),
        labels=random_labels(rng, POD_LABELS),
        affinity=affinity,
        **maybe(rng, 0.1, nodeSelector={RACK: rng.choice("ab")}),
        **maybe(rng, 0.5, tolerations=[rng.choice((*tolerations, {"key": "gpu", "value": "yes"}))]),
        **maybe(rng, 0.4, topologySpreadConstraints=random_spreads(rng)),
    )


def random_cluster(rng, number):
    nodes, tenants = [], []
    for at in range(rng.randint(3, 8)):
        effect = rng.choice(("NoSchedule", "NoExecute", "PreferNoSchedule"))
        taints = [{"key": "gpu", "value": rng.choice(("yes", "no")), "effect": effect}] * (
            rng.random() < 0.25
        )
        nodes.append(node(f"n{number}-{at}", labels=random_labels(rng, NODE_LABELS), taints=taints))
    names = list(map(name_of, nodes))
    for at in range(rng.randint(4, 16)):
        tenants.append(random_pod(rng, f"tenant-{number}-{at}", names, repels=0.15))
        tenants[-1]["spec"]["nodeName"] = rng.choice(names)
    waiting = [random_pod(rng, f"pod-{number}-{at}", names, repels=0.3) for at in range(PODS_PER_CLUSTER)]
    return nodes, tenants, waiting


async def note_offers(offers, port):
    async def refuse(request):
        call = await request.json()
        offers[name_of(call["Pod"])] = set(call["NodeNames"])
        return web.json_response({"NodeNames": [], "FailedNodes": dict.fromkeys(call["NodeNames"], "noted")})

    app = web.Application()
    app.router.add_post("/filter", refuse)
    await (runner := web.AppRunner(app, access_log=None)).setup()
    await web.TCPSite(runner, LOOPBACK, port).start()
    return runner


async def judged_by_kube_scheduler(api, pods, waiting, offers):
    created = await api.create_all(waiting)

    async def all_judged():
        await pods.load()
        return all(
            "nodes are available" in why_waiting(pods.by_uid[records.uid_of(each)]) for each in created
        )

    await eventually(all_judged, "kube-scheduler to judge every pod")
    return [(each, offers.get(name_of(each), set())) for each in created]


async def compare_one_cluster(api, rng, number, offers, tally):
    nodes, tenants, waiting = random_cluster(rng, number)
    await api.create_all(nodes)
    for each in await api.create_all(tenants):
        if rng.random() < 0.15:
            await api.delete("Pod", name_of(each), each["metadata"]["namespace"], grace=3600)
    # Nodes come by another watch than pods, so kube-scheduler must first show that it knows them all.
    probe, pods = pod(f"probe-{number}", tolerations=[{"operator": "Exists"}]), Mirror(api, "Pod")
    await api.create(probe)
    total = f"0/{len(nodes)} nodes are available"

    async def knows_the_nodes():
        return total in why_waiting(await api.get("Pod", name_of(probe)))

    await eventually(knows_the_nodes, "kube-scheduler to see the nodes")
    tenants = [each for each in await api.items("Pod") if records.node_of(each)]
    ledger = ledger_of(*nodes, *({"kind": "Pod", **each} for each in tenants))
    ledger.neighbours.namespaces.update(NAMESPACES)
    for each, offered in await judged_by_kube_scheduler(api, pods, waiting, offers):
        rules = Rules(ledger, facts_of(each))
        passed = admitting(ledger, node_rules(decoded(each).spec)) & rules.allowed()
        assert {ledger.nodes[row].name for row in np.flatnonzero(passed)} == offered, (number, each)
        judge = Judge(each, nodes, ((other, records.node_of(other)) for other in tenants), NAMESPACES)
        assert set(filter(judge.passes, map(name_of, nodes))) == offered, (number, each)
        tally.update(pods=1, nodes=len(nodes), passed=len(offered))
        tally.update(
            refusal.reason.value for refusal in rules.refusals(np.arange(1, len(nodes) + 1)) if refusal
        )
    for namespace in (*NAMESPACES, "default"):
        await api.request("DELETE", f"/api/v1/namespaces/{namespace}/pods", {"gracePeriodSeconds": 0})
    await api.clear()


async def test_the_rules_pass_the_nodes_that_kube_scheduler_passes(tmp_path):
    offers, tally = {}, Counter()
    with ControlPlane(tmp_path) as plane:
        unstarted = Service(tmp_path, plane.kubeconfig)
        runner, scheduler = (
            await note_offers(offers, unstarted.port),
            kube_scheduler(unstarted, plane.kubeconfig),
        )
        try:
            async with plane.api() as api:
                for name, labels in NAMESPACES.items():
                    await api.create(
                        manifest("v1", "Namespace", name) | {"metadata": {"name": name, "labels": labels}}
                    )
                scheduler.start()
                for number in range(CLUSTERS):
                    await compare_one_cluster(api, random.Random(number), number, offers, tally)
        finally:
            scheduler.kill()
            await runner.cleanup()
    print(f"\n{CLUSTERS} clusters, no difference: {dict(tally)}")
    reasons = ("HostPortInUse", "PodAntiAffinityConflict", "PodAffinityUnmet", "TopologySpreadExceeded")
    assert all(tally[each] > CLUSTERS for each in ("passed", *reasons))
