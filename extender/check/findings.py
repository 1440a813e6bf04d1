"""What `check` reports. docs/reference/hami.md lists the findings."""

from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec

Severity = Literal["blocker", "warning"]


class Subject(msgspec.Struct, frozen=True, order=True):
    """An object, as `Kind namespace/name`, and what is particular to it."""

    name: str
    detail: str = ""


class Finding(msgspec.Struct, frozen=True):
    severity: Severity
    code: str
    summary: str
    remedy: str
    objects: tuple[Subject, ...] = ()

    def about(self, objects: Iterable[Subject]) -> Iterator["Finding"]:
        """Nothing, if there are no objects."""
        if found := tuple(sorted(set(objects))):
            yield msgspec.structs.replace(self, objects=found)


class Unchecked(msgspec.Struct, frozen=True):
    what: str
    cause: str


class Report(msgspec.Struct, frozen=True):
    verdict: Literal["blocked", "incomplete", "warnings", "clean"]
    # Blockers first.
    findings: list[Finding]
    unchecked: list[Unchecked]
    # The settings that match HAMi's device configuration, where ours do not.
    settings: dict[str, object]
    # Those that would also place pods as HAMi does. Nothing breaks without them.
    placement: dict[str, object]
    nodes: int
    pods: int
