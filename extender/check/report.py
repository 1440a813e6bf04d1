"""Runs every check that the snapshot allows."""

from extender.check import neighbours, nodes, pods, quotas, teams
from extender.check.findings import Finding, Report
from extender.check.hami_release import HamiRelease
from extender.check.snapshot import Snapshot
from extender.devices.reading import read_node, read_quota
from extender.ledger.allocation import recorded_allocation
from extender.ledger.holds import Holds, Transition
from extender.ledger.ledger import Ledger
from extender.model.settings import GpuMode, Settings

GARBLED = Finding(
    "blocker",
    "ObjectUnreadable",
    "These objects cannot be decoded. Such a node takes no pod, and such a quota counts as 0.",
    "Correct the field that is named.",
)


def check(snapshot: Snapshot, settings: Settings, mode: GpuMode, now: float) -> Report:
    snapshot.join(settings)
    ledger, release = _ledger(snapshot, settings), HamiRelease(snapshot)
    findings = [
        *GARBLED.about(snapshot.garbled),
        *release.check(settings, mode),
        *nodes.check_nodes(snapshot, ledger, settings),
        *quotas.check_quotas(snapshot, settings),
        *neighbours.check_webhooks(snapshot, settings),
        *neighbours.check_dra(snapshot, ledger, settings),
        *neighbours.check_autoscalers(snapshot, ledger, settings),
    ]
    if "Node" not in snapshot.unread:
        findings += teams.check_teams(ledger)
    if not {"Node", "Pod"} & snapshot.unread.keys():
        findings += pods.check_running(snapshot, ledger, settings)
        findings += nodes.check_locks(snapshot, now)
        findings += pods.check_waiting(snapshot, ledger, settings)
    findings.sort(key=lambda each: each.severity)
    is_blocked = any(each.severity == "blocker" for each in findings)
    return Report(
        "blocked" if is_blocked else "incomplete" if snapshot.unread else "warnings" if findings else "clean",
        findings,
        [snapshot.unread[kind] for kind in sorted(snapshot.unread)],
        release.matching,
        release.placement(settings),
        len(snapshot.nodes),
        len(snapshot.pods),
    )


def _ledger(snapshot: Snapshot, settings: Settings) -> Ledger:
    """As the service would have it after a start."""
    ledger = Ledger(len(settings.topology_levels), settings)
    for node in snapshot.nodes:
        ledger.set_node(read_node(node, settings))
    for quota in snapshot.objects["ResourceQuota"]:
        ledger.usage.set_quota(quota.metadata.namespace, quota.metadata.name, read_quota(quota, settings))
        ledger.usage.teams.see_quota(quota.metadata.namespace, quota.metadata.name, quota)
    holds = Holds(ledger)
    for pod in snapshot.pods:
        if name := pod.spec.node_name:
            holds.put(Transition.BOOK, recorded_allocation(pod, name, settings, ledger.node(name).allocator))
    return ledger
