"""Quotas that we would read otherwise than HAMi, or than their author meant."""

from collections import Counter
from collections.abc import Iterator

from extender.check.findings import Finding
from extender.check.snapshot import Snapshot, subject
from extender.devices.reading import read_quota
from extender.model import kube
from extender.model.quantity import is_size, millions
from extender.model.quota import MILLIONS_AS_SIZE, Quota, stray_keys
from extender.model.settings import Settings

UNREADABLE = Finding(
    "blocker",
    "QuotaUnreadable",
    "These quotas cannot be read, so they would count as 0 and let no GPU pod through.",
    "Write memory as a whole number of MiB or as a size such as 16Gi, and cores as a whole number.",
)
STRAY_KEY = Finding(
    "warning",
    "QuotaKeyIgnored",
    "These quotas have a key that is nearly one of ours. Neither we nor Kubernetes would enforce it.",
    "Correct the key, or remove it.",
)
READ_OTHERWISE = Finding(
    "warning",
    "QuotaReadDifferently",
    "These quotas would cap their namespaces otherwise than under HAMi.",
    "See that each says what is meant.",
)


def check_quotas(snapshot: Snapshot, settings: Settings) -> Iterator[Finding]:
    read = ((each, read_quota(each, settings)) for each in snapshot.objects["ResourceQuota"])
    quotas = [(each, quota) for each, quota in read if quota is not None]
    per_namespace = Counter(quota.namespace for _, quota in quotas)
    yield from UNREADABLE.about(
        subject("ResourceQuota", each, quota.problem) for each, quota in quotas if quota.problem
    )
    yield from STRAY_KEY.about(
        subject("ResourceQuota", each, sentence)
        for each in snapshot.objects["ResourceQuota"]
        for sentence in stray_keys(each, settings.resource_names)
    )
    yield from READ_OTHERWISE.about(
        subject("ResourceQuota", each, difference)
        for each, quota in quotas
        if not quota.problem
        for difference in _differences(each, quota, per_namespace[quota.namespace])
    )


def _differences(given: kube.ResourceQuota, quota: Quota, beside: int) -> Iterator[str]:
    memory, _, cards = quota.limits
    if memory is not None:
        key, written = memory.key, given.spec.hard[memory.key]
        if is_size(key, written) and not 0 < (millions(key, written) or 0) < MILLIONS_AS_SIZE:
            yield f"{key} is {written}, which we read as a size, {memory.amount} MiB, and HAMi as a count"
    for limit in filter(None, quota.limits):
        if limit is cards or not limit.key.startswith("limits."):
            yield f"{limit.key} would cap what is booked on all cards; HAMi ignores it"
        elif limit.amount == 0:
            yield f"{limit.key} is 0, which lets nothing through; HAMi up to 2.9 reads it as no limit"
    if quota.scopes:
        yield "its scopes would apply; HAMi ignores them"
    if beside > 1:
        yield "every quota of its namespace would apply; HAMi keeps only the last that it saw"
