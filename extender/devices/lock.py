"""The node lock, through which HAMi's plugins, of any vendor, learn which pod they are serving."""

import re

import msgspec

from extender.model.kube import format_time

LOCK = "hami.io/mutex.lock"
# When another scheduler gives up a lock, or a choice of cards, that nobody follows up.
EXPIRY_SECONDS = 300
_OBJECT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]{0,252}")


class Holder(msgspec.Struct, frozen=True):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Lock(msgspec.Struct, frozen=True):
    """A lock is held whatever its text. `holder` is None where the text names no pod."""

    text: str
    holder: Holder | None


def parse_lock(text: str) -> Lock:
    _, *rest = text.split(",")
    named = len(rest) == 2 and all(_OBJECT_NAME.fullmatch(part) for part in rest)
    return Lock(text, Holder(*rest) if named else None)


def format_lock(holder: Holder, now: float) -> str:
    return f"{format_time(now)},{holder.namespace},{holder.name}"
