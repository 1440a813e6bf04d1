"""What the engine wants done in the world. Whoever drives it carries these out, and reports back."""

from collections.abc import Callable

from msgspec import Struct

from extender.devices.lock import Lock
from extender.engine.decisions import Decision, Motive
from extender.engine.throttle import Throttle
from extender.model.pod import PodFacts
from extender.placement.victims import Victim


class Wake(Struct, frozen=True):
    """Have kube-scheduler try the pod again, then report `Woken`."""

    pod: PodFacts


class Record(Struct, frozen=True):
    """Bring the pod's annotations in line with `EngineView.records`."""

    pod: PodFacts


class Evict(Struct, frozen=True, eq=False):
    """Record the preemptors' nominations, evict the victims, and report `Evicted` and `EvictionsEnded`."""

    preemptors: list[PodFacts]
    victims: list[Victim]
    motive: Motive
    # What each victim is told.
    message: str


class Search(Struct, frozen=True):
    """Run `Engine.search` soon."""


class LookFor(Struct, frozen=True):
    """Pods have come of a kind of workload that could not be listed. Try again now."""

    kind: str


class Examine(Struct, frozen=True):
    """Read the lock's pod, and ask `Engine.locks` whether to clear the lock from that version of the node."""

    node: str
    version: str
    lock: Lock
    # The lock's own pod is being bound again, so its writer has given up.
    for_holder: bool = False


class Resume(Struct, frozen=True):
    """Have the pod's bind ask for its turn again."""

    uid: str


class Charge(Struct, frozen=True):
    """Tell the throttle how long this step took, which the engine cannot measure. Once a step."""

    throttle: Throttle


Effect = Decision | Wake | Record | Evict | Search | LookFor | Examine | Resume | Charge
Emit = Callable[[Effect], None]
