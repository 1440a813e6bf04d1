"""Counts DRA's devices again from slices and claims alone. Each check returns its complaints."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from dev import records
from dev.objects import GROUP_NAME, Json, name_of
from dev.pod_rules import has_rules


def results_of(claim: Json) -> list[Json]:
    results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", [])
    return [each for each in results if not each.get("adminAccess")]


def memory_by_node(slices: Iterable[Json], claims: Iterable[Json]) -> Counter[str]:
    """The MiB that claims have. A share of no memory is charged 1."""
    devices = {
        (spec["driver"], spec["pool"]["name"], device["name"]): (spec["nodeName"], device)
        for spec in (each["spec"] for each in slices)
        for device in spec.get("devices", [])
    }
    booked = Counter[str]()
    for result in (each for claim in claims for each in results_of(claim)):
        node, device = devices.get((result["driver"], result["pool"], result["device"]), ("", {}))
        if whole := device.get("capacity", {}).get("memory"):
            size = result.get("consumedCapacity", {}).get("memory", whole["value"])
            booked[node] += max(1, int(records.quantity(size)) >> 20)
    return booked


def ledger_differences(
    ledger: Mapping[str, Json], slices: Sequence[Json], claims: Sequence[Json]
) -> list[str]:
    """Compares the service's /api/v1/nodes with the claims. A reservation shows in the ledger alone."""
    booked, complaints = memory_by_node(slices, claims), []
    for name in {each["spec"]["nodeName"] for each in slices} & ledger.keys():
        bookings = (each for card in ledger[name]["cards"] for each in card["bookings"])
        shown = sum(each["memory"] for each in bookings if each.get("hold") in (None, "claim"))
        if shown != booked[name]:
            complaints.append(f"{name}: the ledger has {shown} MiB, the claims {booked[name]}")
    return complaints


def needless_waits(slices: Sequence[Json], claims: Sequence[Json], pods: Sequence[Json]) -> list[str]:
    """For single pods without rules, whose one claim asks for any whole devices."""
    taken = Counter(each["pool"] for claim in claims for each in results_of(claim))
    free = max(
        (len(each["spec"]["devices"]) - taken[each["spec"]["pool"]["name"]] for each in slices), default=0
    )
    by_name, complaints = {name_of(each): each for each in claims}, []
    for pod in pods:
        made = pod["status"].get("resourceClaimStatuses", [])
        is_plain = GROUP_NAME not in pod["metadata"].get("labels", {}) and not has_rules(pod)
        if (
            made
            and is_plain
            and not records.node_of(pod)
            and (claim := by_name.get(made[0]["resourceClaimName"]))
        ):
            count = claim["spec"]["devices"]["requests"][0]["exactly"]["count"]
            complaints += [f"{records.key_of(pod)} would fit now"] * (count <= free)
    return complaints
