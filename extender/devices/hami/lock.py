"""The node lock, through which the device plugin learns which pod it is serving."""

import re
from datetime import datetime

import msgspec

from extender.devices import hami
from extender.model.kube import Pod, format_time

# HAMi's own expiry for locks and allocations that nobody follows up.
HAMI_EXPIRY_SECONDS = 300
_OBJECT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]{0,252}")


class Holder(msgspec.Struct, frozen=True):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Lock(msgspec.Struct, frozen=True):
    """A lock is held whatever its text. The other fields are None where the text does not give them."""

    text: str
    taken: float | None
    holder: Holder | None


def parse_lock(text: str) -> Lock:
    stamp, *rest = text.split(",")
    named = len(rest) == 2 and all(_is_object_name(part) for part in rest)
    return Lock(text, _parse_time(stamp), Holder(*rest) if named else None)


def format_lock(holder: Holder, now: float) -> str:
    return f"{format_time(now)},{holder.namespace},{holder.name}"


def _parse_time(text: str) -> float | None:
    try:
        moment = datetime.fromisoformat(text)
        return None if moment.tzinfo is None else moment.timestamp()
    except (ValueError, OverflowError):
        return None


def _is_object_name(text: str) -> bool:
    return _OBJECT_NAME.fullmatch(text) is not None


def awaits_allocate(pod: Pod) -> bool:
    """Whether the pod is bound and the kubelet may still call the plugin for it."""
    return (
        pod.status.phase == "Pending"
        and bool(pod.spec.node_name)
        and pod.metadata.annotations.get(hami.BIND_PHASE) not in ("success", "failed")
    )
