"""Groups and preemption in the whole service, on seeded small clusters, against exhaustive search."""

import itertools
import random
from collections import Counter

import pytest

from dev import records
from dev.objects import GPU_MEMORY, GROUP_NAME, RACK, gpu_pod, in_group, name_of
from tests.e2e.racks import rack
from tests.unit.scheduling import cpu_hog, cpu_of, priority_of, resident, tell

CARD, CPUS = 16000, 4
SIZES = (4000, 8000, 8000, 12000, 16000)


def random_nodes(rng):
    return [
        each
        for name in "ab"
        for each in rack(name, rng.choice((1, 2)), *[CARD] * rng.choice((1, 2)), cpu=CPUS)
    ]


def random_tenants(rng, nodes):
    tenants = []
    for node in nodes:
        cpus = CPUS
        for card in range(len(records.cards_of(node))):
            for mib in rng.choice(((16000,), (12000,), (8000, 8000), (8000, 4000), (4000, 12000), (8000,))):
                cpu, level = min(cpus, rng.choice((0, 0, 1, 2))), rng.choice((1, 1, 2, 3, 20))
                tenants.append(resident(f"t{len(tenants)}", level, name_of(node), mib, card=card, cpu=cpu))
                cpus -= cpu
        if cpus and rng.random() < 0.4:
            tenants.append(cpu_hog(f"t{len(tenants)}", rng.choice((1, 2, 20)), name_of(node), cpus))
    rng.shuffle(tenants)
    return in_group(tenants[:2], "tenants") + tenants[2:] if rng.random() < 0.5 else tenants


def random_party(rng, name, priority):
    """A single pod, or a group that needs one rack."""
    count, mib, cpu = rng.choice((1, 1, 2, 2, 3)), rng.choice(SIZES), rng.choice((0, 0, 1, 3))
    pods = [gpu_pod(f"{name}-{rank}", mib, cpu=cpu, priority=priority) for rank in range(count)]
    return in_group(pods, name, required=RACK) if count > 1 else pods


def could_run(party, nodes, tenants):
    """Tries every card for every pod."""
    used = Counter()
    for tenant in tenants:
        used[records.node_of(tenant)] += cpu_of(tenant)
        for share in itertools.chain(*records.shares_of(tenant).values()):
            used[share.uuid] += share.memory
    mib, cpu = int(party[0]["spec"]["containers"][0]["resources"]["limits"][GPU_MEMORY]), cpu_of(party[0])
    cards = [(name_of(node), card.uuid) for node in nodes for card in records.cards_of(node)]

    def holds(seats):
        return len({node[0] for node, _ in seats}) == 1 and all(
            used[node] + cpu * sum(node == other for other, _ in seats) <= CPUS
            and used[card] + mib * seats.count((node, card)) <= CARD
            for node, card in seats
        )

    return any(map(holds, itertools.combinations_with_replacement(cards, len(party))))


def units(pods):
    """The names of the pods that stand or fall together."""
    found = {}
    for each in pods:
        found.setdefault(each["metadata"]["labels"].get(GROUP_NAME, name_of(each)), set()).add(name_of(each))
    return list(found.values())


def without(pods, names):
    return [each for each in pods if name_of(each) not in names]


async def one_preemptor(story, rng, outcomes):
    nodes = random_nodes(rng)
    tenants, party = random_tenants(rng, nodes), random_party(rng, "urgent", 10)
    await story.start(*nodes, *tenants)
    story.cluster.grace, story.cluster.eviction_seconds = rng.choice((0.1, 3, 8)), rng.choice((0, 0.05))
    await story.add(*party, wait=2.5)
    if rng.random() < 0.4:
        story.restart()
    if story.evicted:
        story.put(gpu_pod("newcomer", 4000, priority=0))
    await story.wait(14)

    untouchable = {name_of(each) for each in tenants if priority_of(each) >= 10}
    evictable = set().union(*(unit for unit in units(tenants) if not unit & untouchable))
    possible = could_run(party, nodes, without(tenants, evictable))
    assert {name is not None for name in story.nodes_of(party)} == {possible}
    assert story.evicted <= (evictable if possible else set())
    assert story.holds == {}
    for unit in filter(story.evicted.intersection, units(tenants)):
        assert unit <= story.evicted
        # A second set of victims would make the first needless.
        assert not could_run(party, nodes, without(tenants, story.evicted - unit))
    outcomes[len(party) > 1, bool(story.evicted), possible] += 1


@pytest.mark.long
def test_every_eviction_is_followed_by_a_fit_and_no_victim_could_have_been_spared():
    outcomes = Counter()
    for seed in range(60):
        print("seed", seed)
        tell(one_preemptor, random.Random(seed), outcomes)
    # Pods and groups each fitted at once, evicted, and waited.
    assert len(outcomes) == 6, outcomes


async def many_parties(story, rng):
    nodes = random_nodes(rng)
    await story.start(*nodes)
    story.cluster.grace = rng.choice((0.1, 3))
    parties = [random_party(rng, f"p{number}", rng.choice((0, 0, 1, 2))) for number in range(7)]
    for each in sorted(itertools.chain(*parties), key=lambda each: int(name_of(each)[1]) + rng.uniform(0, 3)):
        await story.add(each, wait=rng.choice((0, 0, 0.15, 1)))
        fate, running = rng.random(), units(map(story.pods.get, story.placements))
        if fate < 0.06:
            story.restart()
        elif fate < 0.15 and running:
            finished = next(iter(rng.choice(running))).partition("-")[0]
            story.delete(*(name for name in story.pods if name.startswith(finished)))
    await story.wait(20)
    patches = story.cluster.patches.copy()
    await story.wait(10)

    assert (story.holds, story.cluster.patches) == ({}, patches)
    tenants = [story.pods[name] for name in story.placements]
    for party in parties:
        left = [each for each in party if name_of(each) in story.pods]
        racks = {name and name[0] for name in story.nodes_of(left)}
        assert len(racks) <= 1
        if racks == {None} and left == party:
            assert not could_run(
                party, nodes, [each for each in tenants if priority_of(each) >= priority_of(party[0])]
            )


@pytest.mark.long
@pytest.mark.parametrize("seed", range(20))
def test_groups_bind_whole_or_hold_nothing_and_whatever_could_run_does(seed):
    tell(many_parties, random.Random(seed))
