"""The run of `test_promises`, with pod rules, owners, budgets and more faults.

`make engine-soak` makes it long. Beside each check stands the number of its promise in docs/architecture.md.
"""

import itertools
import logging
import os
from collections import Counter

import pytest
from msgspec.structs import replace

from dev.objects import RACK, container, gpu_pod, in_group, manifest, name_of, pod, with_metadata
from dev.pod_rules import Judge, has_rules, with_random_rule
from extender.engine.decisions import Decision
from extender.engine.effects import Wake
from extender.engine.work import finish
from extender.explain.trial import try_everywhere
from extender.model import kube
from extender.model.refusal import Refusal
from extender.workloads.job import JobObject
from tests.simulation.test_promises import CALM, NODES, REST_SECONDS, World, job_of
from tests.unit.ledgers import decoded

FAULTS = int(os.environ.get("PROMISE_FAULTS", "150"))
FAULTS_PER_SEED = 250
STRETCH = 40
GUARDED = {"guarded": "yes"}
ZEROS = ({"gpumem": 0}, {"percent": 0}, {"gpumem": 3000, "cores": 0})


class RuledWorld(World):
    """Its kube-scheduler applies the pod rules by the harness's own judge, to bound and assumed pods."""

    def __init__(self, seed):
        self.manifests, self.assumed, self.denied, self.noise = {}, {}, set(), Counter()
        super().__init__(seed)
        job = manifest("batch/v1", "Job", "fragile", "default", spec={"backoffLimit": 0})
        self.put(decoded(job | {"metadata": job["metadata"] | {"uid": "fragile"}}, JobObject))

    def offered_to(self, pod):
        return list(filter(self.judge(pod).passes, super().offered_to(pod)))

    def judge(self, pod, *, assumed=True):
        others = []
        for uid, each in self.pods.items():
            there = each.spec.node_name or (assumed and self.assumed.get(uid))
            if there and uid != pod.uid and (known := self.manifests.get(uid)):
                leaving = {"metadata": known["metadata"] | {"deletionTimestamp": "now"}}
                others.append((known | leaving if each.metadata.deletion_timestamp else known, there))
        return Judge(self.manifests[pod.uid], self.nodes.values(), others)

    def submit(self, *pods):
        owners = self.rng.choice(([], [], [{"kind": "Job", "name": "fragile", "uid": "fragile"}]))
        pods = [each | {"metadata": each["metadata"] | {"ownerReferences": owners}} for each in pods]
        self.manifests |= {f"default/{name_of(each)}": each for each in pods}
        super().submit(*self.rng.sample(pods, len(pods)))

    def new_party(self, size, priority):
        pods = [self.new_pod(priority=priority) for _ in range(size)]
        pods = with_random_rule(pods, name := f"g{self.serial}", self.rng)
        if size > 1:
            return in_group(pods, name, required=self.rng.choice((None, RACK)))
        return [with_metadata(pods[0], labels=self.rng.choice(({}, {}, GUARDED)))]

    def add_pod(self):
        self.submit(*self.new_party(1, 0))

    def add_preemptor(self):
        self.submit(*self.new_party(1, self.rng.randint(1, 3)))

    def add_group(self):
        self.submit(*self.new_party(self.rng.randint(2, 4), self.rng.choice((0, 0, 2))))

    def add_pod_of_zeros(self):
        """4: the recount wants each to get what the request rule says, and never 0 MiB."""
        self.serial += 1
        self.submit(gpu_pod(f"p{self.serial}", **self.rng.choice(ZEROS)))

    def change_budget(self):
        allowed = {"disruptionsAllowed": self.rng.choice((0, 1, 3))}
        spec = {"selector": {"matchLabels": GUARDED}}
        budget = manifest("policy/v1", "PodDisruptionBudget", "guarded", "default", spec=spec, status=allowed)
        self.put(decoded(budget, kube.DisruptionBudget))

    def deny_a_pod(self):
        """Its Binding or, once it is bound, its eviction."""
        self.denied.add(self.rng.choice(self.offered[-6:]).uid if self.offered else "")
        self.disturbed = True

    def add_hostile_pod(self):
        """7: it stalls nobody."""
        self.serial += 1
        huge = pod(f"p{self.serial}", container("a", memory="5Ei"), container("b", memory="5Ei"), priority=9)
        self.submit(self.rng.choice((huge, gpu_pod(name_of(huge), "many", priority=9))))

    def bind_with_no_record(self):
        """5: its node takes no GPU pod while it runs."""
        self.serial, self.disturbed = self.serial + 1, True
        self.put(decoded(theirs := gpu_pod(f"unknown{self.serial}", nodeName=self.rng.choice(NODES))))
        self.after(self.rng.choice((1, 10)), lambda: self.delete(f"default/{name_of(theirs)}"))

    def crash(self):
        """3: the recount that follows finds every booking again."""
        self.restart()

    def denies(self, pod):
        return pod.uid in self.denied or super().denies(pod)

    def on_assumed(self, pod, node):
        self.assumed[pod.uid] = node
        self._retry_refused()

    def bind(self, uid, node):
        self.assumed.pop(uid, None)
        super().bind(uid, node)
        self._retry_refused()

    def delete(self, key):
        # A pod that another must join may end at any time.
        labels = self.pods[key].metadata.labels if key in self.pods else {}
        self.disturbed |= labels.get("app") == "web" and any(
            each.spec.affinity for each in self.waiting.values()
        )
        super().delete(key)
        self._retry_refused()

    def _retry_refused(self):
        """As kube-scheduler does for a pod to which its own rules have closed a node."""
        if any(has_rules(self.manifests[uid]) for uid in self.pods.keys() & self.manifests.keys()):
            state = (
                frozenset(self.pods.keys() - self.waiting.keys()),
                frozenset(self.assumed.keys() - self.denied),
            )
            if state != getattr(self, "_state", None):
                self._state = state
                self._due.update(dict.fromkeys(self.waiting.keys() - self.denied))

    def on_effect(self, effect):
        if isinstance(effect, Wake):
            self.noise[effect.pod.uid, "woken"] += 1
        elif isinstance(effect, Decision) and effect.act.event:
            self.noise.update((each.uid, effect.message) for each in effect.pods)

    def on_bound(self, allocation):
        super().on_bound(allocation)
        bound = self.pods[allocation.pod.uid]
        self.seen["bound with rules"] += has_rules(self.manifests[bound.uid])
        assert not self.judge(bound, assumed=False).is_repelled(allocation.node)
        assert not (allocation.uses and self.is_closed(allocation.node))

    def on_refused(self, pod, verdict):
        """2: `explain` finds no room where the filter found none."""
        super().on_refused(pod, verdict)
        entry = self.engine.waiting.get(pod.uid)
        if (
            verdict.refused
            and entry
            and not (entry.facts.group or entry.denial or isinstance(entry.request, Refusal))
        ):
            trial = finish(try_everywhere(self.engine, entry, entry.request), self.now)
            assert verdict.refused.keys().isdisjoint(trial.fitting)

    def is_closed(self, name):
        return any(each.spec.node_name == name and "unknown" in uid for uid, each in self.pods.items())

    def has_room_for(self, pod):
        if pod.spec.priority == 9 or pod.uid in self.denied:
            return None
        nodes, judge = self.nodes, self.judge(pod)
        self.nodes = {name: each for name, each in nodes.items() if judge.passes(name)}
        try:
            return super().has_room_for(pod)
        finally:
            self.nodes = nodes

    def rest(self):
        """Those that wait make no noise once all is settled."""
        self.run(REST_SECONDS)
        self.noise.clear()
        self.run(REST_SECONDS)
        # A denied pod tries again up to three times in that while, and each try wakes its group twice.
        retrying = {job_of(self.waiting[uid]) for uid in self.denied & self.waiting.keys()}
        for (uid, *_), count in self.noise.items():
            assert count <= (6 if uid in self.waiting and job_of(self.waiting[uid]) in retrying else 3), (
                self.noise
            )
        super().rest()
        self.denied.clear()
        self.preempt_undisturbed()

    def preempt_undisturbed(self):
        """6: with nothing else changing, a party binds whole or not at all, and takes each victim's place."""
        running = {uid: each for uid, each in self.pods.items() if each.spec.node_name}
        party = self.new_party(self.rng.randint(1, 4), 5)
        self.submit(*party)
        self.run(REST_SECONDS)
        uids = [f"default/{name_of(each)}" for each in party]
        nodes = {self.pods[uid].spec.node_name for uid in uids}
        evicted = [each for uid, each in running.items() if uid not in self.pods]
        assert nodes == {""} or "" not in nodes, party
        assert set(map(job_of, evicted)) == {
            job_of(each) for each in evicted if each.spec.node_name in nodes
        }, party
        self.seen["undisturbed evictions"] += len(evicted)
        for uid in uids:
            self.delete(uid)
        self.preemptors, self.disturbed = set(), False

    def outlast_a_stream(self, reserve_after):
        """7: whether a pod that needs a whole node starts while small ones keep coming and going."""
        self.settings = replace(
            self.settings, queue=replace(self.settings.queue, reserve_after=reserve_after)
        )
        for uid in list(self.pods):
            self.delete(uid)
        for name in NODES:
            self.put_node(name)
        self.restart()
        self.bind_seconds = 0
        for step in range(120):
            self.submit(gpu_pod(f"small{step}", 9000))
            if step == 20:
                self.submit(gpu_pod("large", gpus=2))
            if step == 40:
                self.crash()
            if running := [uid for uid, each in self.pods.items() if each.spec.node_name and step > 20]:
                self.delete(running[0] if running[0] != "default/large" else running[-1])
            self.run(10)
        return bool(self.pods["default/large"].spec.node_name)


ORDINARY = {each.__name__: weight for each, weight in CALM.items()} | {
    "add_pod_of_zeros": 1,
    "change_budget": 1,
}
FAULT_WEIGHTS = {
    "crash": 2,
    "change_node": 3,
    "bind_as_another_scheduler": 3,
    "call_late": 3,
    "deny_a_pod": 2,
    "add_hostile_pod": 1,
    "bind_with_no_record": 1,
}


def run(seed, faults):
    world = RuledWorld(seed)
    for number in itertools.count():
        weights = ORDINARY | FAULT_WEIGHTS if number // STRETCH % 3 else ORDINARY
        world.bind_seconds = world.rng.choice((0, 0.5, 3))
        world.termination_seconds = world.rng.choice((0, 2, 30))
        (event,) = world.rng.choices(list(weights), list(weights.values()))
        getattr(world, event)()
        world.seen["faults"] += event in FAULT_WEIGHTS
        world.run(world.rng.choice((0, 0, 0.25, 2)))
        world.check_cards()
        if number % STRETCH == STRETCH - 1 or world.seen["faults"] == faults:
            world.rest()
        if world.seen["faults"] == faults:
            break
    assert world.outlast_a_stream(reserve_after=60)
    return world.seen


@pytest.mark.long
def test_the_promises_hold_through_every_fault(caplog):
    seen = Counter()
    for seed, done in enumerate(range(0, FAULTS, FAULTS_PER_SEED)):
        print(f"seed {seed}, after {done} faults", flush=True)
        seen += run(seed, min(FAULTS_PER_SEED, FAULTS - done))
    print(dict(seen))
    assert seen["faults"] == FAULTS
    assert all(seen[each] for each in ("bound with rules", "refused", "evicted", "undisturbed evictions"))
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


def test_with_no_reservations_the_stream_does_starve_a_large_pod():
    assert not RuledWorld(0).outlast_a_stream(reserve_after="never")
