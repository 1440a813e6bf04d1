"""Dynamic Resource Allocation (DRA), as it bears on one node or one pod.

The API spreads this over slices, classes, claims and templates. `devices/dra/inventory.py` joins them to the
node or the pod, which can then be read, and recorded, by itself.
"""

import msgspec

# How much is taken of each of a shared device's capacities, in their order. Empty for a device taken whole.
Consumed = tuple[int, ...]
Counters = tuple[tuple[str, int], ...]


class _Value(msgspec.Struct, frozen=True, cache_hash=True, omit_defaults=True, gc=False):
    """Equal ones are mostly the same object, so hashing and comparing them is quick."""


class Attribute(_Value, frozen=True):
    """Just one field is set."""

    string: str | None = None
    number: int | None = msgspec.field(default=None, name="int")
    flag: bool | None = msgspec.field(default=None, name="bool")
    version: str | None = None


class Capacity(_Value, frozen=True):
    """With the policy by which a share of it is rounded up."""

    name: str
    value: int
    default: int
    least: int = 0
    most: int | None = None
    step: int = 1
    choices: tuple[int, ...] = ()


class Device(_Value, frozen=True):
    """It is equal on nodes of one build, since a UUID that no selector names is replaced by a number."""

    driver: str
    name: str
    # By DOMAIN/NAME.
    attributes: tuple[tuple[str, Attribute], ...] = ()
    capacity: tuple[Capacity, ...] = ()
    is_shared: bool = False
    counters: Counters = ()
    # Each is a key, a value and an effect.
    taints: tuple[tuple[str, str, str], ...] = ()
    # Its place in the order in which the allocator tries the node's devices.
    order: int = 0
    # That of the first device of its slice.
    slice_order: int = 0
    # Its MiB, and its part of its card in percent.
    memory: int = 1
    cores: int = 100


class Layout(_Value, frozen=True):
    """The devices of one card: itself, or its partitions with the counters that they draw on."""

    model: str
    memory: int
    devices: tuple[Device, ...]
    counters: Counters = ()


class Published(_Value, frozen=True):
    """What drivers offer on one node."""

    # By the card's UUID.
    cards: tuple[tuple[str, Layout], ...] = ()
    # The extended resources that classes map to devices.
    resources: tuple[str, ...] = ()
    # Why the devices are not on offer just now; why they cannot be read; and which two drivers have one card.
    absence: str | None = None
    problem: str | None = None
    overlap: str | None = None


class Constraint(_Value, frozen=True):
    # Equal for the requests that it binds together.
    number: int
    attribute: str
    is_distinct: bool


class Option(_Value, frozen=True):
    """One way to meet a request."""

    device_class: str
    # The class's, then the request's own.
    selectors: tuple[str, ...] = ()
    # None for every device that matches.
    count: int | None = 1
    capacity: Counters = ()
    # Each is a key, an operator, a value and an effect.
    tolerations: tuple[tuple[str, str, str, str], ...] = ()
    constraints: tuple[Constraint, ...] = ()
    # The 34 of Kubernetes 1.34, whose allocator has ways of its own. None stands for the newest.
    minor_version: int | None = None


class Want(_Value, frozen=True):
    """One request for cards. The first of its options that can be met is."""

    options: tuple[Option, ...]
    # The least that it takes of any card that it matches. No `memory` means all of the card.
    memory: int | None = None
    cores: int = 0
    # Why some of its selectors are left out.
    doubt: str | None = None
    # The extended resource by which it is asked for, where there is no claim.
    resource: str | None = None


class Result(_Value, frozen=True):
    """One device of a claim's allocation."""

    card: str
    # Its index in the card's layout.
    device: int
    consumed: Consumed
    # Equal for the pods that share it. Only one of them is charged, and the others' figures are 0.
    key: str
    memory: int = 0
    cores: int = 0
    slots: int = 0


class Claimed(_Value, frozen=True):
    """What one pod's claims ask for, and have got."""

    wants: tuple[Want, ...] = ()
    results: tuple[Result, ...] = ()
    # The cards of the node to which a claim that it shares ties it.
    near: tuple[str, ...] = ()
    # Whether the wants are all that its claims need.
    is_complete: bool = True
    # Names a claim, a template or a class that is not known.
    missing: str | None = None
