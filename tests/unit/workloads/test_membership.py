"""How a pod's labels and annotations name its group."""

import pytest

from dev.objects import (
    BLOCK,
    GROUP_INDEX,
    GROUP_NAME,
    GROUP_SIZE,
    HOSTNAME,
    PREFERRED_TOPOLOGY,
    RACK,
    REQUIRED_TOPOLOGY,
    UNCONSTRAINED_TOPOLOGY,
    pod,
)
from extender.model.errors import InputError
from extender.model.group import GroupKey, Membership, Mode, Slices, Topology
from extender.workloads.kinds import group_key, read_membership
from extender.workloads.topology import pinned_by_kueue
from tests.unit.ledgers import decoded

LEVELS = (BLOCK, RACK)
KUEUE, LWS = "kueue.x-k8s.io/", "leaderworkerset.sigs.k8s.io/"
SLICE_LEVEL, SLICE_SIZE = KUEUE + "podset-slice-required-topology", KUEUE + "podset-slice-size"
SLICES = SLICE_LEVEL + "-constraints"
REPLICA = {LWS + "name": "a", LWS + "group-index": "2"}
JOB_RANK = "batch.kubernetes.io/job-completion-index"


def member(labels=None, annotations=None, *, owner=None, **spec):
    built = pod("p", namespace="team", labels=labels, annotations=annotations, **spec)
    if owner:
        built["metadata"]["ownerReferences"] = [{"kind": owner, "name": "train", "uid": "u1"}]
    return decoded(built)


@pytest.mark.parametrize(
    ("shown", "key"),
    [
        (member(), None),
        (member({GROUP_NAME: "a"}), GroupKey("group", "team", "a")),
        (member({GROUP_NAME: "a"}, {GROUP_NAME: "b"}), GroupKey("group", "team", "b")),
        (
            member({LWS + "name": "a", LWS + "group-index": "2"}),
            GroupKey("LeaderWorkerSet", "team", "a-2"),
        ),
        (member({}, {REQUIRED_TOPOLOGY: RACK}, owner="Job"), GroupKey("Job", "team", "train", "u1")),
        (member(owner="Job"), None),
        (member({}, {REQUIRED_TOPOLOGY: RACK}, owner="ReplicaSet"), None),
        (member({GROUP_NAME: "a"}, {KUEUE + "pod-group-fast-admission": "true"}), None),
        (member({**REPLICA, GROUP_NAME: "b"}), GroupKey("group", "team", "b")),
        (
            member({**REPLICA, GROUP_NAME: "b", KUEUE + "managed": "true"}),
            GroupKey("LeaderWorkerSet", "team", "a-2"),
        ),
        (member({"ray.io/cluster": "train"}, owner="Job"), None),
    ],
)
def test_group_key(shown, key):
    assert group_key(shown) == key


@pytest.mark.parametrize(
    ("kind", "labels", "annotations", "expected"),
    [
        ("group", {GROUP_INDEX: "0"}, {GROUP_SIZE: "4"}, Membership(size=4, rank=0)),
        ("group", {GROUP_INDEX: "first"}, {}, Membership()),
        ("group", {GROUP_INDEX: "0", "r": "3"}, {GROUP_INDEX + "-label": "r"}, Membership(rank=3)),
        ("Job", {}, {JOB_RANK: "2", GROUP_SIZE: "4"}, Membership(rank=2)),
        (
            "LeaderWorkerSet",
            {LWS + "worker-index": "0"},
            {LWS + "size": "3"},
            Membership(size=3, rank=0, is_leader=True),
        ),
        ("Job", {}, {REQUIRED_TOPOLOGY: RACK}, Membership(topology=Topology(Mode.REQUIRED, 1))),
        ("Job", {}, {PREFERRED_TOPOLOGY: BLOCK}, Membership(topology=Topology(Mode.PREFERRED, 0))),
        ("Job", {}, {UNCONSTRAINED_TOPOLOGY: "true"}, Membership(topology=Topology(Mode.UNCONSTRAINED))),
        ("Job", {}, {UNCONSTRAINED_TOPOLOGY: "false"}, Membership()),
        ("Job", {}, {SLICE_LEVEL: RACK, SLICE_SIZE: "2"}, Membership(slices=Slices(1, 2))),
        ("Job", {}, {SLICES: f'[{{"topology": "{RACK}", "size": 2}}]'}, Membership(slices=Slices(1, 2))),
    ],
)
def test_membership(kind, labels, annotations, expected):
    assert read_membership(member(labels, annotations), kind, LEVELS) == expected


@pytest.mark.parametrize(
    ("annotations", "cause"),
    [
        ({GROUP_SIZE: "0"}, "total-count is '0', which is not a number from 1 to 10000"),
        ({GROUP_SIZE: "10001"}, "total-count is '10001'"),
        ({GROUP_SIZE: "four"}, "total-count is 'four'"),
        ({REQUIRED_TOPOLOGY: "zone"}, f"'zone', which is not a configured topology level ({BLOCK}, {RACK})"),
        ({REQUIRED_TOPOLOGY: RACK, PREFERRED_TOPOLOGY: RACK}, "both required and preferred topology"),
        ({SLICE_SIZE: "2"}, "must be set together"),
        ({REQUIRED_TOPOLOGY: RACK, SLICE_LEVEL: BLOCK, SLICE_SIZE: "2"}, f"{BLOCK} is wider than {RACK}"),
        ({SLICES: "[]"}, "give one level, with a size from 1 to 10000"),
        ({SLICES: f'[{{"topology": "{RACK}", "size": {2**63}}}]'}, "with a size from 1 to 10000"),
        ({SLICES: "[{"}, "constraints is '[{': "),
    ],
)
def test_bad_membership(annotations, cause):
    with pytest.raises(InputError) as raised:
        read_membership(member({}, annotations), "group", LEVELS)
    assert cause in str(raised.value)


@pytest.mark.parametrize(
    ("shown", "pinned"),
    [
        (member({KUEUE + "tas": "true"}), True),
        (member(schedulingGates=[{"name": KUEUE + "topology"}]), True),
        (member({KUEUE + "queue-name": "q"}, nodeSelector={RACK: "r1"}), False),
        (member({}, {KUEUE + "workload": "w"}, nodeSelector={RACK: "r1"}), False),
        (member({}, {KUEUE + "workload": "w", REQUIRED_TOPOLOGY: BLOCK}, nodeSelector={RACK: "r1"}), True),
        (member({}, {KUEUE + "workload": "w"}, nodeSelector={HOSTNAME: "n1"}), True),
        (member({KUEUE + "queue-name": "q"}, nodeSelector={BLOCK: "b1"}), False),
        (member({KUEUE + "podset": "main"}, {REQUIRED_TOPOLOGY: RACK}, nodeSelector={RACK: "r1"}), False),
        (member({KUEUE + "podset": "main"}, {REQUIRED_TOPOLOGY: RACK}, nodeSelector={"zone": "a"}), False),
        (member(nodeSelector={RACK: "r1"}), False),
    ],
)
def test_pinned_by_kueue(shown, pinned):
    assert pinned_by_kueue(shown, LEVELS) is pinned
