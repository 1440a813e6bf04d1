"""DRA in the engine. No allocator runs here: a pod gets the predicted devices, or a test writes its claim."""

import random
from typing import ClassVar

import msgspec
import numpy as np
import pytest

from dev import dra
from dev.dra import HAMI, allocated, by_name, claim, claiming, dra_node, request, template
from dev.fleet import STOCK, stock_node
from dev.objects import GPU, gpu_pod, in_group, manifest, node
from extender.devices.dra import objects
from extender.engine.events import KindListed
from extender.explain.nodes import card_reports
from extender.model import kube
from extender.model.refusal import Reason, Refusal
from extender.placement.feasibility import feasible
from extender.placement.fit import fit, fits
from extender.workloads.catalog import Outage, Trouble
from tests.unit.ledgers import decoded
from tests.unit.queueing import Busy

CLASSES = list(map(dra.device_class, (dra.NVIDIA, dra.MIG, HAMI, dra.AMD, "nic.example.com")))
ONE, WHOLE = template("one", request()), dra.nvidia_slice("n", 2)
PROFILE = f"device.attributes['{dra.NVIDIA}'].profile == '{{}}'"


class Claiming(Busy):
    KINDS: ClassVar = Busy.KINDS | objects.BY_NAME

    def __init__(self, *things, **settings):
        super().__init__(**settings)
        for kind in objects.BY_NAME:
            self.engine.see(KindListed(kind, None), self.now)
        self.add(*CLASSES, *things)

    def on_bound(self, allocation):
        assert not any(each.overbooked for each in self.cards(allocation.node))

    def cards(self, name="n"):
        return card_reports(self.engine.ledger.node(name))

    def used(self, name="n"):
        return [each.used_memory for each in self.cards(name)]

    def closed(self, name="n"):
        return str(self.engine.ledger.node(name).cards_refusal())

    def remove(self, thing):
        self.delete((self.KINDS[thing["kind"]], "default", thing["metadata"]["name"]))
        self.run(1)


def test_a_pool_counts_once_all_slices_of_its_newest_generation_are_there():
    def part(name, at, generation):
        pool = {"generation": generation, "resourceSliceCount": 2}
        return dra.resource_slice("n", dra.NVIDIA, [dra.nvidia_gpu("n", at)], part=name, pool=pool)

    cluster = Claiming(dra_node("n"), part("a", 0, 1), ONE, claiming("p", "one"))
    assert "only some slices" in cluster.closed()
    cluster.add(part("b", 1, 1))
    assert cluster.used() == [16384, 0]
    cluster.add(part("c", 2, 2))
    assert "only some slices" in cluster.closed()
    cluster.add(part("d", 0, 2))
    assert [(each.uuid, each.used_memory) for each in cluster.cards()] == [("GPU-n-2", 0), ("GPU-n-0", 16384)]


def test_a_driver_that_restarts_frees_no_quota_and_one_that_is_removed_is_forgotten():
    mine = allocated(claim("c", request()), WHOLE, 1)
    cluster = Claiming(dra_node("n"), WHOLE, mine, claiming("p", by_name("c"), nodeName="n"))
    cluster.remove(WHOLE)
    assert "withdrawn" in cluster.closed()
    assert cluster.engine.ledger.usage.booked("default").memory == 16384
    cluster.end("p")
    cluster.remove(mine)
    assert not cluster.cards()


def test_partitions_are_counted_on_their_cards():
    fixed = dra.resource_slice("amd", dra.AMD, [*dra.amd_gpu("amd", 0, partitions=4), *dra.amd_gpu("amd", 1)])
    counters, devices = dra.dynamic_mig("n", 0)
    # From Kubernetes 1.35 on, counters have a slice of their own.
    two = {"pool": {"resourceSliceCount": 2}}
    cluster = Claiming(
        *map(dra_node, ("n", "amd")),
        fixed,
        dra.resource_slice("n", dra.NVIDIA, [], part="counters", sharedCounters=[counters], **two),
        dra.resource_slice("n", dra.NVIDIA, devices, **two),
        ONE,
        template("half", request(dra.MIG, PROFILE.format("2g.12gb"))),
        template("amd", request(dra.AMD)),
    )
    cluster.add(claiming("half", "half"), claiming("amd", "amd"), claiming("whole", "one"))
    assert [(each.memory, each.used_memory) for each in cluster.cards()] == [(24192, 12032)]
    assert [(each.memory, each.used_cores) for each in cluster.cards("amd")] == [(196608, 25), (196608, 0)]
    assert cluster.node_of("whole") is None


def test_a_taint_rule_closes_its_device():
    spec = {"deviceSelector": {"pool": "n", "device": "gpu-0"}, "taint": {"key": "x", "effect": "NoSchedule"}}
    rule = manifest(dra.API_VERSION, "DeviceTaintRule", "r", spec=spec)
    cluster = Claiming(dra_node("n"), WHOLE, rule, ONE, claiming("a", "one"), claiming("b", "one"))
    assert cluster.used() == [0, 16384]
    cluster.remove(rule)
    assert cluster.node_of("b") == "n"


@pytest.mark.parametrize("other", [node("n", 16384), stock_node("n", 2), dra.hami_slice("n", 2)])
def test_a_node_whose_cards_are_offered_twice_is_closed(other):
    nodes = [dra_node("n")] * (other["kind"] != "Node")
    cluster = Claiming(*nodes, other, WHOLE, ONE, claiming("a", "one"), gpu_pod("b"), stockNodeSelector=STOCK)
    assert cluster.closed().startswith("NodeServedTwice: the ")
    assert cluster.node_of("a") is cluster.node_of("b") is None


def test_a_shared_claim_is_charged_once_until_its_last_pod_ends():
    pods = [claiming(name, by_name("c"), nodeName="n") for name in "ab"]
    watching = claim("admin", request(adminAccess=True))
    watching = allocated(watching, WHOLE, 0)
    watching["status"]["allocation"]["devices"]["results"][0]["adminAccess"] = True
    cluster = Claiming(*pods, allocated(claim("c", request()), WHOLE, 1), watching, WHOLE, dra_node("n"))
    cluster.add(claiming("monitor", by_name("admin"), nodeName="n"))
    for leaving in "ab":
        assert cluster.used() == [0, 16384]
        assert cluster.engine.ledger.usage.booked("default").figures == (16384, 100, 1)
        cluster.end(leaving)
    assert cluster.used() == [0, 0]


def test_a_claim_that_stays_allocated_without_a_pod_is_counted_and_is_no_victim():
    kept = allocated(claim("kept", request(count=2)), WHOLE, 0, 1)
    cluster = Claiming(dra_node("n"), WHOLE, ONE, kept)
    cluster.add(claiming("other", by_name("missing")), wait=10)
    cluster.add(claiming("urgent", "one", priority=100), wait=60)
    assert cluster.holds("claim") == {"claim-kept": "n"}
    assert cluster.node_of("urgent") is None
    cluster.remove(kept)
    assert cluster.node_of("urgent") == "n"


def test_pods_that_wait_for_one_claim_evict_for_one_device():
    cluster = Claiming(
        dra_node("n"), WHOLE, ONE, claim("c", request()), claiming("a", "one"), claiming("b", "one")
    )
    cluster.termination_seconds = 30
    cluster.offered_to = lambda pod: []
    cluster.add(*(claiming(name, by_name("c"), priority=100) for name in "xy"))
    refused = kube.Condition("PodScheduled", "False", "Unschedulable", "1 cannot allocate all claims.")
    for name in "xy":
        cluster.put(msgspec.structs.replace(cluster.pod(name), status=kube.PodStatus(conditions=(refused,))))
    cluster.run(10)
    assert len(cluster.evicted) == 1


def test_the_claims_allocation_replaces_a_wrong_forecast():
    cluster = Claiming(dra_node("n"), WHOLE, mine := claim("c", request()), claiming("p", by_name("c")))
    assert cluster.used() == [16384, 0]
    cluster.add(allocated(mine, WHOLE, 1))
    assert cluster.used() == [0, 16384]


def test_a_pod_waits_for_its_template_with_that_cause():
    cluster = Claiming(dra_node("n"), WHOLE, claiming("p", "one"))
    assert "ResourceClaimTemplate default/one has not been seen" in cluster.explain("p").summary
    cluster.add(ONE)
    assert cluster.used() == [16384, 0]


def test_without_the_right_to_list_claims_they_are_left_to_kube_scheduler():
    cluster = Claiming(dra_node("n"), WHOLE)
    cluster.engine.see(KindListed("ResourceClaim", Trouble(Outage.FORBIDDEN, "no")), cluster.now)
    cluster.add(claiming("p", "one"))
    assert (cluster.node_of("p"), cluster.cards()) == ("n", [])


@pytest.mark.parametrize(
    ("selector", "cause"),
    [("isURL(device.driver)", "isURL"), (f"{[0] * 200}.all(a, {[0] * 200}.all(b, a == b))", "cost too much")],
    ids=["unknown", "dear"],
)
def test_a_group_that_cannot_be_judged_holds_nothing(selector, cause):
    odd = template("odd", request(dra.NVIDIA, selector))
    cluster = Claiming(dra_node("n"), WHOLE, odd, *in_group([claiming(name, "odd") for name in "ab"], "g"))
    assert not cluster.engine.ledger.allocations
    assert cause in cluster.explain("a").summary


def test_a_uuid_names_one_card_among_equal_nodes():
    names = [f"n{at}" for at in range(20)]
    cluster = Claiming(*map(dra_node, names), *(dra.nvidia_slice(name, 1) for name in names))
    named = request(dra.NVIDIA, f"device.attributes['{dra.NVIDIA}'].uuid == 'GPU-n13-0'")
    cluster.add(template("named", named), claiming("a", "named"), claiming("b", "named"))
    assert (cluster.node_of("a"), cluster.node_of("b")) == ("n13", None)
    assert len(set(cluster.engine.ledger.columns.build[1:].tolist())) == 2


def test_a_reservation_moves_to_a_spare_when_first_fit_takes_its_device():
    published, small = dra.mig_slice("n", 1), request(dra.MIG, PROFILE.format("1g.6gb"))
    cluster = Claiming(dra_node("n"), published, template("small", small))
    state, asked = cluster.engine.ledger.node, cluster.engine.read(decoded(claiming("p", "small")), 0)
    place = cluster.engine.placer.allocate(asked.facts, asked.request, "n")
    cluster.engine.ledger.put(msgspec.structs.replace(place, kind=type(place.kind).NOMINATED, turn=1))
    cluster.add(*(claiming(f"p{at}", "small") for at in range(4)))
    assert [cluster.node_of(f"p{at}") for at in range(4)] == ["n", "n", "n", None]
    assert [state("n").allocations[cluster.pod(f"p{at}").uid].uses[0].device for at in range(3)] == [1, 2, 3]


def test_a_mapped_resource_fits_either_kind_of_node():
    mapping = dra.device_class(dra.NVIDIA, extendedResourceName=GPU)
    things = mapping, dra_node("n"), WHOLE, node("h", 16000), gpu_pod("pair", gpus=2), gpu_pod("one")
    cluster = Claiming(*things)
    assert (cluster.node_of("pair"), cluster.node_of("one")) == ("n", "h")
    assert Claiming(*things, dra={"extendedResources": False}).node_of("pair") is None


@pytest.mark.parametrize("seed", range(4))
def test_the_arrays_rule_out_no_node_that_fits(seed):
    chance, names = random.Random(seed), [f"n{at}" for at in range(12)]
    makers = [
        dra.hami_slice,
        dra.mig_slice,
        dra.nvidia_slice,
        lambda name, n: dra.nvidia_slice(name, n, shares=3),
    ]
    asks = [
        *(
            request(HAMI, count=chance.randint(1, 2), memory=2000 * n, cores=chance.choice([0, 30]))
            for n in range(1, 8)
        ),
        *(request(dra.MIG, PROFILE.format(each), count=n) for each in ("1g.6gb", "2g.12gb") for n in (1, 2)),
        *(request(count=n, memory=memory) for n in (1, 2, None) for memory in (None, 9000)),
    ]
    asks += [dra.first_available(*chance.sample(asks, 2)) for _ in range(4)]
    cluster = Claiming(
        *map(dra_node, names),
        *(makers[at % 4](name, 2) for at, name in enumerate(names)),
        *(template(f"t{at}", each) for at, each in enumerate(asks)),
        queue={"reserveAfter": 0, "reserveShare": 100},
    )
    ledger, seen = cluster.engine.ledger, set()
    for turn in range(4):
        cluster.add(
            *(claiming(f"p{turn}-{at}", f"t{chance.randrange(len(asks))}") for at in range(12)), wait=3
        )
        cluster.end(*chance.sample([each.metadata.name for each in cluster.pods.values()], 3))
        for at in range(len(asks)):
            asked = cluster.engine.read(decoded(claiming("x", f"t{at}"), kube.Pod), 0).request
            outcomes = [fit(state, asked) for state in ledger.nodes]
            fitting = [not isinstance(each, Refusal) for each in outcomes]
            seen |= {reason for each in outcomes if isinstance(each, Refusal) for reason in each.reasons}
            assert fitting == [fits(state, asked) for state in ledger.nodes]
            assert not (fitting & ~feasible(ledger, asked)).any()
            passing = cluster.engine.placer.passing(ledger, asked, np.arange(len(ledger.nodes)))
            assert passing.tolist() == np.flatnonzero(fitting).tolist()
    assert {Reason.CARD_MEMORY, Reason.CARD_TAKEN, Reason.CARD_MIG_PLACEMENT} <= seen
