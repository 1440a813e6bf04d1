"""The settings file."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec
import yaml

from extender.model import names
from extender.model.errors import InputError, quoted
from extender.model.kube import LabelSelector
from extender.model.limits import MAX_CARD_AMOUNT

NodePolicy = Literal["binpack", "spread", "pack"]
CARD_POLICIES = ("binpack", "spread", "topology-aware", "mutex", "numa")
_MAX_LEVELS = 16

Seconds = Annotated[float, msgspec.Meta(gt=0, le=86_400)]
Name = Annotated[str, msgspec.Meta(min_length=1)]


class Section(msgspec.Struct, rename="camel", frozen=True):
    """The base of the file and of each block in it."""


class Timeouts(Section, frozen=True):
    hold: Seconds = 30
    bind: Seconds = 60
    group: Seconds = 120
    room: Seconds = 300
    stale: Seconds = 30
    stuck_lock: Seconds = 60


class PreemptionExempt(Section, frozen=True):
    namespaces: tuple[Name, ...] = ()
    pod_selectors: tuple[LabelSelector, ...] = ()
    kueue: bool = True

    def __post_init__(self) -> None:
        for selector in self.pod_selectors:
            for requirement in selector.match_expressions:
                if requirement.operator not in ("In", "NotIn", "Exists", "DoesNotExist"):
                    raise ValueError(
                        f"operator {quoted(requirement.operator)} is none of In, NotIn, Exists, DoesNotExist"
                    )


class Webhook(Section, frozen=True):
    runtime_class_name: Name | None = None
    overwrite_env: bool = False
    core_policy: Literal["default", "force", "disable"] = "default"


class Settings(Section, frozen=True):
    scheduler_name: Name = "cardledger"
    extra_scheduler_names: tuple[Name, ...] = ()
    hami_scheduler_names: tuple[Name, ...] = ("hami-scheduler",)
    node_selector: dict[str, str] = {}
    default_memory: Annotated[int, msgspec.Meta(ge=0, le=MAX_CARD_AMOUNT)] = 0
    default_cores: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0
    node_policy: NodePolicy = "binpack"
    card_policy: str = "spread"
    topology_levels: Annotated[tuple[Name, ...], msgspec.Meta(max_length=_MAX_LEVELS)] = ()
    preemption: Literal["evict", "report", "never"] = "evict"
    preemption_exempt: PreemptionExempt = msgspec.field(default_factory=PreemptionExempt)
    timeouts: Timeouts = msgspec.field(default_factory=Timeouts)
    webhook: Webhook = msgspec.field(default_factory=Webhook)

    def __post_init__(self) -> None:
        for policy in self.card_policy.split(","):
            if policy.strip() not in CARD_POLICIES:
                raise ValueError(f"cardPolicy has {quoted(policy)}; choose from {', '.join(CARD_POLICIES)}")
        if len(set(self.topology_levels)) < len(self.topology_levels):
            raise ValueError("topologyLevels names a label twice")
        if names.HOSTNAME in self.topology_levels[:-1]:
            raise ValueError(f"topologyLevels must go from widest to narrowest, with {names.HOSTNAME} last")

    @property
    def scheduler_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.scheduler_name, *self.extra_scheduler_names)))

    def serves(self, scheduler_name: str) -> bool:
        return scheduler_name == self.scheduler_name or scheduler_name in self.extra_scheduler_names


def parse_settings(content: bytes | str) -> Settings:
    try:
        document = yaml.safe_load(content)
    except yaml.YAMLError as error:
        raise InputError(yaml_problem(error)) from None
    except RecursionError:
        raise InputError("YAML is nested too deeply") from None
    checked = _checked({} if document is None else document, msgspec.inspect.type_info(Settings), "")
    try:
        return msgspec.convert(checked, Settings)
    except msgspec.ValidationError as error:
        raise InputError(str(error).replace("`$.", "`")) from None


def yaml_problem(error: yaml.YAMLError) -> str:
    """PyYAML's several-line report as one line."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark is not None:
        return f"line {error.problem_mark.line + 1}: {error.problem}"
    return " ".join(str(error).split())


def _checked(value: object, kind: msgspec.inspect.Type, path: str) -> object:
    """Refuses unknown keys and choices with a suggestion, and drops keys that were left blank."""
    if isinstance(kind, msgspec.inspect.StructType) and isinstance(value, Mapping):
        fields = {field.encode_name: field.type for field in kind.fields}
        for key in value:
            if key not in fields:
                nearest = difflib.get_close_matches(str(key), fields, n=1, cutoff=0)[0]
                raise InputError(f"unknown key {quoted(f'{path}{key}')}; did you mean {path}{nearest}?")
        return {
            key: _checked(item, fields[key], f"{path}{key}.")
            for key, item in value.items()
            if item is not None
        }
    if isinstance(kind, msgspec.inspect.VarTupleType) and isinstance(value, list):
        return [_checked(item, kind.item_type, path) for item in value]
    if isinstance(kind, msgspec.inspect.LiteralType) and value not in kind.values:
        choices = ", ".join(map(str, kind.values))
        raise InputError(f"{path.rstrip('.')} is {quoted(value)}; choose from {choices}")
    return value
