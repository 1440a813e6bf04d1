"""The replies of the read-only API, which the commands decode too. Memory is in MiB."""

from typing import Literal

import msgspec

from extender.model.mig import Instance


class Report(msgspec.Struct, rename="camel", frozen=True, gc=False):
    """The base of everything in this module."""


class Booking(Report, frozen=True):
    """What one pod has of one card."""

    namespace: str
    pod: str
    uid: str
    memory: int
    cores: int
    slots: int
    priority: int
    state: Literal["bound", "held"]
    # The kind of hold; None once the pod is bound.
    hold: str | None
    instances: tuple[Instance, ...] = ()
    # For at least how long its pod has been idle.
    idle_seconds: int | None = None


class CardReport(Report, frozen=True):
    uuid: str
    index: int
    model: str
    memory: int
    used_memory: int
    cores: int
    used_cores: int
    slots: int
    used_slots: int
    stranded_memory: int
    # Why the card takes no new pods.
    closed: str | None
    bookings: list[Booking]
    # Its bound pods exceed its memory, cores or slots.
    overbooked: bool = False
    # What a container gets, if not a share: `card`, `instance` or `replica`.
    unit: str | None = None
    # On a stock node: the resource that counts its slots. Its `uuid` and `index` are then our own.
    resource: str | None = None
    # In MIG mode: its memory slices, and how many more instances of each profile it could take.
    slices: int = 0
    room: dict[str, int] = {}


class LockReport(Report, frozen=True):
    holder: str | None
    age_seconds: int
    stuck: bool


class Overstayer(Report, frozen=True):
    namespace: str
    pod: str
    # None if it has no deadline.
    ends: str | None


class MaintenanceReport(Report, frozen=True):
    at: str
    # The GPU pods that may still be running then.
    running: list[Overstayer]


class NodeReport(Report, frozen=True):
    name: str
    domain: str | None
    # Why no GPU pod can come here, whatever it asks for.
    refusal: str | None
    lock: LockReport | None
    waiting_binds: int
    pods: int
    pod_slots: int
    cards: list[CardReport]
    cordoned: bool = False
    # Its machine does not answer, or is not ready.
    unreachable: bool = False
    # What is amiss, though it closes nothing.
    warnings: list[str] = []
    maintenance: MaintenanceReport | None = None
    # The pods whose cards are not known, as `NAMESPACE/POD`.
    unrecorded: list[str] = []


class NodeList(Report, frozen=True):
    stale: str | None
    # How many nodes match, on all pages.
    total: int
    nodes: list[NodeReport]


class Hold(Report, frozen=True):
    namespace: str
    pod: str
    uid: str
    node: str
    kind: str
    expires: str | None


class Usage(Report, frozen=True):
    """Sums over GPU nodes."""

    nodes: int = 0
    cards: int = 0
    idle_cards: int = 0
    memory: int = 0
    used_memory: int = 0
    stranded_memory: int = 0
    cores: int = 0
    used_cores: int = 0


class DomainReport(Report, frozen=True):
    name: str
    usage: Usage
    # How many nodes have each fault.
    faults: dict[str, int]


class Asked(Report, frozen=True):
    """Nodes that an autoscaler has been asked for, and that take no pod yet."""

    # Its selector.
    pool: str
    count: int
    since: str
    # Those of the nodes that exist already.
    starting: list[str]
    # The waiting pods that they are for. Only a plan names them.
    starts: list[str] = []


class Summary(Report, frozen=True):
    stale: str | None
    scheduler: str
    role: Literal["leader", "standby", "shadow"]
    waiting: int
    holds: int
    usage: Usage
    faults: dict[str, int]
    # The label that tells `domains` apart; None below the narrowest.
    level: str | None
    domains: list[DomainReport]
    # For the pods that wait.
    fragmented_memory: int = 0
    asked: list[Asked] = []


class Turn(Report, frozen=True):
    """Where a pod, or its group, stands in the queue."""

    # From 1, among this many jobs.
    place: int
    jobs: int
    reserved_on: list[str] = []
    # When its cards are free at the latest, where deadlines tell.
    expected_start: str | None = None


class WaitingPod(Report, frozen=True):
    namespace: str
    pod: str
    priority: int
    created: str | None
    # As `KIND/NAMESPACE/NAME`.
    group: str | None = None
    turn: Turn | None = None
    group_title: str | None = None
    # Its controller's UID, and that as `KIND NAMESPACE/NAME`.
    owner: str | None = None
    owner_title: str | None = None
    # How many waiting pods it stands for, in a list by job.
    count: int = 1


class GroupMember(Report, frozen=True):
    namespace: str
    pod: str
    state: Literal["bound", "held", "waiting"]
    node: str | None


class GroupReport(Report, frozen=True):
    stale: str | None
    # None if no member gives it, or they disagree.
    size: int | None
    # How many members there are, listed or not, and how many of them are bound.
    total: int
    bound: int
    members: list[GroupMember]
    title: str


class WaitingList(Report, frozen=True):
    total: int
    pods: list[WaitingPod]


class RefusalCount(Report, frozen=True):
    reason: str
    meaning: str
    nodes: int
    examples: list[str]


class Place(Report, frozen=True):
    """Some cards of one node."""

    node: str
    text: str
    cards: list[CardReport]


class Explanation(Report, frozen=True):
    namespace: str
    pod: str
    state: Literal["bound", "held", "waiting", "evicted"]
    summary: str
    stale: str | None = None
    asks: list[str] = []
    # Where a bound or held pod is.
    place: Place | None = None
    # How many nodes were tried, and how many of them have room for the pod.
    nodes: int = 0
    fitting: int = 0
    refusals: list[RefusalCount] = []
    nearest: Place | None = None
    remedies: list[str] = []
    notes: list[str] = []
    # Its place among the pods that wait for one node's lock, from 1.
    queue_place: int | None = None
    turn: Turn | None = None
    group: str | None = None
    group_title: str | None = None
    # For a pod that waits: the one thing to do, and what an autoscaler has been asked for on its behalf.
    next_step: str | None = None
    scale_up: str | None = None
    # Those that its sentences name.
    named_nodes: list[str] = []
    named_pods: list[str] = []


class Move(Report, frozen=True):
    pod: str
    source: str = msgspec.field(name="from")
    to: str


class MovePlan(Report, frozen=True):
    # The waiting pods that would then run.
    pods: list[str]
    moves: list[Move]


class Soon(Report, frozen=True):
    # The deadlines of running pods make room for these by then.
    by: str
    pods: list[str]


class Uncordon(Report, frozen=True):
    # They, or cards of theirs, are cordoned.
    nodes: list[str]
    pods: list[str]


class MoreNodes(Report, frozen=True):
    # An existing node.
    like: str
    count: int
    shape: str
    # Of all the new nodes.
    cards: int
    # How many waiting pods would then run, and those that need another shape.
    pods: int
    leaves: list[str]
    starts: list[str] = []
    # The pool whose `shape` this is, where it has no node to be like.
    pool: str | None = None


class Unhelped(Report, frozen=True):
    cause: str
    pods: list[str]


class Plan(Report, frozen=True):
    """Pods are named `NAMESPACE/POD`."""

    stale: str | None
    starting: list[str]
    moves: list[MovePlan]
    # Alternatives.
    nodes: list[MoreNodes]
    unhelped: list[Unhelped]
    notes: list[str]
    soon: list[Soon] = []
    uncordon: list[Uncordon] = []
    asked: list[Asked] = []
