"""Why a card, a node or a pod is refused."""

import enum
from collections.abc import Mapping
from functools import lru_cache


class Reason(enum.StrEnum):
    # About one card, in the order that they are tested
    CARD_UNHEALTHY = "CardNotHealth"
    CARD_CORDONED = "CardCordoned"
    CARD_MIG = "CardInMigMode"
    CARD_TYPE = "CardTypeMismatch"
    CARD_UUID = "CardUuidMismatch"
    CARD_SLOTS = "CardTimeSlicingExhausted"
    CARD_EXCLUSIVE = "ExclusiveDeviceAllocateConflict"
    CARD_MEMORY = "CardInsufficientMemory"
    CARD_CORES = "CardInsufficientCore"
    CARD_COMPUTE = "CardComputeUnitsExhausted"
    CARD_NUMA = "NumaNotFit"
    TOO_FEW_PASSED = "AllocatedCardsInsufficientRequest"
    # About a node
    NODE_UNREGISTERED = "node unregistered"
    NODE_NOT_SELECTED = "NodeNotSelected"
    NODE_UNREADABLE = "NodeCardsUnreadable"
    NODE_NO_PLUGIN = "NodePluginUnavailable"
    NODE_BOOKING_UNREADABLE = "NodeBookingUnreadable"
    NODE_LOCK_STUCK = "NodeLockStuck"
    NODE_ADMISSION_STUCK = "NodeAdmissionStuck"
    NODE_PAUSED = "NodePaused"
    NODE_BUSY = "NodeBusy"
    NODE_TOO_FEW_CARDS = "NodeInsufficientDevice"
    NODE_NO_POD_SLOT = "NodeNoPodSlot"
    NODE_RESOURCE = "NodeInsufficientResource"
    NODE_NO_TOPOLOGY = "NodeTopologyLabelMissing"
    NODE_NOT_PLANNED = "NodeNotPlanned"
    # About the pod, whatever the node
    INVALID_REQUEST = "InvalidRequest"
    CPU_ONLY = "ClusterCpuOnly"
    QUOTA = "ResourceQuotaNotFit"
    GROUP_INVALID = "GroupInvalid"
    GROUP_INCOMPLETE = "GroupIncomplete"
    GROUP_NOT_FIT = "GroupNotFit"
    GROUP_CONFLICT = "GroupMemberConflict"

    def because(self, detail: str) -> str:
        return f"{self.value}: {detail}"


def card_tally(counts: Mapping[Reason, int], cards: int) -> str:
    """HAMi's form: `1/4 CardNotHealth, 3/4 CardInsufficientMemory`."""
    return ", ".join(sorted(f"{count}/{cards} {reason.value}" for reason, count in counts.items() if count))


@lru_cache(maxsize=4096)
def reasons_in(refusal: str) -> tuple[Reason, ...]:
    """The reasons that a refusal's text names, without its numbers and details."""
    head = refusal.partition(": ")[0]
    if head[:1].isdigit():
        return tuple(Reason(item.partition(" ")[2]) for item in head.split(", "))
    return (Reason(head),)
