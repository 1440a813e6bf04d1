"""`env.GPU_LIMITS` is unset, empty or set, and the chart keeps the three apart."""

import shutil
from pathlib import Path

import pytest

from dev.chart.helm import CHART, HelmError, render
from dev.objects import Json
from extender.devices.hami.admission import read_gpu_mode
from extender.model.settings import CpuOnlyCluster, GpuCluster

TWO = "nvidia.com/gpu=2"
# Each state's values, and what both variables must then hold. None: they are absent.
STATES = {
    "default": ({}, None),
    "null": ({"env": {"GPU_LIMITS": None}}, None),
    "no env map": ({"env": None}, None),
    "empty": ({"env": {"GPU_LIMITS": ""}}, ""),
    "set": ({"env": {"GPU_LIMITS": TWO}}, TWO),
    "both set alike": ({"env": {"GPU_LIMITS": TWO, "GPU_REQUESTS": TWO}}, TWO),
}
GATE = 'if hasKey $env "GPU_LIMITS" -}}\n{{- $_ := set $env "GPU_REQUESTS" $env.GPU_LIMITS'
MUTATIONS = {
    "gating on non-empty": ("templates/_containers.tpl", 'if not (kindIs "invalid" $value)', "if $value"),
    "a default on the empty install": ("values.yaml", "env: {}", "env: {GPU_LIMITS: nvidia.com/gpu=1}"),
    "emitting always": (
        "templates/_containers.tpl",
        GATE,
        'if true -}}\n{{- $_ := merge $env (dict "GPU_LIMITS" "" "GPU_REQUESTS" (get $env "GPU_LIMITS"))',
    ),
}


def environments(values: Json, chart: Path = CHART) -> dict[str, dict[str, str]]:
    containers = render(values, chart=chart).containers
    return {name: {v["name"]: v["value"] for v in each.get("env", [])} for name, each in containers.items()}


def check_state(state: str, chart: Path = CHART, *, shadow: bool = False) -> None:
    values, value = STATES[state]
    pair = {} if value is None else {"GPU_LIMITS": value, "GPU_REQUESTS": value}
    others = {} if shadow else {"kube-scheduler": {}}
    assert environments({**values, "shadow": shadow}, chart) == {"extender": pair, **others}


@pytest.mark.parametrize("shadow", [False, True])
@pytest.mark.parametrize("state", STATES)
def test_every_container_in_every_state(state, shadow):
    check_state(state, shadow=shadow)


@pytest.mark.parametrize(
    ("state", "mode"), [("default", GpuCluster(1)), ("empty", CpuOnlyCluster()), ("set", GpuCluster(2))]
)
def test_service_reads_what_the_chart_emits(state, mode):
    assert read_gpu_mode(environments(STATES[state][0])["extender"]) == mode


def test_empty_value_survives_the_command_line():
    (container, _) = render(None, "--set=env.GPU_LIMITS=").containers.values()
    assert container["env"] == [{"name": "GPU_LIMITS", "value": ""}, {"name": "GPU_REQUESTS", "value": ""}]


def test_other_variables_pass_through_alone():
    assert environments({"env": {"TZ": "UTC"}})["extender"] == {"TZ": "UTC"}


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"GPU_REQUESTS": TWO}, "GPU_REQUESTS is set without env.GPU_LIMITS: Kubernetes rejects"),
        ({"GPU_REQUESTS": "", "GPU_LIMITS": None}, "GPU_REQUESTS is set without"),
        ({"GPU_REQUESTS": "nvidia.com/gpu=1", "GPU_LIMITS": TWO}, "differs from env.GPU_LIMITS"),
        ({"GPU_REQUESTS": "", "GPU_LIMITS": TWO}, "differs from env.GPU_LIMITS"),
        ({"GPU_LIMITS": "nvidia.com/gpu=0"}, "GPU_LIMITS"),
        ({"GPU_LIMITS": 2}, "GPU_LIMITS"),
    ],
)
def test_render_fails_with_the_cause(env, cause):
    with pytest.raises(HelmError, match=cause):
        render({"env": env})


@pytest.mark.parametrize(
    ("mutation", "state"),
    [
        ("gating on non-empty", "empty"),
        ("a default on the empty install", "default"),
        ("emitting always", "no env map"),
    ],
)
def test_mutation_is_caught(mutation, state, tmp_path):
    file, before, after = MUTATIONS[mutation]
    mutant = shutil.copytree(CHART, tmp_path / "chart")
    text = (mutant / file).read_text()
    assert text.count(before) == 1
    (mutant / file).write_text(text.replace(before, after))
    with pytest.raises(AssertionError):
        check_state(state, mutant)
