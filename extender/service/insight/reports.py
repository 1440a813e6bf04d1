"""The replies of the read-only API, which the commands decode too. Memory is in MiB."""

from typing import Literal

import msgspec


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


class LockReport(Report, frozen=True):
    holder: str | None
    age_seconds: int
    stuck: bool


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
