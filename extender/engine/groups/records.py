"""What is kept about each member of a group."""

import enum
import sys

import msgspec

from extender.engine.cache.pending import PendingPod
from extender.model.errors import InputError
from extender.model.group import Membership, Seat
from extender.model.kube import Pod
from extender.model.refusal import Reason, Refusal
from extender.model.settings import Settings
from extender.workloads.catalog import opts_out
from extender.workloads.kinds import read_membership, read_seat
from extender.workloads.topology import pinned_by_kueue


class MemberState(enum.Enum):
    WAITING = enum.auto()
    BOUND = enum.auto()
    # Unbound, and another scheduler's to place.
    FOREIGN = enum.auto()
    # Kueue chooses its place, so it is placed singly.
    PINNED = enum.auto()
    OPTED_OUT = enum.auto()
    SUCCEEDED = enum.auto()
    # A placeholder for a pod that has yet to be created.
    EXPECTED = enum.auto()


# The live members that need no place in a plan.
SETTLED = (MemberState.BOUND, MemberState.FOREIGN, MemberState.PINNED, MemberState.OPTED_OUT)
LIVE = (*SETTLED, MemberState.WAITING)


class MemberRecord(msgspec.Struct, frozen=True, gc=False):
    state: MemberState
    # A refusal says why the pod cannot be read.
    membership: Membership | Refusal
    scheduler: str
    seat: Seat = Seat()

    @property
    def is_leader(self) -> bool:
        return isinstance(self.membership, Membership) and self.membership.is_leader


def read_record(
    pod: Pod, kind: str, state: MemberState, entry: PendingPod | None, settings: Settings
) -> MemberRecord:
    levels, scheduler = settings.topology_levels, sys.intern(pod.spec.scheduler_name)
    seat, is_unplaced = read_seat(pod, kind), state in (MemberState.WAITING, MemberState.EXPECTED)
    if state is not MemberState.SUCCEEDED and opts_out(pod.metadata):
        return MemberRecord(MemberState.OPTED_OUT, Membership(), scheduler, seat)
    if state is not MemberState.SUCCEEDED and pinned_by_kueue(pod, levels):
        return MemberRecord(MemberState.PINNED, Membership(), scheduler, seat)
    try:
        membership = read_membership(pod, kind, levels)
        if is_unplaced and entry is not None and isinstance(entry.request, Refusal):
            raise InputError(entry.request)
    except InputError as error:
        refusal = Reason.GROUP_INVALID.because(f"pod {pod.metadata.name}: {error}")
        return MemberRecord(state, refusal if is_unplaced else Membership(), scheduler, seat)
    return MemberRecord(state, membership, scheduler, seat)
