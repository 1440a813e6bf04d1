"""The settings file and the environment."""

import pytest

from extender.devices.hami.admission import read_gpu_mode
from extender.model.errors import InputError
from extender.model.kube import LabelSelector
from extender.model.settings import (
    CpuOnlyCluster,
    GpuCluster,
    PreemptionExempt,
    Settings,
    Timeouts,
    Webhook,
    parse_settings,
)

TEXT = "# Zürich\ndefaultMemory: 512\ntimeouts:\n  hold: 2.5\n"
SAVED_AS = {
    "plain": TEXT.encode(),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "byte order mark": TEXT.encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "between separators": f"---\n{TEXT}---\n".encode(),
    "quoted numbers": b'defaultMemory: "512"\ntimeouts: {hold: "2.5"}',
    "JSON": b'{"defaultMemory": 512, "timeouts": {"hold": 2.5}}',
    "with blank keys": f"{TEXT}nodeSelector:\nwebhook: null\n".encode(),
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_reads_the_same_however_it_was_saved(content):
    assert parse_settings(content) == Settings(default_memory=512, timeouts=Timeouts(hold=2.5))


@pytest.mark.parametrize("text", ["", "# nothing\n", "{}", "---\n"])
def test_an_empty_file_gives_the_defaults(text):
    assert parse_settings(text) == Settings()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("nodeSelector: {gpu: on, rev: 1.10}", Settings(node_selector={"gpu": "on", "rev": "1.10"})),
        ("webhook: {overwriteEnv: Yes}", Settings(webhook=Webhook(overwrite_env=True))),
        ("cardPolicy: numa, binpack", Settings(card_policy="numa, binpack")),
        (
            "preemptionExempt: {kueue: false, namespaces: [2024], podSelectors: [matchLabels: {keep: true}]}",
            Settings(
                preemption_exempt=PreemptionExempt(("2024",), (LabelSelector({"keep": "true"}),), False)
            ),
        ),
    ],
)
def test_values_take_the_type_of_their_key(text, expected):
    assert parse_settings(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("default_memory: 1", "unknown key 'default_memory'; did you mean defaultMemory?"),
        ("timeouts: {stucklock: 1}", "unknown key 'timeouts.stucklock'; did you mean timeouts.stuckLock?"),
        ("replicas: 2", "unknown key 'replicas'; choose from schedulerName, "),
        ("settings: {nodePolicy: pack}", "it holds the chart's values; give a file with just what is under"),
        ("nodePolicy: tight", "nodePolicy is 'tight'; choose from binpack, pack, spread"),
        ("preemption: off", "preemption is 'off'; choose from evict, never, report"),
        (
            "cardPolicy: pack",
            "cardPolicy has 'pack'; choose from binpack, spread, topology-aware, mutex, numa",
        ),
        (
            "defaultMemory: 4Gi",
            "defaultMemory is '4Gi'; write a whole number from 0 to 2147483647, with no unit",
        ),
        ("defaultMemory: 0512", "defaultMemory is '0512'; write a whole number"),
        ("defaultCores: 101", "defaultCores is '101'; write a whole number from 0 to 100"),
        (
            "timeouts: {hold: 30s}",
            "timeouts.hold is '30s'; write a number above 0, up to 86400, with no unit",
        ),
        ("timeouts: {hold: 0}", "timeouts.hold is '0'; write a number above 0"),
        ("timeouts: {hold: nan}", "timeouts.hold is 'nan'; write a number above 0"),
        ("webhook: {overwriteEnv: maybe}", "webhook.overwriteEnv is 'maybe'; write true or false"),
        ("extraSchedulerNames: [a b]", "extraSchedulerNames is 'a b'; write a name of letters, digits"),
        ("topologyLevels: rack", "Expected `array`, got `str` - at `topologyLevels`"),
        ("topologyLevels: [rack, rack]", "topologyLevels names a label twice"),
        ("topologyLevels: [kubernetes.io/hostname, rack]", "topologyLevels must go from widest to narrowest"),
        (
            "preemptionExempt: {podSelectors: [matchExpressions: [{key: a, operator: Is}]]}",
            "operator 'Is' is none of In, NotIn, Exists, DoesNotExist",
        ),
        ("defaultCores: 1\ndefaultCores: 2", "line 2: the key 'defaultCores' appears twice"),
        ("defaultCores: 1\n---\ndefaultMemory: 2", "it has 2 YAML documents; keep the settings in one"),
        ("defaultCores=1", "it holds 'defaultCores=1'; write one setting per line, as key: value"),
        (
            "timeouts:\n\thold: 1",
            "line 2: found character that cannot start any token; indent with spaces, not tabs",
        ),
        ("defaultCores: !!int x", "it has a value that YAML cannot read"),
        pytest.param("a: " + "[" * 600, "it is nested too deeply", id="deep"),
    ],
)
def test_a_bad_file_gets_one_line_with_the_cause(text, message):
    with pytest.raises(InputError) as raised:
        parse_settings(text)
    assert str(raised.value).startswith(message)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("environment", "mode"),
    [
        ({}, GpuCluster(1)),
        ({"GPU_LIMITS": ""}, CpuOnlyCluster()),
        ({"GPU_LIMITS": "", "GPU_REQUESTS": ""}, CpuOnlyCluster()),
        ({"GPU_LIMITS": "nvidia.com/gpu=2"}, GpuCluster(2)),
        ({"GPU_LIMITS": "nvidia.com/gpu=2", "GPU_REQUESTS": "nvidia.com/gpu=2"}, GpuCluster(2)),
    ],
)
def test_gpu_limits(environment, mode):
    assert read_gpu_mode(environment) == mode


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"GPU_REQUESTS": ""}, "GPU_REQUESTS is '' but GPU_LIMITS is unset"),
        ({"GPU_REQUESTS": "nvidia.com/gpu=1", "GPU_LIMITS": ""}, "but GPU_LIMITS is ''"),
        ({"GPU_LIMITS": "2"}, "GPU_LIMITS is '2'; write nvidia.com/gpu=N"),
        ({"GPU_LIMITS": " "}, "GPU_LIMITS is ' '; write"),
        ({"GPU_LIMITS": "nvidia.com/gpu=0"}, "N from 1 to 64"),
        ({"GPU_LIMITS": "amd.com/gpu=1"}, "GPU_LIMITS is 'amd.com/gpu=1'"),
    ],
)
def test_bad_gpu_limits(environment, message):
    with pytest.raises(InputError, match=message):
        read_gpu_mode(environment)
