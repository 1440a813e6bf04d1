"""What a group must wait for before it is planned: its size, its pods, and nodes for each of them."""

from dataclasses import dataclass

import msgspec

from extender.engine.cache.pending import PendingPod
from extender.engine.groups.members import GroupSpec, Members
from extender.engine.groups.placeholders import Placeholders
from extender.engine.groups.plans import GroupPlans
from extender.engine.groups.records import LIVE, MemberState
from extender.engine.groups.waves import Wave
from extender.model.limits import MAX_GROUP_SIZE
from extender.model.pod import has_hidden_needs
from extender.model.refusal import Reason, Refusal
from extender.workloads.catalog import Catalog, Outage

# How long to wait for pods, or a controller, that may never come.
_PATIENCE_SECONDS = 5


@dataclass
class Readiness:
    _members: Members
    _placeholders: Placeholders
    _plans: GroupPlans
    _catalog: Catalog
    _first_arrival: float
    last_arrival: float
    # When an answer will change though nothing else has.
    look_again: float | None = None

    def note_arrival(self, now: float) -> None:
        self._first_arrival, self.last_arrival = min(self._first_arrival, now), now

    def spec(self, now: float) -> GroupSpec | Refusal | None:
        """None if the members are placed singly, as they are where the size cannot be known."""
        members = self._members
        if members.is_no_group:
            return None
        if isinstance(spec := members.spec(), Refusal):
            return spec
        if members.is_sized_by_object:
            size = sum(members.quorum(stage, 0).size for stage in members.stages())
            spec = msgspec.structs.replace(spec, size=size)
        elif not members.workload.sized_by_pods:
            return self._unsized(now)
        if spec.size is None:
            return None
        if spec.size > MAX_GROUP_SIZE:
            return Reason.GROUP_INVALID.because(
                f"{members} has {spec.size} pods; the limit is {MAX_GROUP_SIZE}"
            )
        if spec.slices is not None and spec.slices.size > max(spec.size, members.live):
            return Reason.GROUP_INVALID.because(
                f"{members} has {spec.size} pods, but slices of {spec.slices.size}"
            )
        return spec

    def why_unread(self) -> str | None:
        """What keeps us from its object."""
        known, trouble = self._members.known, self._catalog.troubles.get(self._members.key.kind)
        if known is not None:
            return known.error and f"{self._members} cannot be read: {known.error}"
        return f"{self._members} has not been seen" + (
            f": {trouble.cause}" if trouble else " yet, or is deleted"
        )

    def gathering(self, spec: GroupSpec, now: float) -> Refusal | None:
        """The refusal while a new group's pods are still arriving, which needs no look at each of them."""
        if self._members.started or self._placeholders.leaders:
            return None
        quorum = self._members.quorum(self._members.stage, spec.size or 0)
        if (missing := quorum.missing(self._members.by_role(LIVE))) and self._is_patient(now):
            return self._incomplete(quorum.size - missing, quorum.size, "pods")
        return None

    def absent(self, spec: GroupSpec, wave: Wave, now: float) -> Refusal | None:
        """The refusal while members are missing that may yet come, or cannot be judged."""
        members = self._members
        if doubted := next((each for each in wave.entries if each.doubt), None):
            return Reason.RULE_UNKNOWN.because(
                f"no room can be held for pod {doubted.facts}: {doubted.doubt}"
            )
        quorum, live = members.quorum(members.stage, spec.size or 0), members.by_role(LIVE)
        if missing := quorum.missing(live):
            out_of_patience = not self._is_patient(now)
            if self._placeholders.leaders_go_ahead(out_of_patience=out_of_patience):
                expected = members.by_role((MemberState.EXPECTED,))
                waits = members.workload.domain_per_role and quorum.missing(live + expected) > 0
            else:
                # A later wave is complete by the pods that succeeded, but is better placed together.
                waits = not (out_of_patience and (members.under_way or quorum.is_later_wave(live)))
            if waits or not wave.entries:
                return self._incomplete(quorum.size - missing, quorum.size, "pods")
        if wave.lacking:
            size = members.role(members.records[wave.entries[0].uid].seat.role).replica_size
            return self._incomplete(size - wave.lacking, size, "pods of a replica")
        return None

    def unoffered(self, wave: list[PendingPod]) -> Refusal | None:
        following = set(self._plans.following(wave))
        if hidden := next((each for each in wave if each in following and has_hidden_needs(each.pod)), None):
            return Reason.RULE_UNKNOWN.because(
                f"pod {hidden.facts} claims a volume or a device, which only kube-scheduler can judge, "
                "and its affinity or spread keeps kube-scheduler from doing so before the group starts"
            )
        unoffered = next(
            (entry for entry in wave if entry.candidates is None and entry not in following), None
        )
        if unoffered is None and not self.has_uncalled_members():
            return None
        pod = f"pod {unoffered.facts}" if unoffered else "one of its pods"
        return Reason.GROUP_INCOMPLETE.because(
            f"{self._members} waits for kube-scheduler to offer nodes for {pod}"
        )

    def has_uncalled_members(self) -> bool:
        """Pods of a scheduler name that we do not serve, though it has brought others of the group."""
        return self._members.count(MemberState.FOREIGN, ours_only=True) > 0

    def _unsized(self, now: float) -> Refusal | None:
        """Its pods wait for an object that can still come, and that they have not begun without."""
        known, trouble = self._members.known, self._catalog.troubles.get(self._members.key.kind)
        if known is not None:
            return None if self._members.started else Reason.GROUP_INVALID.because(self.why_unread() or "")
        if trouble is not None and trouble.outage is not Outage.FAILING:
            # Its CRD, or our right to read it, may be moments old.
            waits = self._is_patient(now, since=self._first_arrival)
        else:
            # Pods that name an owner which is not there are about to be collected, and must not go singly.
            is_orphaned = trouble is None and bool(self._members.key.owner_uid)
            has_begun = self._members.started or self._members.workload.built_in
            waits = self._is_patient(now) or is_orphaned or not has_begun
        return Reason.GROUP_INCOMPLETE.because(self.why_unread() or "") if waits else None

    def _incomplete(self, present: int, size: int, what: str) -> Refusal:
        return Reason.GROUP_INCOMPLETE.because(f"{self._members}: {present} of {size} {what} exist")

    def _is_patient(self, now: float, since: float | None = None) -> bool:
        ends = (self.last_arrival if since is None else since) + _PATIENCE_SECONDS
        if now < ends:
            self.look_again = ends
        return now < ends
