"""What happened to a trace's pods: each start and stop, in order."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import msgspec

from extender.simulation.trace import TracePod

# A trace's pod, or all the pods of one of its groups.
Job = list[TracePod]


class Event(NamedTuple):
    time: int
    pod: TracePod
    event: Literal["start", "stop"]
    node: str
    cards: tuple[int, ...]


class History(msgspec.Struct):
    events: list[Event] = []
    # Pods that were stopped early, by the name of the meter that counts them.
    evicted: Counter[str] = msgspec.field(default_factory=Counter)


def jobs_of(pods: Iterable[TracePod]) -> list[Job]:
    """In order of arrival. A group has arrived when its last pod has."""
    jobs: dict[object, Job] = {}
    for pod in pods:
        jobs.setdefault(
            (pod.traits.namespace, pod.traits.group) if pod.traits.group else pod.name, []
        ).append(pod)
    return sorted(jobs.values(), key=arrival_of)


def arrival_of(job: Job) -> int:
    return max(pod.created for pod in job)


def span_of(pods: Sequence[TracePod]) -> int:
    return max(pod.deleted or pod.created for pod in pods) - min(pod.created for pod in pods)


def timeline_csv(history: History) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("time", "pod", "event", "node", "cards"))
    for time, pod, event, node, cards in history.events:
        writer.writerow((time, pod.name, event, node, "|".join(map(str, cards))))
    return text.getvalue().encode()
