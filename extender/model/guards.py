"""The annotations by which Cluster Autoscaler and Karpenter are kept from removing a node."""

from collections.abc import Mapping

from extender.model.kube import Pod

_KARPENTER = {"karpenter.sh/do-not-disrupt": "true"}
POD_GUARDS = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", **_KARPENTER}
NODE_GUARDS = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true", **_KARPENTER}
# On a node: which of its guards are ours to remove.
GUARDED = "cardledger.io/guarded"


def is_daemon(pod: Pod) -> bool:
    """A DaemonSet's or a static pod. It goes with its node, which an autoscaler counts as empty."""
    return any(each.kind in ("DaemonSet", "Node") for each in pod.metadata.owner_references)


def guards_lacking(pod: Pod) -> dict[str, str]:
    """The pod's own value wins. On a daemon, a guard would keep Karpenter off an empty node."""
    own = pod.metadata.annotations
    return {} if is_daemon(pod) else {key: value for key, value in POD_GUARDS.items() if key not in own}


def is_pinned(annotations: Mapping[str, str]) -> bool:
    """Whether a node's annotations keep an autoscaler from removing it."""
    return any(annotations.get(key) == value for key, value in NODE_GUARDS.items())
