"""Every policy, for a pod and a group, past every obstacle, beside a search of all sets of victims.

A card has two halves. Each running pod takes one, and each pod of the job needs a whole card.
"""

import os
import random
from itertools import combinations
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from dev.fleet import mig_card, mig_node, with_instance
from dev.objects import MOVABLE, guarantee, in_group, manifest, with_metadata
from dev.pod_rules import apart, on_port
from extender.engine.work import finish
from extender.model import kube
from extender.workloads.job import JobObject
from tests.unit.ledgers import decoded
from tests.unit.queueing import CARD, Busy, cards, job, on, owned

SEEDS = range(int(os.environ.get("POLICY_SEEDS", 12)))
NODES = "abc"
PLACES = [(name, card) for name in NODES for card in range(2)]
BUDGET_ALLOWS = 1


class Resident(NamedTuple):
    node: str
    card: int
    half: int
    # Whether the policy may take it; and whether the obstacle is about it.
    is_open: bool
    is_marked: bool

    @property
    def name(self):
        return f"{self.node}{self.card}{self.half}"


class Scheduled(Busy):
    """With kube-scheduler's part for the nodes that its own rules close: its verdict, and its preemption."""

    def on_refused(self, pod, verdict):
        if not pod.status.conditions:
            self._set_status(pod.uid, conditions=(kube.Condition("PodScheduled", "False", "Unschedulable"),))
        self.after(0.1, lambda: self._preempt(pod.uid))

    def delete(self, key):
        """The end of a pod that closed a node has the others tried again."""
        if key in self.pods and self.pods[key].metadata.labels:
            self._due.update(dict.fromkeys(self.waiting))
        super().delete(key)

    def _set_status(self, uid, **fields):
        self.put(replace(self.pods[uid], status=replace(self.pods[uid].status, **fields)))

    def _preempt(self, uid):
        if (pod := self.waiting.get(uid)) is None or pod.status.nominated_node_name:
            return
        proposed = {}
        for name in set(NODES) - set(self.offered_to(pod)):
            marked = [
                each for each in self.pods.values() if each.spec.node_name == name and each.metadata.labels
            ]
            if all(each.spec.priority < pod.spec.priority for each in marked):
                proposed[name] = [each.uid for each in marked]
        chosen = proposed and finish(
            self.engine.preempt(pod, dict(sorted(proposed.items())), self.now), self.now
        )
        if name := min(chosen, key=lambda name: len(chosen[name]), default=None):
            for victim in chosen[name]:
                self.evicted.append(self.pods[victim].metadata.name)
                self._terminate(self.pods[victim])
            self._set_status(uid, nominated_node_name=name)


def random_residents(chance):
    """Also gives a card that is left empty where a marked pod may keep the job from it."""
    halves = [(*place, half) for place in PLACES for half in range(chance.choice((1, 1, 2)))]
    residents = [Resident(*each, chance.random() < 0.6, chance.random() < 0.4) for each in halves]
    return residents, chance.choice(PLACES)


def places_for(size, staying, obstacle):
    """Each set of cards that the job could take."""
    closed = {each.node for each in staying if each.is_marked and obstacle == "pod rules"}
    free = [at for at in PLACES if at[0] not in closed and all(each[:2] != at for each in staying)]
    return list(combinations(free, size))


def would_do(victims, residents, policy, size, obstacle):
    marked = sum(each.is_marked for each in victims)
    if obstacle == "disruption budget" and marked > BUDGET_ALLOWS:
        return False
    options = places_for(size, [each for each in residents if each not in victims], obstacle)
    if policy != "move":
        return bool(options)
    if marked and obstacle == "no retries":
        return False
    for taken in options:
        spare = [
            at for at in PLACES if at not in taken for _ in range(2 - sum(r[:2] == at for r in residents))
        ]
        elsewhere = [at for at in spare if at[0] not in {name for name, _ in taken}]
        if len(spare) >= len(victims) and (obstacle != "pod rules" or len(elsewhere) >= marked):
            return True
    return False


def manifest_of(resident, policy, obstacle, *, by_port):
    fields = {
        "priority": 10 if policy == "preempt" and not resident.is_open else 0,
        "namespace": "immune" if policy == "reclaim" and not resident.is_open else "others",
        "labels": {"app": "marked"} if resident.is_marked else {},
    }
    if obstacle == "MIG":
        pod = with_instance(
            job(resident.name, 19000, **fields), resident.node, "3g.20gb", 4 * resident.half, resident.card
        )
    else:
        pod = on(resident.node, resident.card, resident.name, CARD // 2, **fields)
    if policy == "move" and resident.is_open:
        pod = with_metadata(pod, annotations=MOVABLE)
    if resident.is_marked and by_port:
        pod = on_port(pod)
    return owned(pod, "Job", "fragile") if resident.is_marked and obstacle == "no retries" else owned(pod)


def played(residents, policy, size, obstacle, *, by_port):
    nodes = [
        mig_node(name, mig_card(), mig_card()) if obstacle == "MIG" else cards(name, 2) for name in NODES
    ]
    objects = [manifest_of(each, policy, obstacle, by_port=by_port) for each in residents]
    if policy == "reclaim":
        objects += [guarantee("default", 10 * CARD), guarantee("immune", 100 * CARD)]
    if obstacle == "disruption budget":
        spec, status = {"selector": {"matchLabels": {"app": "marked"}}}, {"disruptionsAllowed": BUDGET_ALLOWS}
        objects.append(manifest("policy/v1", "PodDisruptionBudget", "b", "others", spec=spec, status=status))
    cluster = Scheduled(*nodes, *objects, queue={"moves": "evict" if policy == "move" else "never"})
    fragile = manifest("batch/v1", "Job", "fragile", "others", spec={"backoffLimit": 0})
    cluster.put(decoded(fragile | {"metadata": fragile["metadata"] | {"uid": "owner-fragile"}}, JobObject))
    rules = (
        apart("marked", namespaces=["others", "immune"]) if obstacle == "pod rules" and not by_port else {}
    )
    memory, priority = 40000 if obstacle == "MIG" else CARD, 5 if policy == "preempt" else 0
    pods = [job(f"job-{at}", memory, priority=priority, **rules) for at in range(size)]
    pods = list(map(on_port, pods)) if by_port else pods
    cluster.termination_seconds = 5
    cluster.add(*(in_group(pods, "job") if size > 1 else pods), wait=100)
    return cluster


@pytest.mark.parametrize("obstacle", ["pod rules", "disruption budget", "MIG", "no retries"])
@pytest.mark.parametrize("size", [1, 2], ids=["pod", "group"])
@pytest.mark.parametrize("policy", ["preempt", "reclaim", "move"])
def test_nobody_is_evicted_in_vain_and_no_job_waits_that_could_start(policy, size, obstacle):
    evictions = 0
    for seed in SEEDS:
        residents, emptied = random_residents(random.Random(seed))
        if obstacle == "pod rules":
            residents = [each for each in residents if each[:2] != emptied]
        # A port also keeps its holders apart, which the search here does not know.
        by_port = obstacle == "pod rules" and size == 1 and policy != "move" and seed % 2 == 1
        about = residents, policy, size, obstacle
        pool = [each for each in residents if each.is_open]
        ways = [set(s) for n in range(len(pool) + 1) for s in combinations(pool, n) if would_do(s, *about)]
        cluster = played(*about, by_port=by_port)
        victims = {each for each in residents if each.name in cluster.evicted}
        started = [f"job-{at}" in cluster.started for at in range(size)]
        assert started == [bool(ways)] * size, seed
        assert victims in (ways or [set()]), seed
        assert not any(way < victims for way in ways), seed
        if obstacle == "no retries" and any(each.is_marked for each in victims):
            assert all(any(each.is_marked for each in way) for way in ways), seed
        if policy == "move":
            assert not cluster.waiting or not ways, seed
        evictions += len(victims)
    assert evictions
