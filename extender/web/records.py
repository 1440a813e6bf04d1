"""The records on a pod: the annotations and the label that only a scheduler or a device plugin writes.

The chart's admission policy refuses anyone else's change to them. The edits here come first, and undo the
changes that nobody meant, so that a manifest saved from a running pod can be applied.
"""

import re

import msgspec

from extender.devices.hami import ASSIGNED_NODE, BIND_TIME, RECORDS
from extender.model import kube

# The chart has the same pattern.
_OWN_RECORDS = "cardledger[.]io/(wake|fence|preemption-room|queue|booking-.+)"
RECORD = re.compile(f"{RECORDS}|{_OWN_RECORDS}")


class Edit(msgspec.Struct, frozen=True):
    """One operation of a JSON patch."""

    op: str
    path: str
    value: object = msgspec.UNSET


def drop_records(metadata: kube.Metadata) -> list[Edit]:
    """A manifest saved from a running pod carries that run's cards, which are not the new pod's."""
    return [
        Edit("remove", f"/metadata/{field}/{key.replace('~', '~0').replace('/', '~1')}")
        for field, records in _records(metadata).items()
        for key in records
    ]


def keep_records(before: kube.Metadata, after: kube.Metadata) -> list[Edit]:
    """Puts back what an update leaves out, and all of them if it brings those of another bind."""
    had, has = _records(before), _records(after)
    is_of_another_bind = after.annotations.get(BIND_TIME) not in (None, before.annotations.get(BIND_TIME))
    edits = []
    for field, records in had.items():
        if (kept := records if is_of_another_bind else records | has[field]) != has[field]:
            others = {key: value for key, value in getattr(after, field).items() if key not in has[field]}
            edits.append(Edit("add", f"/metadata/{field}", others | kept))
    return edits


def _records(metadata: kube.Metadata) -> dict[str, dict[str, str]]:
    return {
        "annotations": {key: value for key, value in metadata.annotations.items() if RECORD.fullmatch(key)},
        "labels": {key: value for key, value in metadata.labels.items() if key == ASSIGNED_NODE},
    }
