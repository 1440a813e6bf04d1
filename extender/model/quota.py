"""Caps: those of ResourceQuotas on card memory, cores and cards, and those of teams on models."""

import difflib
import re
from collections.abc import Iterable
from functools import lru_cache, reduce
from typing import NamedTuple

import msgspec

from extender.model.errors import InputError, quoted
from extender.model.kube import AffinityTerm, Pod, Quantity, ResourceQuota, ScopeRequirement
from extender.model.names import GUARANTEE
from extender.model.quantity import mebibytes, millions, whole_number
from extender.model.refusal import Reason, Refusal
from extender.model.settings import ResourceNames, Settings
from extender.model.shares import Shares, added, in_cards, matches

# The API server stores 2000000 as `2M`. From here on, it is likelier to be a size in bytes.
MILLIONS_AS_SIZE = 100
_KEY_PREFIX = re.compile(r"^(limit|request)s?[.]")
_NEARLY = 0.9


class QuotaScope(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """What a quota's scopes can ask about a pod."""

    priority_class: str = ""
    has_deadline: bool = False
    best_effort: bool = False
    crosses_namespaces: bool = False


class Charge(NamedTuple):
    """What counts against a quota, and in `shares` against a team's limits."""

    memory: int = 0
    cores: int = 0
    # As `nvidia.com/gpu` counts them: one for each card of each container, whole or not.
    cards: int = 0
    shares: Shares = ()

    @property
    def figures(self) -> tuple[int, int, int]:
        """Those that a quota can limit."""
        return self.memory, self.cores, self.cards

    def times(self, factor: int) -> "Charge":
        shares = tuple([(model, amount * factor) for model, amount in self.shares if factor])
        return Charge(self.memory * factor, self.cores * factor, self.cards * factor, shares)

    def plus(self, more: "Charge") -> "Charge":
        shares = added(self.shares + more.shares)
        return Charge(self.memory + more.memory, self.cores + more.cores, self.cards + more.cards, shares)

    def under(self, key: str) -> int:
        """What counts against a team's limit: MiB for a quota's guarantee, or the cards of some models."""
        if key == GUARANTEE:
            return self.memory
        return sum([amount for model, amount in self.shares if matches(key, model)])


def sum_of(charges: Iterable[Charge]) -> Charge:
    return reduce(Charge.plus, charges, Charge())


class Limit(NamedTuple):
    key: str
    amount: int


class Quota(msgspec.Struct, frozen=True):
    namespace: str
    name: str
    # For each of `Charge.figures`, in that order.
    limits: tuple[Limit | None, ...]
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


class TeamCap(Cap, frozen=True):
    """Its `quota` is the team's name."""

    def refusal(self, asked: int) -> Refusal:
        figures = map(in_cards, (self.used, asked, self.limit))
        template = "{} cards of team {}: used {:g}, asked {:g}, cap {:g}"
        return Reason.TEAM_CAP.because(template, self.key, self.quota, *figures)


class Allowance(msgspec.Struct, frozen=True):
    """The caps that apply to a pod: its quotas' tightest for each of `Charge.figures`, and its team's."""

    caps: tuple[Cap | None, ...]
    team_caps: tuple[TeamCap, ...] = ()

    def refusal(self, charge: Charge) -> Refusal | None:
        for cap, asked in zip(self.caps, charge.figures, strict=True):
            if cap is not None and asked > cap.left:
                return cap.refusal(asked)
        return self.team_refusal(charge)

    def team_refusal(self, charge: Charge) -> Refusal | None:
        for cap in self.team_caps:
            if (asked := charge.under(cap.key)) > cap.left:
                return cap.refusal(asked)
        return None


def quota_keys(names: ResourceNames) -> tuple[tuple[str, ...], ...]:
    """For each of `Charge.figures`. A pod's request of such a resource equals its limit, so both cap it.

    Kubernetes itself enforces `requests.` of the count.
    """
    shares = ((f"limits.{each}", f"requests.{each}") for each in (names.memory, names.cores))
    return *shares, (f"limits.{names.count}",)


def blocking_quota(namespace: str, name: str, problem: str, names: ResourceNames) -> Quota:
    """For one that cannot be read."""
    return Quota(namespace, name, (Limit(quota_keys(names)[0][0], 0), None, None), problem=problem)


def stray_keys(quota: ResourceQuota, names: ResourceNames) -> list[str]:
    """A sentence for each key that is nearly one of ours, and that caps nothing."""
    ours = [key for keys in quota_keys(names) for key in keys]
    resources, sentences = (names.memory, names.cores, names.count), []
    for key in sorted(quota.spec.hard.keys() - {*ours, f"requests.{names.count}"}):
        resource = _KEY_PREFIX.sub("", key.lower())
        # Kubernetes enforces `requests.` of any resource that pods do name, such as a MIG instance.
        is_enforced = key.startswith("requests.")
        near = difflib.get_close_matches(resource, resources[:2] if is_enforced else resources, 1, _NEARLY)
        is_vendors = not is_enforced and resource.partition("/")[0] == names.count.partition("/")[0]
        if near or is_vendors:
            advice = f"did you mean limits.{near[0]}?" if near else f"the keys are {', '.join(ours)}"
            sentences.append(f"{quoted(key)} caps nothing; {advice}")
    return sentences


def _memory_limit(key: str, quantity: Quantity, factor: int) -> int:
    if 0 < (millions(key, quantity) or 0) < MILLIONS_AS_SIZE:
        return whole_number(key, quantity) * factor
    return mebibytes(key, quantity, factor)


def read_limits(quota: ResourceQuota, settings: Settings) -> Quota | None:
    """None for a quota that limits nothing of ours."""
    hard, by_figure, problems = quota.spec.hard, quota_keys(settings.resource_names), []

    def read(key: str) -> Limit:
        try:
            if key in by_figure[0]:
                return Limit(key, _memory_limit(key, hard[key], settings.memory_factor))
            return Limit(key, whole_number(key, hard[key]))
        except InputError as error:
            problems.append(str(error))
            return Limit(key, 0)

    limits = tuple(
        min((read(key) for key in keys if key in hard), key=lambda each: each.amount, default=None)
        for keys in by_figure
    )
    if not any(limits):
        return None
    scopes = tuple(ScopeRequirement(name) for name in quota.spec.scopes)
    if quota.spec.scope_selector is not None:
        scopes += quota.spec.scope_selector.match_expressions
    meta = quota.metadata
    return Quota(meta.namespace, meta.name, limits, scopes, min(problems, default=None))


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
