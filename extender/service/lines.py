"""Each node's lock as the watch shows it, and the binds that wait in line for it."""

import asyncio
import itertools
from dataclasses import dataclass

from extender.devices.hami.lock import Lock, parse_lock

# What one pod is taken to cost on a node, until the node has shown its own pace.
_FIRST_PACE_SECONDS = 0.25
_PACE_WEIGHT = 0.2
_MOST_DOUBTS = 16
_gaps = itertools.count()


@dataclass(slots=True)
class HeldLock:
    lock: Lock
    seen: float
    # When to ask the API server whether the lock is still needed.
    examine_at: float
    examined: bool = False

    def age(self, now: float) -> float:
        return now - (self.seen if self.lock.taken is None else min(self.seen, self.lock.taken))


class Line:
    def __init__(self, node: str) -> None:
        self.node = node
        # None while the node does not exist.
        self.version: str | None = None
        self.held: HeldLock | None = None
        # A version that a write of ours has used up. The watch will bring a newer one.
        self.spent: str | None = None
        # Why the ledger may lack a pod of this node. A string is the node version at which a lock
        # appeared; a number is a stretch of the node's history that we did not see.
        self.doubts: set[str | int] = set()
        self.turn = asyncio.Lock()
        self.waiting = 0
        # A bind of ours is between its lock and its Binding.
        self.writing = False
        self.pace = _FIRST_PACE_SECONDS
        self._own_locks: set[str] = set()
        self._changed = asyncio.Event()

    @property
    def is_free(self) -> bool:
        return self.held is None and self.version != self.spent

    def see(self, version: str | None, lock_text: str | None, now: float, examine_at: float) -> None:
        if lock_text != (self.held and self.held.lock.text):
            if self.held is not None:
                self.pace += _PACE_WEIGHT * (now - self.held.seen - self.pace)
            self.held = None if lock_text is None else HeldLock(parse_lock(lock_text), now, examine_at)
            if lock_text is not None and version is not None:
                self._doubt(version)
        self.version = version
        self.notify()

    def mark_gap(self) -> None:
        self.doubts = {next(_gaps)}
        self._own_locks.clear()

    def vouch(self, versions: list[str]) -> None:
        """These locks were ours and their pod is in the ledger. The watch may show them before or after."""
        for version in versions:
            if version in self.doubts:
                self.doubts.remove(version)
            else:
                self._own_locks.add(version)

    def expected_wait(self, now: float) -> float:
        return self.waiting * self.pace + (now - self.held.seen if self.held else 0)

    def notify(self) -> None:
        self._changed.set()

    async def next_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _doubt(self, version: str) -> None:
        if version in self._own_locks:
            self._own_locks.remove(version)
        elif len(self.doubts) >= _MOST_DOUBTS:
            self.mark_gap()
        else:
            self.doubts.add(version)


class Lines:
    def __init__(self) -> None:
        self.by_node: dict[str, Line] = {}
        # The lines that the lock keeper looks after: locked or waited for, now or lately.
        self.busy: dict[str, Line] = {}

    def of(self, node: str) -> Line:
        if node not in self.by_node:
            self.by_node[node] = Line(node)
        return self.by_node[node]
