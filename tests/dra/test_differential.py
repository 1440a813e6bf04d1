"""Our forecast against the real allocator's choice, on random nodes of all four drivers.

`make dra-differential` runs more seeds.
"""

import json
import os
import random
from collections import Counter

import msgspec
import pytest

from dev import dra, records
from dev.binaries import KUBERNETES
from dev.cluster import why_waiting
from dev.dra_recount import ledger_differences, results_of
from dev.objects import HOSTNAME, name_of
from dev.polling import eventually
from extender.devices.dra import objects
from extender.devices.dra.dump import joined
from extender.devices.reading import read_node, resolve_request
from extender.ledger.allocation import recorded_allocation
from extender.ledger.node_state import NodeState
from extender.model import kube
from extender.model.refusal import Refusal
from extender.model.settings import Settings
from extender.placement.fit import fit

SEEDS = int(os.environ.get("SEEDS", "1"))
ROUNDS = 6
KINDS = {"Node": kube.Node, "Pod": kube.Pod, **objects.BY_NAME}
TOLERATION = {"tolerations": [{"operator": "Exists"}]}


def attribute(driver, name):
    return f"device.attributes['{driver}'].{name}"


def at_least(driver, size):
    return f"device.capacity['{driver}'].memory.compareTo(quantity('{size}')) >= 0"


def whole(chance, name):
    devices = [dra.nvidia_gpu(name, at, chance.choice([16384, 40960])) for at in range(chance.randint(4, 8))]
    chance.choice(devices)["taints"] = [{"key": "example.com/hot", "effect": "NoSchedule"}]

    def ask(request):
        own = f"device.attributes['{dra.NVIDIA}']"
        selectors = [
            at_least(dra.NVIDIA, "20Gi"),
            f"{own}.uuid {chance.choice(['==', '!='])} 'GPU-{name}-{chance.randrange(4)}'",
            f"{own}.driverVersion.isGreaterThan(semver('{chance.choice([550, 600])}.0.0'))",
            f"cel.bind(p, {own}.productName, p.lowerAscii().matches('l4$'))",
        ]
        fields = chance.choice([{}, {}, TOLERATION, {"memory": 20000}])
        count = chance.choice([1, 1, 1, 2, 3, None])
        return dra.request(
            dra.NVIDIA, *chance.sample(selectors, chance.randint(0, 1)), name=request, count=count, **fields
        )

    return dra.resource_slice(name, dra.NVIDIA, chance.sample(devices, len(devices))), ask


def hami_shares(chance, name):
    def ask(request):
        memory, cores = (
            chance.choice([None, *range(1000, 14000, 1500)]),
            chance.choice([None, 0, 10, 30, 30, 60]),
        )
        return dra.request(dra.HAMI, name=request, count=chance.choice([1, 1, 2]), memory=memory, cores=cores)

    return dra.hami_slice(name, chance.randint(2, 4), idle=chance.choice([0, 2])), ask


def nvidia_shares(chance, name):
    def ask(request):
        return dra.request(name=request, memory=chance.choice([None, 4000, 9000]))

    return dra.nvidia_slice(name, 2, shares=chance.randint(2, 4)), ask


def partitions(chance, name):
    def ask(request):
        profile = f"{attribute(dra.NVIDIA, 'profile')} == '{chance.choice(['1g.6gb', '2g.12gb'])}'"
        instance = dra.request(dra.MIG, profile, name=request, count=chance.choice([1, 1, 2]))
        return chance.choice([instance, instance, instance, dra.request(name=request)])

    published = dra.mig_slice(name, 2)
    chance.shuffle(published["spec"]["devices"])
    return published, ask


def amd(chance, name):
    def ask(request):
        kind = f"{attribute(dra.AMD, 'type')} == '{chance.choice(['amdgpu', 'amdgpu-partition'])}'"
        return dra.request(dra.AMD, *chance.choice([[], [kind]]), name=request, count=chance.randint(1, 3))

    cards = (dra.amd_gpu(name, at, partitions=chance.choice([1, 4])) for at in range(4))
    return dra.resource_slice(name, dra.AMD, [each for card in cards for each in card]), ask


def intel(chance, name):
    def ask(request):
        return dra.request(
            dra.INTEL, name=request, count=chance.randint(1, 2), **chance.choice([{}, TOLERATION])
        )

    return dra.resource_slice(
        name, dra.INTEL, [dra.intel_gpu(at, healthy=chance.random() < 0.7) for at in range(8)]
    ), ask


def random_claim(chance, name, ask):
    requests = [
        dra.first_available(ask("a"), ask("b"), name=f"r{at}") if chance.random() < 0.25 else ask(f"r{at}")
        for at in range(chance.choice([1, 1, 2]))
    ]
    counts = [each.get("exactly", {}).get("count") for each in requests]
    # The allocator gives the pod up, on every node, if all devices cannot meet a constraint.
    constraints = [{"matchAttribute": dra.PCIE_ROOT}] * ("All" not in str(requests))
    constraints += [{"distinctAttribute": dra.PCIE_ROOT}] * (counts == [1, 1])
    return dra.claim(
        name, *requests, constraints=chance.sample(constraints, bool(constraints) and chance.random() < 0.35)
    )


def forecasts(cluster_objects, pods):
    """For each pod, its devices by name, or None."""
    settings = Settings()
    decoded = [msgspec.convert(each, KINDS[each["kind"]]) for each in (*cluster_objects, *pods)]
    read = joined(decoded, settings, int(KUBERNETES.split(".")[1]))
    nodes = {each.metadata.name: read_node(each, settings) for each in read if isinstance(each, kube.Node)}
    states = {name: NodeState(name, facts) for name, facts in nodes.items()}
    for pod in (each for each in read if isinstance(each, kube.Pod) and each.spec.node_name):
        state = states[pod.spec.node_name]
        state.add(recorded_allocation(pod, state.name, settings, state.allocator))
    for pod in read[-len(pods) :]:
        state, request = states[pod.spec.node_selector[HOSTNAME]], resolve_request(pod, settings)
        assert request.asks and not request.doubt
        if isinstance(grants := fit(state, request), Refusal):
            yield None
        else:
            uses = (use for grant in grants for use in grant.cards)
            yield [state.cards[state.positions[use.uuid]].layout.devices[use.device].name for use in uses]


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_the_forecast_is_the_allocators_choice(start, seed):
    chance, tally = random.Random(seed), Counter()
    makers = (whole, hami_shares, nvidia_shares, partitions, amd, intel) * 2
    built = {f"n{at}": make(chance, f"n{at}") for at, make in enumerate(makers)}
    cluster = await start(*map(dra.dra_node, built), *(published for published, _ in built.values()))
    api = cluster.api

    async def claim_of(pod):
        return await api.get("ResourceClaim", name_of(pod))

    async def is_at_rest():
        claims, running = await api.items("ResourceClaim"), set(cluster.placements)
        assert {name_of(each) for each in claims if results_of(each)} == running
        assert not ledger_differences(await cluster.service.nodes(), await api.items("ResourceSlice"), claims)
        return True

    for turn in range(ROUNDS):
        names = {f"s{seed}-{node}-{turn}": node for node in built}
        await api.create_all(random_claim(chance, name, built[node][1]) for name, node in names.items())
        pods = [
            dra.claiming(name, dra.by_name(name), nodeSelector={HOSTNAME: node})
            for name, node in names.items()
        ]
        listed = [
            each | {"kind": kind}
            for kind in KINDS
            if kind != "DeviceTaintRule"
            for each in await api.items(kind)
        ]
        expected = list(forecasts(listed, pods))
        await cluster.submit(*pods)
        for pod, devices in zip(pods, expected, strict=True):
            about = json.dumps((await claim_of(pod))["spec"])
            said = await eventually(lambda pod=pod: why_waiting(cluster.pod(name_of(pod))))
            if devices is None:
                # By the allocator itself, and not by us.
                assert "1 cannot allocate all claims" in said, about
            else:
                assert "nodes are available" not in said, about
                await cluster.bound(pod)
                assert [each["device"] for each in results_of(await claim_of(pod))] == devices, about
            tally["refused" if devices is None else "allocated"] += 1
        # The refused go first, or they would take what the others leave.
        refused = [pod for pod, devices in zip(pods, expected, strict=True) if devices is None]
        running = sorted(name_of(each) for each in cluster.pods if records.node_of(each))
        for leaving in (refused, chance.sample(running, len(running) // 4)):
            await cluster.delete(*leaving)
            await cluster.gone(*leaving)
        await eventually(is_at_rest, "the claims and the ledger to follow")
    print(f"seed {seed}: {dict(tally)}")
    assert min(tally["refused"], tally["allocated"]) >= 5
