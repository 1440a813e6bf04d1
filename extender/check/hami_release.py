"""HAMi's own configuration, against our settings and against what we serve."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from extender.check.findings import Finding, Subject
from extender.check.snapshot import DEVICE_CONFIG, NODE_CONFIG, ConfigMap, Snapshot, subject
from extender.devices import hami
from extender.model import kube
from extender.model.errors import InputError
from extender.model.request import WHOLE_CARD_CORES
from extender.model.settings import CARD_POLICIES, CpuOnlyCluster, GpuMode, Settings
from extender.model.yaml_files import JSON_TYPES, yaml_documents

GARBLED = Finding(
    "blocker",
    "HamiConfigUnreadable",
    "HAMi's configuration cannot be read, so nothing says that our settings match it.",
    "Correct the ConfigMap. HAMi could not restart on it either.",
)
MISREAD = Finding(
    "blocker",
    "SettingsMisreadPods",
    "HAMi is set up otherwise, so that pods would get wrong amounts or no GPU.",
    "Use the settings that match HAMi.",
)
OVER_PLUGIN_DEFAULTS = Finding(
    "blocker",
    "SettingsExceedPlugin",
    "A container that names no memory or cores would be booked more than HAMi's default. After 2.10, HAMi's "
    "plugin fails such a pod.",
    "Use the settings that match HAMi, or raise the default in HAMi's configuration too.",
)
DIFFERENT = Finding(
    "warning",
    "SettingsDiffer",
    "HAMi has other defaults, so that new pods would get other shares or variables.",
    "Use the settings that match HAMi, unless the change is meant.",
)
UNSAFE_OPTION = Finding(
    "blocker",
    "UnsafePluginOption",
    "With enablegetpreferredallocation the plugin follows the kubelet, so containers can run on cards "
    "other than those booked.",
    "Set it to false, and restart the device plugin.",
)
OTHER_VENDOR = Finding(
    "blocker",
    "OtherVendor",
    "HAMi serves devices of other vendors here, and cardledger does not.",
    "Keep HAMi's scheduler and webhook for their pods: go no further than the canary.",
)

# HAMi's key, our setting, and whether a difference breaks pods.
_COUNTERPARTS = (
    ("resourceCountName", "resourceNames.count", True),
    ("resourceMemoryName", "resourceNames.memory", True),
    ("resourceMemoryPercentageName", "resourceNames.memoryPercentage", True),
    ("resourceCoreName", "resourceNames.cores", True),
    ("resourcePriorityName", "resourceNames.priority", True),
    ("memoryFactor", "memoryFactor", True),
    ("runtimeClassName", "webhook.runtimeClassName", True),
    ("defaultMemory", "defaultMemory", False),
    ("defaultCores", "defaultCores", False),
    ("overwriteEnv", "webhook.overwriteEnv", False),
    ("gpuCorePolicy", "webhook.corePolicy", False),
)
# What HAMi makes of a key that is left out, blank or 0. For any other, it then has no counterpart.
_UNSET = {
    "memoryFactor": 1,
    "defaultMemory": 0,
    "defaultCores": 0,
    "overwriteEnv": False,
    "gpuCorePolicy": "default",
}
_POLICY_FLAG = re.compile(r"--(node|gpu)-scheduler-policy[= ](\S+)")
_REGISTER = re.compile(r"hami[.]io/node-(.+-)?register(-.+)?|metax-tech[.]com/node-gpu-devices")
_RECORD = re.compile(r"hami[.]io/(?!vgpu-devices).+-allocated")
# No other scheduler serves these, so they tell even where HAMi's configuration is not at hand.
_HAMI_RESOURCES = {"cambricon.com/vmlu", "mthreads.com/vgpu", "enflame.com/drs-gcu"}


class _NodeOptions(msgspec.Struct):
    name: str = ""
    enablegetpreferredallocation: bool | None = None


class _NodeConfig(msgspec.Struct):
    nodeconfig: list[_NodeOptions] | None = None


class HamiRelease:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._configs: list[tuple[ConfigMap, dict[str, Any]]] = []
        self._garbled: list[Subject] = []
        self._unsafe: list[Subject] = []
        # Filled in by `check`, in the form of a settings file.
        self.matching: dict[str, Any] = {}
        for each in snapshot.config_maps:
            try:
                self._read(each)
            except InputError as error:
                self._garbled.append(subject("ConfigMap", each, error))

    def _read(self, config_map: ConfigMap) -> None:
        # Volcano's plugin has a file of the same name, for resources of its own.
        if DEVICE_CONFIG in config_map.data and "volcano" not in config_map.metadata.name:
            document = next(iter(yaml_documents(config_map.data[DEVICE_CONFIG], JSON_TYPES)), {})
            if not isinstance(document, dict) or not isinstance(document.get("nvidia") or {}, dict):
                raise InputError(f"{DEVICE_CONFIG} is not a mapping with a block for each vendor")
            self._configs.append((config_map, document))
        if NODE_CONFIG in config_map.data:
            # Go matches JSON's keys in any case, and a node's name has no capitals.
            options = kube.decode(config_map.data[NODE_CONFIG].lower(), _NodeConfig).nodeconfig or ()
            unsafe = (each.name for each in options if each.enablegetpreferredallocation)
            self._unsafe += (subject("ConfigMap", config_map, f"for node {name}") for name in unsafe)

    def check(self, settings: Settings, mode: GpuMode) -> Iterator[Finding]:
        differences = [
            each for config in self._configs for each in self._differences(*config, settings, mode)
        ]
        yield from GARBLED.about(self._garbled)
        for finding in (MISREAD, OVER_PLUGIN_DEFAULTS, DIFFERENT):
            yield from finding.about(each for each, kind in differences if kind is finding)
        yield from UNSAFE_OPTION.about(self._unsafe)
        yield from OTHER_VENDOR.about(self._other_vendors())

    def placement(self, settings: Settings) -> dict[str, object]:
        """The settings that would place pods as HAMi does, where ours do not."""
        if not (self._configs or self._snapshot.hami_command):
            return {}
        flags = dict(_POLICY_FLAG.findall(" ".join(self._snapshot.hami_command)))
        card_policies = [each for each in flags.get("gpu", "").split(",") if each in CARD_POLICIES]
        theirs = {
            "nodePolicy": "spread" if flags.get("node") == "spread" else "binpack",
            "cardPolicy": ",".join(card_policies) or "spread",
            "keepInitShares": False,
        }
        ours = msgspec.to_builtins(settings)
        return {key: value for key, value in theirs.items() if value != ours[key]}

    def _differences(
        self, config_map: ConfigMap, document: dict[str, Any], settings: Settings, mode: GpuMode
    ) -> Iterator[tuple[Subject, Finding]]:
        nvidia, ours = document.get("nvidia") or {}, msgspec.to_builtins(settings)
        for key, path, breaks in _COUNTERPARTS if nvidia else ():
            block, _, name = path.rpartition(".")
            theirs, own = nvidia.get(key) or _UNSET.get(key), (ours[block] if block else ours)[name]
            if theirs is not None and theirs != own:
                value = theirs if isinstance(theirs, int) else str(theirs)
                (self.matching.setdefault(block, {}) if block else self.matching)[name] = value
                yield (
                    subject("ConfigMap", config_map, f"{key} is {theirs}, but {path} is {_shown(own)}"),
                    MISREAD if breaks else OVER_PLUGIN_DEFAULTS if _exceeds(key, own, theirs) else DIFFERENT,
                )
        if settings.whole_card_cores and _exceeds(
            "defaultCores", WHOLE_CARD_CORES, nvidia.get("defaultCores")
        ):
            self.matching["wholeCardCores"] = False
            cause = f"defaultCores is {nvidia['defaultCores']}, but wholeCardCores books {WHOLE_CARD_CORES}"
            yield subject("ConfigMap", config_map, cause), OVER_PLUGIN_DEFAULTS
        count = nvidia.get("defaultGPUNum")
        if count and (isinstance(mode, CpuOnlyCluster) or count != mode.default_count):
            resource = nvidia.get("resourceCountName") or settings.resource_names.count
            advice = f"defaultGPUNum is {count}, which is GPU_LIMITS={resource}={count} in our environment"
            yield subject("ConfigMap", config_map, advice), DIFFERENT

    def _other_vendors(self) -> Iterator[Subject]:
        blocks = [
            block for _, document in self._configs for name, block in document.items() if name != "nvidia"
        ]
        resources = _HAMI_RESOURCES | set(_resource_names(blocks))
        for node in self._snapshot.nodes:
            signs = [
                key for key in node.metadata.annotations if key != hami.REGISTER and _REGISTER.fullmatch(key)
            ]
            signs += [
                name
                for name, count in node.status.allocatable.items()
                if name in resources and str(count) != "0"
            ]
            if signs:
                yield subject("Node", node, ", ".join(signs))
        for pod in self._snapshot.pods:
            if records := [
                key
                for key, value in pod.metadata.annotations.items()
                if _RECORD.fullmatch(key) and value.strip(";")
            ]:
                yield subject("Pod", pod, ", ".join(records))


def _exceeds(key: str, ours: int, theirs: object) -> bool:
    """A default of 0 is the whole memory, and no cores. The plugin holds nobody to either."""
    if key not in ("defaultMemory", "defaultCores") or not isinstance(theirs, int) or theirs <= 0:
        return False
    return ours > theirs or (key == "defaultMemory" and not ours)


def _shown(value: object) -> object:
    return "unset" if value is None else value


def _resource_names(block: object) -> Iterator[str]:
    """Each vendor's block has a shape of its own, but the keys that name a resource begin alike."""
    items = block.items() if isinstance(block, dict) else enumerate(block) if isinstance(block, list) else ()
    for key, value in items:
        if str(key).startswith("resource") and isinstance(value, str):
            yield value
        else:
            yield from _resource_names(value)
