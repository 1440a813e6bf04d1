"""The labels and annotations that belong to no source of cards and no kind of workload."""

import zlib

HOSTNAME = "kubernetes.io/hostname"
# The taint of a cordoned node.
UNSCHEDULABLE = "node.kubernetes.io/unschedulable"
UNREACHABLE = "node.kubernetes.io/unreachable"
# How kube-scheduler says that a node has no devices for a pod's claims.
NO_DEVICES = "cannot allocate all claims"
# The taints of a node that Cluster Autoscaler or Karpenter is removing.
REMOVAL_TAINTS = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")
# How the taints begin that tell of one node's state, which a new one would not share.
PASSING_TAINTS = (
    *REMOVAL_TAINTS,
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "karpenter.sh/unregistered",
    "DeletionCandidateOfClusterAutoscaler",
    *(f"{kind}-taint.cluster-autoscaler.kubernetes.io/" for kind in ("startup", "status", "ignore")),
)

# On a workload or its pods. "false" has them placed singly.
PLACE_TOGETHER = "cardledger.io/place-together"

# On pods, our own
WAKE = "cardledger.io/wake"
# A label and an annotation of the pods that ask an autoscaler for nodes.
PLACEHOLDER = "cardledger.io/placeholder"
FENCE = "cardledger.io/fence"
RECORD = "cardledger.io/queue"
# Where releases up to 0.2.0 recorded a nomination. It is read and erased, and never written.
ROOM_RECORD = "cardledger.io/preemption-room"
# Followed by a digest of the pod's UID.
BOOKING_PREFIX = "cardledger.io/booking-"


def booking_key(uid: str) -> str:
    """No manifest can know this key, so applying one again cannot overwrite our copy of the pod's cards."""
    return f"{BOOKING_PREFIX}{zlib.crc32(uid.encode(errors='replace')):08x}"


# On the standbys' Lease: the Unix time up to which release 0.2.0 counted card time. It is never written.
COUNTED_TO = "cardledger.io/card-time-counted-to"

# Written by users, on a pod, on a ResourceQuota and on a node
MOVABLE = "cardledger.io/movable"
GUARANTEE = "cardledger.io/guaranteed-gpumem"
MAINTENANCE = "cardledger.io/maintenance-at"
