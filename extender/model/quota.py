"""ResourceQuotas on card memory and cores."""

import math
from functools import lru_cache

import msgspec

from extender.model.errors import InputError
from extender.model.kube import AffinityTerm, Pod, Quantity, ResourceQuota, ScopeRequirement
from extender.model.quantity import mebibytes, millions, whole_number
from extender.model.refusal import Reason, Refusal
from extender.model.settings import Settings

# The API server stores 2000000 as `2M`. From here on, it is likelier to be a size in bytes.
MILLIONS_AS_SIZE = 100


class QuotaScope(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """What a quota's scopes can ask about a pod."""

    priority_class: str = ""
    has_deadline: bool = False
    best_effort: bool = False
    crosses_namespaces: bool = False


class Quota(msgspec.Struct, frozen=True):
    namespace: str
    name: str
    memory: int | None
    cores: int | None
    # What the two limits are called in the quota.
    keys: tuple[str, str]
    scopes: tuple[ScopeRequirement, ...] = ()
    # Why a limit could not be read. Such a limit counts as 0.
    problem: str | None = None

    def covers(self, scope: QuotaScope) -> bool:
        return all(_in_scope(requirement, scope) for requirement in self.scopes)


class Cap(msgspec.Struct, frozen=True):
    """One limit of one quota, with what is booked against it."""

    quota: str
    key: str
    used: int
    limit: int
    problem: str | None = None

    @property
    def left(self) -> int:
        return max(0, self.limit - self.used)

    def refusal(self, asked: int) -> Refusal:
        template = "{} of quota {}: used {}, asked {}, limit {}" + (" ({})" if self.problem else "")
        return Reason.QUOTA.because(
            template, self.key, self.quota, self.used, asked, self.limit, self.problem
        )


class Allowance(msgspec.Struct, frozen=True):
    """The tightest caps that apply to a pod."""

    memory: Cap | None
    cores: Cap | None

    def refusal(self, memory: int, cores: int) -> Refusal | None:
        for cap, asked in ((self.memory, memory), (self.cores, cores)):
            if cap is not None and asked > cap.left:
                return cap.refusal(asked)
        return None


def quota_keys(resource: str) -> tuple[str, str]:
    """A pod's request of such a resource equals its limit, so both keys cap the same thing."""
    return f"limits.{resource}", f"requests.{resource}"


def _memory_limit(key: str, quantity: Quantity, factor: int) -> int:
    if 0 < (millions(key, quantity) or 0) < MILLIONS_AS_SIZE:
        return whole_number(key, quantity) * factor
    return mebibytes(key, quantity, factor)


def read_limits(quota: ResourceQuota, settings: Settings) -> Quota | None:
    """None for a quota that limits neither card memory nor cores."""
    names, hard = settings.resource_names, quota.spec.hard
    limits: dict[str, int] = {}
    problem = None
    for key in hard.keys() & {*quota_keys(names.memory), *quota_keys(names.cores)}:
        try:
            is_memory = key in quota_keys(names.memory)
            limits[key] = (
                _memory_limit(key, hard[key], settings.memory_factor)
                if is_memory
                else whole_number(key, hard[key])
            )
        except InputError as error:
            limits[key], problem = 0, min(problem or str(error), str(error))
    if not limits:
        return None
    memory_key, cores_key = (
        min(quota_keys(resource), key=lambda key: limits.get(key, math.inf))
        for resource in (names.memory, names.cores)
    )
    keys = (memory_key, cores_key)
    scopes = tuple(ScopeRequirement(name) for name in quota.spec.scopes)
    if quota.spec.scope_selector is not None:
        scopes += quota.spec.scope_selector.match_expressions
    meta = quota.metadata
    return Quota(meta.namespace, meta.name, limits.get(keys[0]), limits.get(keys[1]), keys, scopes, problem)


def scope_of(pod: Pod) -> QuotaScope:
    spec = pod.spec
    blocks = [container.resources for container in (*spec.containers, *spec.init_containers)]
    if spec.resources is not None:
        blocks.append(spec.resources)
    sized = any(
        amounts.get(resource, 0) not in (0, "0")
        for block in blocks
        for amounts in (block.requests, block.limits)
        for resource in ("cpu", "memory")
    )
    crosses = spec.affinity is not None and any(
        term.namespaces or term.namespace_selector is not None for term in _affinity_terms(pod)
    )
    return _shared_scope(
        spec.priority_class_name, spec.active_deadline_seconds is not None, not sized, crosses
    )


_shared_scope = lru_cache(maxsize=1024)(QuotaScope)


def _affinity_terms(pod: Pod) -> list[AffinityTerm]:
    affinity = pod.spec.affinity
    terms: list[AffinityTerm] = []
    for rules in (affinity.pod_affinity, affinity.pod_anti_affinity) if affinity else ():
        if rules is not None:
            terms += rules.required
            terms += [term.pod_affinity_term for term in rules.preferred if term.pod_affinity_term]
    return terms


def _in_scope(requirement: ScopeRequirement, scope: QuotaScope) -> bool:
    if requirement.scope_name == "PriorityClass":
        listed = bool(scope.priority_class) and scope.priority_class in requirement.values
        by_operator = {"In": listed, "NotIn": not listed, "DoesNotExist": not scope.priority_class}
        return by_operator.get(requirement.operator, bool(scope.priority_class))
    return {
        "Terminating": scope.has_deadline,
        "NotTerminating": not scope.has_deadline,
        "BestEffort": scope.best_effort,
        "NotBestEffort": not scope.best_effort,
        "CrossNamespacePodAffinity": scope.crosses_namespaces,
    }.get(requirement.scope_name, False)
