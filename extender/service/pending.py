"""The unbound pods that we are asked about."""

from dataclasses import dataclass, field

from extender.devices.reading import resolve_request
from extender.ledger.claim import Claim
from extender.model import kube
from extender.model.errors import InputError
from extender.model.pod import PodFacts
from extender.model.refusal import Reason, Refusal
from extender.model.request import Request
from extender.model.settings import CPU_ONLY_CAUSE, CpuOnlyCluster, GpuMode, Settings
from extender.placement.candidates import NodeSet
from extender.service.throttle import Throttle
from extender.workloads.kinds import read_pod
from extender.workloads.topology import has_topology_annotation, pinned_by_kueue, read_topology


@dataclass(slots=True)
class Sleep:
    """A pod that kube-scheduler has put aside."""

    since: float
    # The ledger's `openings` when the pod was last found not to fit.
    openings: int
    # When to wake it whether or not it fits.
    wake_at: float | None = None
    wakes: int = 0


@dataclass(slots=True)
class Preempting:
    """A pod's dealings with preemption, ours and kube-scheduler's."""

    # The room annotation, as we last wrote or read it.
    annotation: str | None = None
    # The UIDs of the pods last evicted for it. They must be gone before others are chosen.
    victims: tuple[str, ...] = ()
    # Pods that could not be evicted or did not leave in time, and when to consider them again.
    spared: dict[str, float] = field(default_factory=dict)
    searches: Throttle = field(default_factory=Throttle)
    # By node, the victims that kube-scheduler was given to choose from, and until when it may act.
    proposed: dict[str, list[str]] = field(default_factory=dict)
    left_to_scheduler: float = 0
    # By node, where its whole group would go if kube-scheduler chose that one.
    group_seats: dict[str, list[Claim]] = field(default_factory=dict)
    nomination: str = ""
    # The nodes that kube-scheduler would offer if enough pods were evicted from them.
    reachable: NodeSet | None = None
    # By node, the pods that kube-scheduler would evict there for a single pod.
    blockers: dict[str, list[str]] = field(default_factory=dict)
    # What was last decided or reported, in words.
    note: str | None = None


@dataclass(slots=True)
class Pending:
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
    # Its last filter call was about its nominated node alone, so the full call comes next.
    probed: bool = False
    sleep: Sleep | None = None
    preempting: Preempting = field(default_factory=Preempting)

    @property
    def uid(self) -> str:
        return self.facts.uid

    def nodes_within_reach(self) -> NodeSet | None:
        reachable = self.preempting.reachable
        return self.candidates | reachable if self.candidates and reachable else self.candidates or reachable


class PendingPods:
    def __init__(self, settings: Settings, gpu_mode: GpuMode) -> None:
        self._settings = settings
        self._gpu_mode = gpu_mode
        self.by_uid: dict[str, Pending] = {}
        self.sleeping: dict[str, Pending] = {}

    def get(self, uid: str) -> Pending | None:
        return self.by_uid.get(uid)

    def find(self, namespace: str, name: str) -> Pending | None:
        named = (
            e
            for e in reversed(self.by_uid.values())
            if (e.facts.namespace, e.facts.name) == (namespace, name)
        )
        return next(named, None)

    def read(self, pod: kube.Pod, now: float) -> Pending:
        """An entry that is not kept."""
        return Pending(pod, read_pod(pod), self._resolve(pod), now)

    def note(self, pod: kube.Pod, now: float) -> Pending:
        """Keeps the pod as a call or the watch shows it, unless a newer version is known."""
        entry = self.by_uid.get(pod.uid)
        if entry is None:
            entry = self.by_uid[pod.uid] = self.read(pod, now)
        elif pod != entry.pod and not _is_older(pod, entry.pod):
            entry.pod, entry.facts, entry.request = pod, read_pod(pod), self._resolve(pod)
        entry.last_heard = now
        return entry

    def remove(self, uid: str) -> Pending | None:
        self.sleeping.pop(uid, None)
        return self.by_uid.pop(uid, None)

    def put_to_sleep(self, entry: Pending, openings: int, now: float) -> Sleep:
        entry.sleep = Sleep(entry.sleep.since if entry.sleep else now, openings)
        if entry.uid in self.by_uid:
            self.sleeping[entry.uid] = entry
        return entry.sleep

    def mark_awake(self, entry: Pending) -> None:
        entry.sleep = None
        self.sleeping.pop(entry.uid, None)

    def wake_at(self, entry: Pending, when: float) -> None:
        """Has a sleeping pod woken at that time, unless it is due earlier."""
        if entry.sleep is not None and (entry.sleep.wake_at is None or when < entry.sleep.wake_at):
            entry.sleep.wake_at = when

    def wake_soon(self, entry: Pending, now: float) -> None:
        """A pod that is already being woken is not hurried."""
        if entry.sleep is not None and not entry.sleep.wakes:
            self.wake_at(entry, now)

    def _resolve(self, pod: kube.Pod) -> Request | Refusal:
        levels = self._settings.topology_levels
        try:
            request = resolve_request(pod, self._settings)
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


def _is_older(pod: kube.Pod, known: kube.Pod) -> bool:
    """Only a guess, as versions are opaque. A wrong one costs a Binding's retry and nothing else."""
    version, known_version = pod.metadata.resource_version, known.metadata.resource_version
    return bool(version) and (len(version), version) < (len(known_version), known_version)
