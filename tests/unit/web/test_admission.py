import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dev import objects
from dev.objects import GPU, GPU_CORES, GPU_MEMORY, REQUIRED_TOPOLOGY, Json, container
from dev.saved_manifest import EARLIER_RUN, USERS_OWN
from extender.devices.hami.admission import read_gpu_mode
from extender.devices.reading import resolve_request
from extender.model import kube
from extender.model.errors import InputError
from extender.model.settings import parse_settings
from extender.web.admission import admit

TOLERATION = {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}
EVERY_OPTION = "webhook: {runtimeClassName: nvidia, overwriteEnv: true, corePolicy: force}"


def pod(*containers: Json, **fields: object) -> Json:
    return objects.pod("p", *containers, **{"schedulerName": "default-scheduler", **fields})


def admitted(original: Json, settings: str = "", **environment: str) -> Json:
    """Applies the edits as strictly as a JSON patch is applied."""
    result = copy.deepcopy(original)
    for edit in admit(json.dumps(original).encode(), parse_settings(settings), read_gpu_mode(environment)):
        *parents, last = (key.replace("~1", "/").replace("~0", "~") for key in edit.path.split("/")[1:])
        target = result
        for key in parents:
            target = target[int(key) if isinstance(target, list) else key]
        if edit.op == "remove":
            del target[last]
        elif last == "-":
            target.append(edit.value)
        elif isinstance(target, list):
            assert edit.op == "replace"
            target[int(last)] = edit.value
        else:
            assert edit.op == "add"
            target[last] = edit.value
    return result


def with_priority(original: Json, priority: str) -> Json:
    original["resources"]["limits"]["nvidia.com/priority"] = priority
    return original


def variables(of: Json) -> list[tuple[str, str]]:
    return [(each["name"], each["value"]) for each in of.get("env", [])]


@pytest.mark.parametrize(
    "original",
    [
        pod(container(gpus=1)),
        pod(container(gpus=1, percent=0)),
        pod(container(gpus=1, percent=100)),
        pod(container(gpus=1, percent=150)),
        pod(container(gpus=2, gpumem="16Gi", cores=30)),
        pod({"name": "main", "resources": {"limits": {GPU: "1"}}}),
        pod({"name": "main", "resources": {"requests": {GPU: "1"}}}),
        pod(container(), init=[container("setup", gpus=1)]),
    ],
)
def test_gpu_pod_gets_our_scheduler_and_the_toleration_and_nothing_else(original):
    spec = {**original["spec"], "schedulerName": "cardledger", "tolerations": [TOLERATION]}
    assert admitted(original) == {**original, "spec": spec}


@pytest.mark.parametrize(
    "original",
    [
        pod(container(cpu=1)),
        pod({"name": "main"}),
        pod(container(gpus=0)),
        pod(container(gpus=0, gpumem=0), nodeName="n1"),
        pod(container(), annotations={REQUIRED_TOPOLOGY: "rack"}, nodeName="n1"),
        pod(container(gpus=1), labels={"hami.io/webhook": "ignore"}),
        pod(container(gpumem=1000), schedulerName="volcano"),
        pod(container(gpus=1), schedulerName="hami-scheduler", nodeName="n1"),
    ],
)
def test_other_pods_are_left_alone(original):
    assert admitted(original) == original


@pytest.mark.parametrize(
    "original",
    [pod(container(), annotations={REQUIRED_TOPOLOGY: "rack"}), pod(container(gpus=0, gpumem=1000))],
)
def test_cpu_pod_that_only_we_can_place_gets_our_scheduler_and_no_toleration(original):
    expected = {**original["spec"], "schedulerName": "cardledger"}
    assert admitted(original, "webhook: {runtimeClassName: nvidia}")["spec"] == expected
    assert admitted(original, GPU_LIMITS="")["spec"] == expected


def test_pod_keeps_another_name_that_we_serve():
    original = pod(container(gpus=1), schedulerName="hami-scheduler")
    spec = admitted(original, "extraSchedulerNames: [hami-scheduler]")["spec"]
    assert (spec["schedulerName"], spec["tolerations"]) == ("hami-scheduler", [TOLERATION])


def test_toleration_is_appended_to_the_users():
    theirs = [{"key": "team", "operator": "Equal", "value": "a"}, {"key": "spot", "operator": "Exists"}]
    assert admitted(pod(container(gpus=1), tolerations=theirs))["spec"]["tolerations"] == [
        *theirs,
        TOLERATION,
    ]


def test_users_toleration_for_the_gpu_key_wins():
    theirs = [{"key": GPU, "operator": "Equal", "value": "a100", "effect": "NoExecute"}]
    assert admitted(pod(container(gpus=1), tolerations=theirs))["spec"]["tolerations"] == theirs


@pytest.mark.parametrize("share", [{"gpumem": 1000}, {"percent": 0}, {"cores": 20}])
@pytest.mark.parametrize(("environment", "count"), [({}, "1"), ({"GPU_LIMITS": "nvidia.com/gpu=2"}, "2")])
def test_share_without_a_count_gets_the_default_as_limit_and_request(share, environment, count):
    result = admitted(pod(container("plain"), container(**share), container("own", gpus=3)), **environment)
    assert result["spec"]["containers"] == [
        container("plain"),
        container(gpus=count, **share),
        container("own", gpus=3),
    ]


def test_count_is_filled_in_where_only_limits_are_given():
    result = admitted(pod({"name": "main", "resources": {"limits": {GPU_MEMORY: "1k"}}}))
    resources = result["spec"]["containers"][0]["resources"]
    assert resources == {"limits": {GPU_MEMORY: "1k", GPU: "1"}, "requests": {GPU: "1"}}


@pytest.mark.parametrize("asking", [container(gpus=1), container(gpumem=1000)])
def test_cpu_only_cluster_refuses_gpu_pods(asking):
    with pytest.raises(InputError, match="declared CPU-only"):
        admitted(pod(asking), GPU_LIMITS="", GPU_REQUESTS="")


@pytest.mark.parametrize(
    ("original", "cause"),
    [
        (pod(container(gpus=1), nodeName="n1"), "nodeSelector with kubernetes.io/hostname: 'n1'"),
        (
            pod({**container(gpumem=1000), "securityContext": {"privileged": True}}),
            "'main' is privileged.*could not be enforced",
        ),
        (pod(container(gpumem="1M")), "'main'.*gpumem is '1M', which is ambiguous"),
        (pod(container(gpus="many")), "nvidia.com/gpu is 'many'"),
        (pod(container(gpus=1), annotations={"hami.io/device-scoring-weights": "x"}), "scoring-weights"),
    ],
)
def test_refusal_names_its_cause(original, cause):
    with pytest.raises(InputError, match=cause):
        admitted(original)


def test_privileged_container_that_asks_for_no_gpu_is_admitted():
    proxy = {**container("proxy"), "securityContext": {"privileged": True}}
    assert admitted(pod(container(gpus=1), init=[proxy]))["spec"]["schedulerName"] == "cardledger"


def test_hami_variables_and_runtime_class():
    asking = with_priority(container(gpus=1), "0")
    asking["env"] = [{"name": "A", "value": "a"}, {"name": "GPU_CORE_UTILIZATION_POLICY", "value": "disable"}]
    spec = admitted(pod(asking, container("plain")), EVERY_OPTION)["spec"]
    assert spec["runtimeClassName"] == "nvidia"
    assert [variables(each) for each in spec["containers"]] == [
        [("A", "a"), ("GPU_CORE_UTILIZATION_POLICY", "force"), ("CUDA_TASK_PRIORITY", "0")],
        [("NVIDIA_VISIBLE_DEVICES", "none")],
    ]


def test_users_runtime_class_stays():
    spec = admitted(pod(container(gpus=1), runtimeClassName="kata"), EVERY_OPTION)["spec"]
    assert spec["runtimeClassName"] == "kata"


def test_overwrite_env_hides_cards_from_a_cpu_pod_and_does_no_more():
    reference = {"name": "NVIDIA_VISIBLE_DEVICES", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    hidden = {"name": "NVIDIA_VISIBLE_DEVICES", "value": "none"}
    original = pod({**container(), "env": [reference]})
    assert admitted(original, EVERY_OPTION) == pod({**container(), "env": [hidden]})


def test_overwrite_env_leaves_a_privileged_node_agent_its_cards():
    visible = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
    agent = {**container("agent"), "securityContext": {"privileged": True}, "env": visible}
    driver = {**container("driver"), "securityContext": {"privileged": True}}
    plain = {**container("plain"), "securityContext": {"privileged": False}}
    spec = admitted(pod(agent, plain, init=[driver]), EVERY_OPTION)["spec"]
    assert (spec["containers"][0], spec["initContainers"]) == (agent, [driver])
    assert variables(spec["containers"][1]) == [("NVIDIA_VISIBLE_DEVICES", "none")]


def saved_from_a_run(*containers: Json, labels: Json | None = None, **fields: object) -> Json:
    labels = {objects.ASSIGNED_NODE: "old", "app": "web", **(labels or {})}
    return pod(*containers, annotations=EARLIER_RUN | USERS_OWN, labels=labels, **fields)


@pytest.mark.parametrize(
    "original",
    [
        saved_from_a_run(container(gpus=1)),
        saved_from_a_run(container(gpus=1), schedulerName="cardledger"),
        saved_from_a_run(container(gpus=1), schedulerName="hami-scheduler"),
        saved_from_a_run(container(cpu=1)),
        saved_from_a_run(container(cpu=1), nodeName="old"),
    ],
)
def test_an_earlier_runs_records_are_dropped_and_the_users_own_annotations_stay(original):
    result = admitted(original)
    assert (result["metadata"]["annotations"], result["metadata"]["labels"]) == (USERS_OWN, {"app": "web"})
    assert admitted(result) == result


def test_another_schedulers_pod_loses_only_its_records():
    original = saved_from_a_run(container(gpumem=1000), container("plain"), schedulerName="volcano")
    assert admitted(original, EVERY_OPTION)["spec"] == original["spec"]


@pytest.mark.parametrize(
    "original",
    [
        saved_from_a_run(container(gpus=1), labels={"hami.io/webhook": "ignore"}),
        saved_from_a_run(container(gpus=1), schedulerName="hami-scheduler", nodeName="old"),
    ],
)
def test_records_stay_on_a_pod_that_opted_out_or_that_someone_else_has_placed(original):
    assert admitted(original) == original


containers = st.builds(
    container,
    gpus=st.sampled_from([None, 0, 1, 2]),
    gpumem=st.sampled_from([None, 0, "3k"]),
    percent=st.sampled_from([None, 0, 100]),
    cores=st.sampled_from([None, 0, 50]),
)


@given(
    st.lists(containers | containers.map(lambda each: with_priority(each, "1")), min_size=1, max_size=3),
    st.lists(containers, max_size=2),
    st.sampled_from(["", EVERY_OPTION]),
)
def test_second_pass_changes_nothing_and_the_extender_agrees_on_what_is_a_gpu_pod(apps, init, settings):
    original = pod(*apps, init=init)
    result = admitted(original, settings)
    raw = json.dumps(result).encode()
    assert admit(raw, parse_settings(settings), read_gpu_mode({})) == []
    request = resolve_request(kube.decode(raw, kube.Pod), parse_settings(settings))
    assert bool(request.asks) == ("tolerations" in result["spec"])
    assert raw.count(GPU_CORES.encode()) == json.dumps(original).count(GPU_CORES)
