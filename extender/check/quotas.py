"""Quotas that we would read otherwise than HAMi."""

from collections import Counter
from collections.abc import Iterator

from extender.check.findings import Finding
from extender.check.snapshot import Snapshot, subject
from extender.devices.reading import read_quota
from extender.model import kube
from extender.model.quantity import is_size, millions
from extender.model.quota import MILLIONS_AS_SIZE, Quota, quota_keys
from extender.model.settings import Settings

UNREADABLE = Finding(
    "blocker",
    "QuotaUnreadable",
    "These quotas cannot be read, so they would count as 0 and let no GPU pod through.",
    "Write memory as a whole number of MiB or as a size such as 16Gi, and cores as a whole number.",
)
READ_OTHERWISE = Finding(
    "warning",
    "QuotaReadDifferently",
    "These quotas would cap their namespaces otherwise than under HAMi.",
    "See that each says what is meant. For HAMi's count of cores, set wholeCardCores: true.",
)


def check_quotas(snapshot: Snapshot, settings: Settings) -> Iterator[Finding]:
    read = ((each, read_quota(each, settings)) for each in snapshot.objects["ResourceQuota"])
    quotas = [(each, quota) for each, quota in read if quota is not None]
    per_namespace = Counter(quota.namespace for _, quota in quotas)
    yield from UNREADABLE.about(
        subject("ResourceQuota", each, quota.problem) for each, quota in quotas if quota.problem
    )
    yield from READ_OTHERWISE.about(
        subject("ResourceQuota", each, difference)
        for each, quota in quotas
        if not quota.problem
        for difference in _differences(each, quota, settings, per_namespace[quota.namespace])
    )


def _differences(given: kube.ResourceQuota, quota: Quota, settings: Settings, beside: int) -> Iterator[str]:
    names, key = settings.resource_names, quota.keys[0]
    written = given.spec.hard.get(key, 0)
    if is_size(key, written) and not 0 < (millions(key, written) or 0) < MILLIONS_AS_SIZE:
        yield f"{key} is {written}, which we read as a size, {quota.memory} MiB, and HAMi as a count of MiB"
    for used, limit, resource in zip(
        quota.keys, (quota.memory, quota.cores), (names.memory, names.cores), strict=True
    ):
        if limit is not None and used != quota_keys(resource)[0]:
            yield f"{used} would cap what is booked on all cards; HAMi ignores it"
        if limit == 0:
            yield f"{used} is 0, which lets nothing through; HAMi up to 2.9 reads it as no limit"
    if quota.cores is not None and not settings.whole_card_cores:
        yield f"a whole card counts as {settings.default_cores} of {quota.keys[1]}, where HAMi counts 100"
    if quota.scopes:
        yield "its scopes would apply; HAMi ignores them"
    if beside > 1:
        yield "every quota of its namespace would apply; HAMi keeps only the last that it saw"
