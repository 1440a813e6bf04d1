"""What the engine has decided. Kubernetes events, metrics and log lines are all made from these."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from extender.model.pod import PodFacts

# For each counter: its help, and its labels.
METERS = {
    "refusals": ("Filter calls that passed no node, by reason", "reason"),
    "binds": ("Binds by outcome", "outcome"),
    "evictions": ("Victims of preemption by outcome", "outcome"),
    "reservations": ("Reservations for waiting jobs, by outcome", "outcome"),
    "moves": ("Pods moved to make room, by outcome", "outcome"),
    "reclaims": ("Pods evicted from cards that they had borrowed, by outcome", "outcome"),
    "idle_evictions": ("Idle pods evicted for waiting jobs, by outcome", "outcome"),
    "scale_ups": ("Requests to a node autoscaler, by outcome", "outcome"),
    "wakes": ("Waiting pods sent back to kube-scheduler",),
    "locks_cleared": ("Node locks cleared because no pod needed them",),
    "node_pauses": ("Pauses of a node after a hand-over or a card went wrong",),
}


class Act(NamedTuple):
    """A kind of decision. What it leaves empty is not written."""

    # The log line's message.
    summary: str = ""
    # The reason of the event that each of its pods gets.
    event: str = ""
    severity: Literal["Normal", "Warning"] = "Normal"
    meter: str = ""
    outcome: str = ""
    # Where its pods are evicted: the name of the `Motive`.
    rule: str = ""


class Decision(Struct, frozen=True):
    act: Act
    pods: Sequence[PodFacts] = ()
    message: str = ""
    node: str = ""
    # The pod for which it was made, where that is another.
    for_whom: PodFacts | None = None
    # It counts for this many, under each of these labels or else the act's outcome.
    count: int = 1
    labels: Sequence[str] = ()
    # For a job that is bound after it had been refused: its cards, and the seconds that it waited.
    waited: tuple[int, float] | None = None


def warning(reason: str) -> Act:
    """An act that only tells its pods of something wrong."""
    return Act("warned a pod", reason, "Warning")


class Motive(NamedTuple):
    """Why pods are evicted, as the acts that tell of it."""

    name: str
    # The reason of each victim's event.
    event: str
    meter: str

    @property
    def evicted(self) -> Act:
        return Act("evicted a pod", self.event, "Warning", self.meter, "evicted", self.name)

    @property
    def reported(self) -> Act:
        return Act(f"{self.name} reported", f"{self.name.title()}Reported", "Normal", self.meter, "reported")

    @property
    def called_off(self) -> Act:
        """It counts only where a victim's eviction was refused."""
        return Act(f"{self.name} was called off", meter=self.meter, outcome="refused")


REFUSED = Act("refused a pod", "FilteringFailed", "Warning", "refusals")
REFUSED_AGAIN = Act(meter="refusals")
BOUND = Act("bound a pod", "BindingSucceed", meter="binds", outcome="bound")
BIND_FAILED = Act("a bind failed", "BindingFailed", "Warning", "binds", "failed")
WAIT_ENDED = Act()
WOKEN = Act(meter="wakes")
PREEMPTING = Act("made room for a pod", "Preempting")
# kube-scheduler tells the victims itself.
LET_EVICT = Act("let kube-scheduler evict a pod", rule="preemption")
NOMINATION_ENDED = Act("a preemptor's room ends")
RESERVED = Act("reserved cards", "CardsReserved", meter="reservations", outcome="made")
RESERVATION_ENDED = Act("a reservation ends", "ReservationEnded", "Warning", "reservations", "let_go")
NODES_ASKED_FOR = Act("asked for nodes", "NodesAskedFor", meter="scale_ups", outcome="asked")
NODES_NOT_COMING = Act("no node is coming", "NodesNotComing", "Warning", "scale_ups", "not_coming")
LOCK_CLEARED = Act("cleared a node lock", meter="locks_cleared")
NODE_PAUSED = Act("a node pauses", severity="Warning", meter="node_pauses")
