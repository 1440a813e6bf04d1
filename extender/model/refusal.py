"""Why a card, a node or a pod is refused."""

import enum
from collections.abc import Hashable, Mapping

import msgspec


class Reason(enum.StrEnum):
    # About one card, in the order that they are tested
    CARD_UNHEALTHY = "CardNotHealth"
    CARD_CORDONED = "CardCordoned"
    CARD_MIG = "CardInMigMode"
    CARD_TYPE = "CardTypeMismatch"
    CARD_UUID = "CardUuidMismatch"
    CARD_PERCENTAGE = "CardPercentageExceeded"
    CARD_SLOTS = "CardTimeSlicingExhausted"
    CARD_EXCLUSIVE = "ExclusiveDeviceAllocateConflict"
    CARD_MEMORY = "CardInsufficientMemory"
    CARD_CORES = "CardInsufficientCore"
    CARD_COMPUTE = "CardComputeUnitsExhausted"
    CARD_MIG_PLACEMENT = "CardMigTopologyInfeasible"
    CARD_NOT_CHOOSABLE = "CardNotChoosable"
    CARD_NOT_SHARED = "CardNotShared"
    CARD_NOT_WHOLE = "CardNotWhole"
    CARD_TAKEN = "CardTaken"
    CARD_TAINTED = "CardTainted"
    CARD_NUMA = "NumaNotFit"
    TOO_FEW_PASSED = "AllocatedCardsInsufficientRequest"
    # About a node
    NODE_UNREGISTERED = "node unregistered"
    NODE_NOT_SELECTED = "NodeNotSelected"
    NODE_UNREADABLE = "NodeCardsUnreadable"
    NODE_NO_PLUGIN = "NodePluginUnavailable"
    NODE_SERVED_TWICE = "NodeServedTwice"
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
    NODE_RESERVED = "NodeReserved"
    NODE_MAINTENANCE = "NodeMaintenance"
    NODE_TAINTED = "NodeTainted"
    NODE_NOT_SEARCHED = "NodeNotSearched"
    # About a node's other pods, held ones included
    POD_PORT = "HostPortInUse"
    POD_ANTI_AFFINITY = "PodAntiAffinityConflict"
    POD_AFFINITY = "PodAffinityUnmet"
    POD_SPREAD = "TopologySpreadExceeded"
    # About the pod, whatever the node
    INVALID_REQUEST = "InvalidRequest"
    CPU_ONLY = "ClusterCpuOnly"
    QUOTA = "ResourceQuotaNotFit"
    TEAM_CAP = "TeamCapReached"
    INTERNAL_ERROR = "InternalError"
    RULE_UNKNOWN = "PodRuleUnknown"
    BINDING_DENIED = "BindingDenied"
    GROUP_INVALID = "GroupInvalid"
    GROUP_INCOMPLETE = "GroupIncomplete"
    GROUP_NOT_FIT = "GroupNotFit"
    GROUP_CONFLICT = "GroupMemberConflict"

    def because(self, template: str, *facts: Hashable) -> "Refusal":
        return Refusal(self, template, facts)


# More room does not help a pod that is refused for one of these.
CAPS = (Reason.QUOTA, Reason.TEAM_CAP)

# Added to a tally, for the reasons whose name does not tell what to do.
CARD_CAUSES = {
    Reason.CARD_PERCENTAGE: "the memory asked for is above the percentage that is named too; name just one",
    Reason.CARD_MIG: "the node registers MIG in the form of HAMi 2.9 or older; upgrade its plugin to 2.10",
    Reason.CARD_NOT_CHOOSABLE: "on a stock node the kubelet picks the cards, so no UUID or NUMA node is sure",
    Reason.CARD_NOT_SHARED: "the pod asks for a share, and NVIDIA's stock plugin limits no memory or cores",
    Reason.CARD_NOT_WHOLE: "the node offers replicas or fixed MIG instances, and the pod needs whole cards",
}


class Refusal(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """Decisions compare it and read its reasons. `str` words it, for a reply, an event or a log."""

    reason: Reason
    # The `facts` fill its braces. With no facts it is plain text.
    template: str = ""
    facts: tuple[Hashable, ...] = ()
    # Where too few cards pass: how many of the node's `cards` give each reason.
    tally: tuple[tuple[Reason, int], ...] = ()
    cards: int = 0

    @classmethod
    def of_cards(cls, counts: Mapping[Reason, int], cards: int) -> "Refusal":
        # HAMi sorts the items as text.
        tally = sorted((item for item in counts.items() if item[1]), key=lambda item: (str(item[1]), item[0]))
        causes = "; ".join([CARD_CAUSES[reason] for reason, _ in tally if reason in CARD_CAUSES])
        return cls(Reason.TOO_FEW_PASSED, causes, tally=tuple(tally), cards=cards)

    @property
    def reasons(self) -> tuple[Reason, ...]:
        return tuple(reason for reason, _ in self.tally) or (self.reason,)

    @property
    def detail(self) -> str:
        return self.template.format(*self.facts) if self.facts else self.template

    def __str__(self) -> str:
        if self.tally:
            # HAMi's form: `1/4 CardNotHealth, 3/4 CardInsufficientMemory`.
            text = ", ".join([f"{count}/{self.cards} {reason}" for reason, count in self.tally])
            return f"{text} ({self.template})" if self.template else text
        return f"{self.reason}: {self.detail}" if self.template else self.reason.value
