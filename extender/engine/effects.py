"""What the engine wants done in the world. Whoever drives it carries these out, and reports back."""

import enum
from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from extender.devices.lock import Lock
from extender.engine.throttle import Throttle
from extender.ledger.allocation import Allocation
from extender.model.pod import PodFacts
from extender.placement.victims import Victim

Meter = Literal[
    "refusals",
    "binds",
    "evictions",
    "wakes",
    "locks_cleared",
    "node_pauses",
    "shadow_findings",
    "reservations",
    "moves",
    "reclaims",
]


class Motive(enum.Enum):
    """Why pods are evicted: the meter that counts them, and the reason of the event that each gets."""

    PREEMPTION = "evictions", "Preempted"
    MOVE = "moves", "Moved"
    RECLAIM = "reclaims", "Reclaimed"

    def __init__(self, meter: Meter, reason: str) -> None:
        self.meter, self.reason = meter, reason


class Wake(Struct, frozen=True):
    """Have kube-scheduler try the pod again, then tell `Waker.woke`."""

    pod: PodFacts


class Record(Struct, frozen=True):
    """Bring the pod's annotations in line with `Engine.records`."""

    pod: PodFacts


class Evict(Struct, frozen=True, eq=False):
    """Record the preemptors' reservations, evict the victims, and tell `Evictions` how that goes."""

    preemptors: list[PodFacts]
    victims: list[Victim]
    motive: Motive = Motive.PREEMPTION


class Restart(Struct, frozen=True, eq=False):
    """Evict all of a stranded group's running members or none, and tell `Restarts.evicted`."""

    group: str
    members: list[Allocation]


class Search(Struct, frozen=True):
    """Run `Decider.tend` soon."""


class LookFor(Struct, frozen=True):
    """Pods have come of a kind of workload that could not be listed. Try again now."""

    kind: str


class Examine(Struct, frozen=True):
    """Read the lock's pod, and ask `Locks.judge` whether to clear the lock from that version of the node."""

    node: str
    version: str
    lock: Lock
    # The lock's own pod is being bound again, so its writer has given up.
    for_holder: bool = False


class Resume(Struct, frozen=True):
    """Have the pod's bind ask for its turn again."""

    uid: str


class Inform(Struct, frozen=True):
    """A Kubernetes event about the pod."""

    pod: PodFacts
    reason: str
    message: str


class Warn(Inform, frozen=True):
    """One of the type Warning."""


class Count(Struct, frozen=True):
    meter: Meter
    labels: tuple[str, ...] = ()
    amount: int = 1


class Waited(Struct, frozen=True):
    """A pod or group of this many cards is bound, after it had been refused."""

    cards: int
    seconds: float


class Charge(Struct, frozen=True):
    """Tell the throttle how long this call took, which the engine cannot measure."""

    throttle: Throttle


Effect = (
    Wake | Record | Evict | Restart | Search | LookFor | Examine | Resume | Inform | Count | Waited | Charge
)
Emit = Callable[[Effect], None]
