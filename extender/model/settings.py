"""The settings file, and what `GPU_LIMITS` says of the cluster."""

import difflib
import re
from collections.abc import Mapping
from itertools import permutations
from typing import Annotated, Literal

import msgspec

from extender.model import names
from extender.model.errors import InputError, quoted
from extender.model.kube import LabelSelector
from extender.model.limits import MAX_CARD_AMOUNT
from extender.model.node_pools import NodePool
from extender.model.shares import ALL_MODELS, matches, words_of
from extender.model.yaml_files import TEXT, yaml_documents

NodePolicy = Literal["binpack", "spread", "pack"]
CARD_POLICIES = ("binpack", "spread", "topology-aware", "mutex", "numa")
NVIDIA_GPU = "nvidia.com/gpu"
_MAX_LEVELS = 16
_MAX_POOLS = 64
_EXTENDED_RESOURCE = re.compile("[^/]+/[^/]+")
_PLAIN_URL = re.compile(r"https?://[^\s/?#@]+(/[^\s?#]*)?")
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

Seconds = Annotated[float, msgspec.Meta(gt=0, le=86_400)]
LongSeconds = Annotated[float, msgspec.Meta(ge=0, le=365 * 86_400)]
Cards = Annotated[float, msgspec.Meta(ge=0, le=1_000_000)]
# An object's name or a label's key. With any other character it could never match.
Name = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._/-]*\Z")]


class Section(msgspec.Struct, rename="camel", frozen=True):
    """The base of the file and of each block in it."""


class Timeouts(Section, frozen=True):
    hold: Seconds = 30
    bind: Seconds = 60
    group: Seconds = 120
    room: Seconds = 300
    stale: Seconds = 30
    stuck_lock: Seconds = 60
    scale_up: Seconds = 900
    scale_down: Seconds = 600


class PreemptionExempt(Section, frozen=True):
    namespaces: tuple[Name, ...] = ()
    pod_selectors: tuple[LabelSelector, ...] = ()
    kueue: bool = True

    def __post_init__(self) -> None:
        _check_operators(self.pod_selectors)


class Queue(Section, frozen=True):
    reserve_after: LongSeconds | Literal["never"] = 1800
    reserve_share: Annotated[float, msgspec.Meta(ge=0, le=100)] = 25
    moves: Literal["evict", "report", "never"] = "report"
    moves_per_hour: Annotated[int, msgspec.Meta(ge=1, le=100_000)] = 60
    movable_selectors: tuple[LabelSelector, ...] = ()
    min_runtime: LongSeconds = 0
    half_life: LongSeconds = 86_400

    def __post_init__(self) -> None:
        _check_operators(self.movable_selectors)

    @property
    def reserves(self) -> bool:
        return self.reserve_after != "never"


def _check_operators(selectors: tuple[LabelSelector, ...]) -> None:
    for requirement in (each for selector in selectors for each in selector.match_expressions):
        if requirement.operator not in ("In", "NotIn", "Exists", "DoesNotExist"):
            raise ValueError(
                f"operator {quoted(requirement.operator)} is none of In, NotIn, Exists, DoesNotExist"
            )


class CardLimits(Section, frozen=True):
    guarantee: Cards | None = None
    cap: Cards | None = None


class TeamSettings(Section, frozen=True):
    namespaces: tuple[Name, ...] = ()
    namespace_selector: LabelSelector | None = None
    weight: Annotated[float, msgspec.Meta(ge=0.001, le=1_000_000)] = 1
    cards: dict[str, CardLimits] = {}

    def __post_init__(self) -> None:
        if not self.namespaces and self.namespace_selector is None:
            raise ValueError("a team needs namespaces or a namespaceSelector")
        _check_operators(tuple(filter(None, [self.namespace_selector])))
        for key in self.cards:
            if not words_of(key) or "/" in key:
                raise ValueError(f"cards has {quoted(key)}; write a model, such as H100, or {ALL_MODELS}")


def _check_teams(teams: Mapping[str, TeamSettings]) -> None:
    listed: dict[str, str] = {}
    for name, team in teams.items():
        for namespace in team.namespaces:
            if listed.setdefault(namespace, name) != name:
                raise ValueError(f"namespace {namespace} is in two teams, {listed[namespace]} and {name}")
        for key, guarantee in ((key, each.guarantee) for key, each in team.cards.items() if each.guarantee):
            for wider, cap in ((wider, each.cap) for wider, each in team.cards.items()):
                if cap is not None and cap < guarantee and matches(wider, key):
                    raise ValueError(
                        f"teams.{name}.cards.{key}.guarantee is {guarantee:g}, "
                        f"above its cap of {cap:g} for {wider}"
                    )
    selectors = [(name, each.namespace_selector) for name, each in teams.items() if each.namespace_selector]
    for (name, wide), (other, narrow) in permutations(selectors, 2):
        if wide.match_labels.items() <= narrow.match_labels.items() and set(wide.match_expressions) <= set(
            narrow.match_expressions
        ):
            raise ValueError(f"every namespace that team {other} selects would be in team {name} too")


class Idle(Section, frozen=True):
    prometheus_url: str | None = None
    after: Annotated[float, msgspec.Meta(ge=1, le=7 * 86_400)] = 3600
    action: Literal["report", "evict"] = "report"

    def __post_init__(self) -> None:
        if self.prometheus_url is None and self.action == "evict":
            raise ValueError("idle.action is evict, which needs idle.prometheusUrl")
        # Every user may read the settings, so they hold no password.
        if self.prometheus_url is not None and not _PLAIN_URL.fullmatch(self.prometheus_url):
            raise ValueError("write idle.prometheusUrl as http[s]://HOST[:PORT][/PATH], with no password")


class Webhook(Section, frozen=True):
    runtime_class_name: Name | None = None
    overwrite_env: bool = False
    core_policy: Literal["default", "force", "disable"] = "default"


class Dra(Section, frozen=True):
    drivers: tuple[Name, ...] = (
        "gpu.nvidia.com",
        "hami-core-gpu.project-hami.io",
        "gpu.amd.com",
        "gpu.intel.com",
    )
    extended_resources: bool = True


class ResourceNames(Section, frozen=True):
    count: Name = NVIDIA_GPU
    memory: Name = "nvidia.com/gpumem"
    memory_percentage: Name = "nvidia.com/gpumem-percentage"
    cores: Name = "nvidia.com/gpucores"
    priority: Name = "nvidia.com/priority"

    def __post_init__(self) -> None:
        if len({self.count, *self.of_shares}) <= len(self.of_shares):
            raise ValueError("resourceNames gives one name to two resources")
        for name in (self.count, *self.of_shares):
            if not _EXTENDED_RESOURCE.fullmatch(name):
                raise ValueError(f"resourceNames has {quoted(name)}; write DOMAIN/NAME, as in {NVIDIA_GPU}")

    @property
    def of_shares(self) -> tuple[str, ...]:
        """No node advertises these, so they never count as node resources."""
        return self.memory, self.memory_percentage, self.cores, self.priority


class Settings(Section, frozen=True):
    scheduler_name: Name = "cardledger"
    extra_scheduler_names: tuple[Name, ...] = ()
    hami_scheduler_names: tuple[Name, ...] = ("hami-scheduler",)
    node_selector: dict[Name, str] = {}
    stock_node_selector: dict[Name, str] | None = None
    resource_names: ResourceNames = msgspec.field(default_factory=ResourceNames)
    memory_factor: Annotated[int, msgspec.Meta(ge=1, le=MAX_CARD_AMOUNT)] = 1
    default_memory: Annotated[int, msgspec.Meta(ge=0, le=MAX_CARD_AMOUNT)] = 0
    default_cores: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0
    whole_card_cores: bool = False
    keep_init_shares: bool = True
    node_policy: NodePolicy = "pack"
    card_policy: str = "spread"
    topology_levels: Annotated[tuple[Name, ...], msgspec.Meta(max_length=_MAX_LEVELS)] = ()
    ignored_workloads: tuple[Name, ...] = ()
    preemption: Literal["evict", "report", "never"] = "evict"
    preemption_exempt: PreemptionExempt = msgspec.field(default_factory=PreemptionExempt)
    restart_stranded_groups: bool = False
    queue: Queue = msgspec.field(default_factory=Queue)
    teams: dict[Name, TeamSettings] = {}
    idle: Idle = msgspec.field(default_factory=Idle)
    node_pools: Annotated[tuple[NodePool, ...], msgspec.Meta(max_length=_MAX_POOLS)] = ()
    guard_scale_down: bool = True
    timeouts: Timeouts = msgspec.field(default_factory=Timeouts)
    webhook: Webhook = msgspec.field(default_factory=Webhook)
    dra: Dra = msgspec.field(default_factory=Dra)

    def __post_init__(self) -> None:
        for policy in self.card_policy.split(","):
            if policy.strip() not in CARD_POLICIES:
                raise ValueError(f"cardPolicy has {quoted(policy)}; choose from {', '.join(CARD_POLICIES)}")
        _check_teams(self.teams)
        if len(set(map(str, self.node_pools))) < len(self.node_pools):
            raise ValueError("nodePools has one selector twice")
        if len(set(self.topology_levels)) < len(self.topology_levels):
            raise ValueError("topologyLevels names a label twice")
        if names.HOSTNAME in self.topology_levels[:-1]:
            raise ValueError(f"topologyLevels must go from widest to narrowest, with {names.HOSTNAME} last")

    @property
    def scheduler_names(self) -> tuple[str, ...]:
        names = (self.scheduler_name, *self.extra_scheduler_names, self.shares_scheduler_name)
        return tuple(dict.fromkeys(filter(None, names)))

    @property
    def shares_scheduler_name(self) -> str | None:
        """The profile without DRA, whose plugin refuses shares once a DeviceClass maps the count resource."""
        return f"{self.scheduler_name}.shares" if self.dra.extended_resources else None

    def serves(self, scheduler_name: str) -> bool:
        return scheduler_name == self.scheduler_name or scheduler_name in self.scheduler_names


def parse_settings(content: bytes | str) -> Settings:
    documents = yaml_documents(content, TEXT) or [{}]
    if len(documents) > 1:
        raise InputError(f"it has {len(documents)} YAML documents; keep the settings in one")
    if not isinstance(documents[0], Mapping):
        raise InputError(f"it holds {quoted(documents[0])}; write one setting per line, as key: value")
    if isinstance(documents[0].get("settings"), Mapping):
        raise InputError(
            "it holds the chart's values; give a file with just what is under their `settings` key"
        )
    try:
        return msgspec.convert(_checked(documents[0], msgspec.inspect.type_info(Settings), ""), Settings)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(str(error).replace("`$.", "`")) from None


def _checked(value: object, kind: msgspec.inspect.Type, path: str) -> object:
    """Gives text its type, refuses unknown keys with a suggestion, and drops keys that were left blank."""
    if isinstance(kind, msgspec.inspect.StructType) and isinstance(value, Mapping):
        fields = {field.encode_name: field.type for field in kind.fields}
        for key in value:
            if key not in fields:
                near = difflib.get_close_matches(str(key), fields, n=1)
                advice = f"did you mean {path}{near[0]}?" if near else f"choose from {', '.join(fields)}"
                raise InputError(f"unknown key {quoted(f'{path}{key}')}; {advice}")
        return {
            key: _checked(item, fields[key], f"{path}{key}.")
            for key, item in value.items()
            if item is not None
        }
    if isinstance(kind, msgspec.inspect.VarTupleType) and isinstance(value, list):
        return [_checked(item, kind.item_type, path) for item in value]
    match kind:
        case msgspec.inspect.DictType(keys, msgspec.inspect.StructType() as block) if isinstance(value, dict):
            return {
                _checked(key, keys, f"a key of {path}"): _checked(item or {}, block, f"{path}{key}.")
                for key, item in value.items()
            }
        case msgspec.inspect.UnionType(
            (
                msgspec.inspect.FloatType()
                | msgspec.inspect.IntType()
                | msgspec.inspect.StructType() as given,
                msgspec.inspect.NoneType(),
            )
        ):
            return _checked(value, given, path)
        case msgspec.inspect.UnionType(
            (msgspec.inspect.FloatType() as number, msgspec.inspect.LiteralType(words))
        ):
            return value if value in words else _number(value, number, path, f"{words[0]}, or ")
    if isinstance(kind, msgspec.inspect.LiteralType) and value not in kind.values:
        raise _bad_value(path, value, f"choose from {', '.join(map(str, kind.values))}")
    if isinstance(kind, msgspec.inspect.StrType) and kind.pattern and not re.match(kind.pattern, str(value)):
        raise _bad_value(path, value, "write a name of letters, digits and . _ - /")
    if isinstance(kind, msgspec.inspect.BoolType):
        if (flag := _FLAGS.get(str(value).lower())) is None:
            raise _bad_value(path, value, "write true or false")
        return flag
    if isinstance(kind, msgspec.inspect.IntType | msgspec.inspect.FloatType):
        return _number(value, kind, path)
    return value


def _number(
    value: object, kind: msgspec.inspect.IntType | msgspec.inspect.FloatType, path: str, other: str = ""
) -> object:
    is_whole = isinstance(kind, msgspec.inspect.IntType)
    bounds = msgspec.Meta(gt=kind.gt, ge=kind.ge, le=kind.le)  # type: ignore[call-overload]
    try:
        return msgspec.convert(value, Annotated[int if is_whole else float, bounds], strict=False)
    except msgspec.ValidationError:
        least = f"from {kind.ge}" if kind.gt is None else f"above {kind.gt}, up"
        wanted = f"{other}a {'whole ' * is_whole}number {least}"
        raise _bad_value(path, value, f"write {wanted} to {kind.le}, with no unit") from None


def _bad_value(path: str, value: object, advice: str) -> InputError:
    return InputError(f"{path.rstrip('.')} is {quoted(value)}; {advice}")


class GpuCluster(msgspec.Struct, frozen=True):
    """The cluster has GPUs. A container that names a share but no count gets `default_count` cards."""

    default_count: int = 1


class CpuOnlyCluster(msgspec.Struct, frozen=True):
    """The operator declared that the cluster has no GPUs."""


GpuMode = GpuCluster | CpuOnlyCluster
CPU_ONLY_CAUSE = "the pod asks for a GPU, but this cluster is declared CPU-only (GPU_LIMITS is empty)"
