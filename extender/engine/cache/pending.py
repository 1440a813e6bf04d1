"""The unbound pods that we are asked about."""

from collections.abc import Collection
from dataclasses import dataclass

from msgspec.structs import replace

from extender.devices.reading import resolve_request
from extender.engine.cache.owners import Owners
from extender.model import kube
from extender.model.errors import InputError
from extender.model.pod import PodFacts, claims_volumes, controller_of
from extender.model.refusal import Reason, Refusal
from extender.model.request import Request
from extender.model.settings import CPU_ONLY_CAUSE, CpuOnlyCluster, GpuMode, Settings
from extender.model.time_limit import read_time_limit
from extender.placement.candidates import NodeSet
from extender.workloads.kinds import read_pod
from extender.workloads.topology import has_topology_annotation, pinned_by_kueue, read_topology

# The default of kube-scheduler's `bindTimeoutSeconds`.
_VOLUME_BINDING_SECONDS = 600


@dataclass(slots=True)
class Sleep:
    """A pod that kube-scheduler has put aside."""

    since: float
    wake_at: float | None = None
    wakes: int = 0


@dataclass(frozen=True, slots=True)
class Denial:
    """The API server rejects the pod's Bindings, so it holds nothing `until` its next try."""

    refusal: Refusal
    until: float
    count: int
    # Then a dry run will tell, before anyone is evicted, whether it still does.
    only_dry_runs: bool


@dataclass(slots=True, eq=False, weakref_slot=True)
class PendingPod:
    pod: kube.Pod
    facts: PodFacts
    # A refusal, for a pod that can go nowhere as it is written.
    request: Request | Refusal
    last_heard: float
    # Whether the watch has shown the pod, and will therefore show its end.
    watched: bool = False
    # Whether kube-scheduler has called us about it.
    called: bool = False
    observed: bool = False
    # The nodes offered when the pod was last refused, or at a group member's last filter.
    candidates: NodeSet | None = None
    # Those that kube-scheduler did not offer although they had what it counts.
    withheld: NodeSet | None = None
    # Those that it would offer if pods were evicted; and for a single pod, by node, whom it would evict.
    proposed: NodeSet | None = None
    blockers: dict[str, list[str]] | None = None
    # The UIDs of the pods last evicted for it. They must be gone before others are chosen.
    victims: tuple[str, ...] = ()
    # Its last filter call was about its nominated node alone, so the full call comes next.
    probed: bool = False
    # A filter call has passed it the best node alone.
    narrowed: bool = False
    # Its conditions when it got its hold.
    held_under: tuple[kube.Condition, ...] = ()
    sleep: Sleep | None = None
    denial: Denial | None = None
    # Its last filter call passed the node of its group's plan, so kube-scheduler counts it there.
    assumed: bool = False

    @property
    def uid(self) -> str:
        return self.facts.uid

    @property
    def asked(self) -> Request:
        """For a pod that is known to have a request, as one in a job is."""
        assert isinstance(self.request, Request)
        return self.request

    @property
    def volume_seconds(self) -> int:
        """How long kube-scheduler may spend on the pod's volumes between scoring and binding it."""
        return _VOLUME_BINDING_SECONDS if claims_volumes(self.pod) else 0

    @property
    def is_predicted(self) -> bool:
        return isinstance(self.request, Request) and self.request.is_predicted

    @property
    def doubt(self) -> str | None:
        """Why nothing is evicted or kept for it: which devices it would take cannot be told."""
        return self.request.doubt if isinstance(self.request, Request) else None

    def denied_at(self, now: float) -> Denial | None:
        return self.denial if self.denial and now < self.denial.until else None

    def may_evict(self, now: float) -> bool:
        is_denied = self.denial is not None and (now < self.denial.until or not self.denial.only_dry_runs)
        return self.pod.spec.preemption_policy != "Never" and not is_denied

    def withdraw(self, row: int) -> None:
        """Takes a node that has changed out of what kube-scheduler offered."""
        self.candidates = self.candidates and self.candidates.without(row)
        self.proposed = self.proposed and self.proposed.without(row)


class PendingPods:
    def __init__(self, settings: Settings, gpu_mode: GpuMode, owners: Owners) -> None:
        self.settings = settings
        self._gpu_mode, self._owners = gpu_mode, owners
        self.by_uid: dict[str, PendingPod] = {}
        self.sleeping: dict[str, PendingPod] = {}
        # The sleepers that may have a `wake_at`.
        self.alarms: dict[str, PendingPod] = {}

    def get(self, uid: str) -> PendingPod | None:
        return self.by_uid.get(uid)

    def read(self, pod: kube.Pod, now: float) -> PendingPod:
        """An entry that is not kept."""
        pod = self._owners.inventory.joined(pod)
        return PendingPod(pod, self._facts(pod), self._resolve(pod), now)

    def note(self, pod: kube.Pod, now: float, *, called: bool = False, watched: bool = False) -> PendingPod:
        """Keeps the pod as a call or the watch shows it, unless a newer version is known."""
        entry, pod = self.by_uid.get(pod.uid), self._owners.inventory.joined(pod)
        if entry is None:
            entry = self.by_uid[pod.uid] = self.read(pod, now)
        elif pod != entry.pod and not _is_older(pod, entry.pod):
            if not _asks_alike(pod, entry.pod):
                entry.facts, entry.request = self._facts(pod), self._resolve(pod)
            entry.pod = pod
        entry.last_heard, entry.called, entry.watched = now, entry.called or called, entry.watched or watched
        return entry

    def retime(self, owners: Collection[str]) -> None:
        """These owners' deadlines have changed."""
        for entry in self.by_uid.values() if owners else ():
            if controller_of(entry.pod) in owners:
                entry.facts = self._facts(entry.pod)

    def retime_all(self) -> None:
        for entry in self.by_uid.values():
            entry.facts = self._facts(entry.pod)

    def remove(self, uid: str) -> PendingPod | None:
        self.sleeping.pop(uid, None)
        return self.by_uid.pop(uid, None)

    def put_to_sleep(self, entry: PendingPod, now: float) -> Sleep:
        entry.sleep = Sleep(entry.sleep.since if entry.sleep else now)
        if entry.uid in self.by_uid:
            self.sleeping[entry.uid] = entry
        return entry.sleep

    def mark_awake(self, entry: PendingPod) -> None:
        entry.sleep = None
        self.sleeping.pop(entry.uid, None)

    def wake_at(self, entry: PendingPod, when: float) -> None:
        """Has a sleeping pod woken at that time, unless it is due earlier."""
        if entry.sleep is not None and (entry.sleep.wake_at is None or when < entry.sleep.wake_at):
            entry.sleep.wake_at, self.alarms[entry.uid] = when, entry

    def wake_soon(self, entry: PendingPod, now: float) -> None:
        """A pod that is already being woken is not hurried."""
        if entry.sleep is not None and not entry.sleep.wakes:
            self.wake_at(entry, now)

    def _facts(self, pod: kube.Pod) -> PodFacts:
        facts = read_pod(pod)
        if limit := read_time_limit(pod, self._owners.end_of(controller_of(pod)), self._owners.has_kueue):
            return replace(facts, time_limit=limit)
        return facts

    def _resolve(self, pod: kube.Pod) -> Request | Refusal:
        levels = self.settings.topology_levels
        try:
            request = resolve_request(pod, self.settings)
        except InputError as error:
            return Reason.INVALID_REQUEST.because(str(error))
        if request.asks and isinstance(self._gpu_mode, CpuOnlyCluster):
            return Reason.CPU_ONLY.because(CPU_ONLY_CAUSE)
        if has_topology_annotation(pod.metadata.annotations) and not pinned_by_kueue(pod, levels):
            try:
                read_topology(pod, levels)
            except InputError as error:
                return Reason.GROUP_INVALID.because(str(error))
        return request


def _asks_alike(pod: kube.Pod, known: kube.Pod) -> bool:
    """Whether only the status and the version differ, as after each of kube-scheduler's attempts."""
    metadata = replace(pod.metadata, resource_version=known.metadata.resource_version)
    return replace(pod, metadata=metadata, status=known.status) == known


def _is_older(pod: kube.Pod, known: kube.Pod) -> bool:
    """Only a guess, as versions are opaque. A wrong one costs a Binding's retry and nothing else."""
    version, known_version = pod.metadata.resource_version, known.metadata.resource_version
    return bool(version) and (len(version), version) < (len(known_version), known_version)
