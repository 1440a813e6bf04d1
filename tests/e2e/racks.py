"""Nodes and groups for the topology tests. A node's name starts with its rack: `a1` stands in rack `a`."""

from dev.objects import RACK, gpu_pod, in_group, name_of, node

# kube-scheduler offers this node and the service refuses it. Only then does any change wake the pod.
TOO_SMALL = node("too-small", 100)


def rack(name, count, *cards, block="east", first=1, **fields):
    return [node(f"{name}{i}", *cards, block=block, rack=name, **fields) for i in range(first, first + count)]


def workers(name, count, gpumem=None, *, required=RACK, preferred=None, size=None, **fields):
    """A group of identical pods: `name-0`, `name-1` and so on."""
    members = [gpu_pod(f"{name}-{rank}", gpumem, **fields) for rank in range(count)]
    return in_group(members, name, size=size, required=required, preferred=preferred)


def nodes_of(cluster, members):
    return [cluster.placements.get(name_of(member)) for member in members]


def racks_of(cluster, members):
    return {name and name.rstrip("0123456789") for name in nodes_of(cluster, members)}


async def refused_whole(cluster, members, cause="GroupNotFit"):
    """Checks that no member is bound or holds anything after a second try, and returns the message."""
    for member in members:
        # Whatever each was told first, kube-scheduler has now offered them all.
        await cluster.refused(member, "nodes are available")
    message = await cluster.still_refused(members[0], cause)
    assert set(nodes_of(cluster, members)) == {None}
    assert not {hold["pod"] for hold in await cluster.service.holds()} & set(map(name_of, members))
    return message
