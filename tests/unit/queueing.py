"""A cluster on a simulated clock for the queue's tests, with controllers that replace evicted pods."""

import itertools
from functools import partial
from typing import ClassVar

import msgspec

from dev import recount
from dev.objects import (
    MOVABLE,
    RACK,
    already_bound,
    gpu_pod,
    name_of,
    node,
    with_metadata,
)
from extender.engine.decisions import Decision
from extender.engine.work import finish
from extender.explain.explain import explain
from extender.model import kube
from extender.model.settings import Settings
from extender.simulation.driver import SimulatedCluster
from tests.unit.ledgers import decoded

CARD = 16000
START = 1_800_000_000


def cards(name, count, **fields):
    return node(name, *[CARD] * count, **fields)


def job(name, gpumem=CARD, *, deadline=None, **fields):
    timed = {} if deadline is None else {"activeDeadlineSeconds": deadline}
    return gpu_pod(name, gpumem, **{"terminationGracePeriodSeconds": 0, **timed, **fields})


def on(node_name, card, name, gpumem=CARD, **fields):
    return already_bound(job(name, gpumem, **fields), node_name, (card, gpumem, 0))


def owned(pod, kind="ReplicaSet", name=None):
    name = name or name_of(pod)
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": f"owner-{name}", "controller": True}
    return pod | {"metadata": pod["metadata"] | {"ownerReferences": [owner]}}


def movable(pod):
    return owned(with_metadata(pod, annotations=MOVABLE))


class Busy(SimulatedCluster):
    """Pods are known by name. A bind that over-books a card fails the test."""

    KINDS: ClassVar = {
        "Node": kube.Node,
        "ResourceQuota": kube.ResourceQuota,
        "PodDisruptionBudget": kube.DisruptionBudget,
    }
    replacement_seconds = 10

    def __init__(self, *objects, queue=None, **settings):
        self.nodes, self.evicted, self.started, self.events = {}, [], {}, []
        self._uids = itertools.count()
        settings = {"topologyLevels": [RACK], "queue": queue or {}, **settings}
        super().__init__(msgspec.convert(settings, Settings), START)
        self.add(*objects)

    def add(self, *objects, wait=1):
        for each in objects:
            if each["kind"] == "Pod":
                self._create(decoded(each))
                continue
            if each["kind"] == "Node":
                self.nodes[name_of(each)] = each
            self.put(decoded(each, self.KINDS[each["kind"]]))
        self.run(wait)

    def end(self, *names, wait=1):
        for name in names:
            self.delete(self.pod(name).uid)
        self.run(wait)

    def pod(self, name):
        return [each for each in self.pods.values() if each.metadata.name == name][-1]

    def node_of(self, name):
        return self.pod(name).spec.node_name or None

    def holds(self, kind):
        return {
            allocation.pod.name: allocation.node
            for allocation in self.engine.ledger.holds.values()
            if allocation.kind == kind
        }

    def explain(self, name):
        return finish(explain(self.engine, self.pod(name).metadata.namespace, name, self.now), self.now)

    def notes(self, name):
        return " ".join(self.explain(name).notes)

    def on_bound(self, allocation):
        self.started[allocation.pod.name] = self.now
        pod = self.pods[allocation.pod.uid]
        self.put(
            msgspec.structs.replace(
                pod, status=kube.PodStatus("Running", start_time=kube.format_time(self.now))
            )
        )
        there = [
            msgspec.to_builtins(each) for each in self.pods.values() if each.spec.node_name == allocation.node
        ]
        assert not recount.over_bookings([self.nodes[allocation.node]], there)

    def on_effect(self, effect):
        if isinstance(effect, Decision) and effect.act.event:
            self.events += [(pod.name, effect.act.event) for pod in effect.pods]

    def on_evicted(self, victim, plan):
        self.evicted.append(victim.pod.name)
        pod = self.pods[victim.pod.uid]
        if pod.metadata.owner_references:
            kept = {
                key: value
                for key, value in pod.metadata.annotations.items()
                if key in MOVABLE or "kueue" in key
            }
            metadata = msgspec.structs.replace(pod.metadata, annotations=kept, deletion_timestamp=None)
            again = kube.Pod(metadata, msgspec.structs.replace(pod.spec, node_name=""))
            self.after(self.replacement_seconds, partial(self._create, again))

    def _create(self, pod):
        now = kube.format_time(self.now)
        metadata = msgspec.structs.replace(
            pod.metadata, uid=f"uid-{next(self._uids)}", creation_timestamp=now
        )
        self.put(kube.Pod(metadata, pod.spec, kube.PodStatus(start_time=now if pod.spec.node_name else None)))
