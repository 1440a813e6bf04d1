"""What `pack` has learnt: a bounded sample of the GPU containers that have arrived."""

import random

import msgspec
import numpy as np

from extender.ledger.columns import Integers, Mask
from extender.model.limits import MAX_CARDS_PER_NODE
from extender.model.request import Ask, CardFilter, ContainerRole, FixedMemory, Request

SAMPLE_SIZE = 4096
# The node resources that can run out and leave cards unusable.
HOST_RESOURCES = ("cpu", "memory")


class Demand(msgspec.Struct, frozen=True):
    """One entry per sampled container. Either `mebibytes` or `percent` is 0."""

    count: Integers
    mebibytes: Integers
    percent: Integers
    cores: Integers
    # Its part of its pod's request, one row for each of `HOST_RESOURCES`.
    host: Integers
    filters: list[CardFilter | None]
    filter_numbers: Integers

    def accepts(self, model: str, mode: str) -> Mask:
        answers = [each is None or each.accepts_kind(model, mode) for each in self.filters]
        return np.array(answers, np.bool_)[self.filter_numbers]


class Mix:
    """Each arrival replaces a random entry, so the sample follows a mix that drifts."""

    def __init__(self) -> None:
        self.seen = 0
        self._amounts = np.zeros((4 + len(HOST_RESOURCES), SAMPLE_SIZE), np.int64)
        self._filters: list[CardFilter | None] = []
        self._unread = 0
        self._random = random.Random(0)

    def add(self, request: Request) -> None:
        asks = lasting_asks(request)
        cards = sum(ask.count for ask in asks)
        host = dict(request.host)
        for ask in asks:
            # A count that no node can have would outweigh the whole sample.
            if ask.count > MAX_CARDS_PER_NODE or (slot := self._next_slot()) is None:
                continue
            if request.card_policy.exclusive:
                memory = (0, 100)
            elif isinstance(ask.memory, FixedMemory):
                memory = (ask.memory.mebibytes, 0)
            else:
                memory = (0, ask.memory.percent)
            parts = (host.get(name, 0) * ask.count // cards for name in HOST_RESOURCES)
            self._amounts[:, slot] = (ask.count, *memory, ask.cores, *parts)
            self._filters[slot] = request.card_filter

    def read(self) -> Demand:
        self._unread = 0
        numbers: dict[CardFilter | None, int] = {}
        filter_numbers = np.array(
            [numbers.setdefault(each, len(numbers)) for each in self._filters], np.int64
        )
        amounts = self._amounts[:, : len(self._filters)].copy()
        count, mebibytes, percent, cores = amounts[:4]
        return Demand(count, mebibytes, percent, cores, amounts[4:], list(numbers), filter_numbers)

    def _next_slot(self) -> int | None:
        self.seen += 1
        self._unread += 1
        if len(self._filters) < SAMPLE_SIZE:
            self._filters.append(None)
            return len(self._filters) - 1
        # A restart lists the bound pods by name, not by age, so a long backlog is sampled evenly.
        slot = self._random.randrange(max(SAMPLE_SIZE, self._unread))
        return slot if slot < SAMPLE_SIZE else None


def lasting_asks(request: Request) -> list[Ask]:
    """The containers that keep their cards. Init containers stand in where they are the only ones."""
    return [ask for ask in request.asks if ask.role is not ContainerRole.INIT] or list(request.asks[:1])
