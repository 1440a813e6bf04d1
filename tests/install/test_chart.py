"""What `helm template` gives, with no cluster."""

import json
import subprocess
import tomllib

import msgspec
import pytest
import yaml

from dev.binaries import REPOSITORY
from dev.chart import kinds as chart_kinds
from dev.chart import schema as chart_schema
from dev.chart.helm import CHART, NAMESPACE, HelmError, Manifests, flags_of, helm, render, template
from dev.objects import HOSTNAME, RACK, Json, name_of
from dev.service import CARDLEDGER
from extender.model.errors import InputError
from extender.model.settings import Settings, parse_settings
from extender.workloads.kinds import WORKLOADS

CA = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
MONITORED = {"serviceMonitor": {"enabled": True}, "alerts": {"enabled": True}}
CERT_MANAGER = {"webhook": {"certificate": {"certManager": {"enabled": True}}}}
EXISTING_SECRET = {"webhook": {"certificate": {"existingSecret": "mine", "caBundle": CA}}}
GUARDED = {"admissionPolicy": {"enabled": True}}
FENCED = {"networkPolicy": {"enabled": True}}
VARIANTS = {
    "default": {},
    "shadow": {"shadow": True, **MONITORED},
    "no webhook": {"webhook": {"enabled": False}},
    "cert-manager": {**CERT_MANAGER, **MONITORED},
    "existing secret": EXISTING_SECRET,
    "admission policy": GUARDED,
    "own proxy": {"status": {"api": True}, "apiService": {"enabled": False}, **MONITORED, **FENCED},
}


@pytest.fixture(scope="module")
def default() -> Manifests:
    return render()


@pytest.mark.parametrize("variant", VARIANTS)
def test_lints_and_renders_the_same_bytes_each_time(variant):
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, values=VARIANTS[variant])
    assert template(VARIANTS[variant]) == template(VARIANTS[variant])


def test_versions_follow_the_package():
    version = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {
            "schedulerName": "arm-b",
            "extraSchedulerNames": ["hami-scheduler", "arm-b"],
            "timeouts": {"bind": 7.5},
        },
        {
            "resourceNames": {"memory": "example.com/mem", "priority": "example.com/p"},
            "stockNodeSelector": {},
        },
        {"defaultMemory": 2**31 - 1, "topologyLevels": [RACK, HOSTNAME], "timeouts": {"bind": 90}},
    ],
)
def test_profile_is_the_one_that_the_command_prints(settings, tmp_path):
    manifests = render({"settings": settings})
    files = manifests.one("ConfigMap")["data"]
    assert parse_settings(files["settings.yaml"]) == parse_settings(json.dumps(settings))
    (tmp_path / "settings.yaml").write_text(files["settings.yaml"])
    flags = flags_of(manifests.containers["extender"])
    arguments = [
        f"--url=http://{flags['--listen']}",
        "--config=settings.yaml",
        f"--lease-namespace={NAMESPACE}",
    ]
    printed = subprocess.check_output([*CARDLEDGER, "scheduler-config", *arguments], cwd=tmp_path)
    profile = yaml.safe_load(files["scheduler.yaml"])
    assert profile == yaml.safe_load(printed)
    assert flags["--leader-lease"] == "{resourceNamespace}/{resourceName}".format(**profile["leaderElection"])


def test_the_charts_schema_is_up_to_date():
    assert chart_schema.FILE.read_text() == chart_schema.content(), "run `make chart-schema`"


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"replica": 3}, "replica"),
        ({"settings": {"nodePolcy": "spread"}}, "nodePolcy"),
        ({"settings": {"preemption": "yes"}}, "preemption"),
        ({"settings": {"schedulerName": "default-scheduler"}}, "schedulerName"),
        ({"settings": {"schedulerName": "no..lease"}}, "schedulerName"),
        ({"settings": {"topologyLevels": [HOSTNAME, RACK]}}, "kubernetes.io/hostname last"),
        ({"settings": {"topologyLevels": [RACK, RACK]}}, "topologyLevels"),
        ({"settings": {"cardPolicy": "spread,"}}, "cardPolicy"),
        ({"settings": {"queue": {"movableSelectors": [{"matchLabel": {}}]}}}, "matchLabel"),
        ({"webhook": {"objectSelector": {"matchExpressions": [{"key": "a", "operator": "Is"}]}}}, "operator"),
        ({"admissionPolicy": {"writers": [""]}}, "writers"),
        ({"apiService": {"port": 9443}}, "apiService.port must differ"),
        ({"status": {"port": 8888}}, "status.port"),
        ({"status": {"port": 9443}}, "status.port and webhook.port"),
        ({"webhook": {"certificate": {"existingSecret": "mine"}}}, "existingSecret and caBundle go together"),
        (
            {
                "webhook": {
                    "certificate": {"existingSecret": "s", "caBundle": CA, "certManager": {"enabled": True}}
                }
            },
            "not both",
        ),
    ],
)
def test_bad_values_fail_with_the_cause(values, cause):
    with pytest.raises(HelmError, match=cause):
        render(values)


def out_of_bounds(kind: msgspec.inspect.Type) -> list[object]:
    """For each bound in a settings type, a value just past it."""
    match kind:
        case msgspec.inspect.StructType():
            return [{each.encode_name: bad} for each in kind.fields for bad in out_of_bounds(each.type)]
        case msgspec.inspect.UnionType():
            return [bad for each in kind.types for bad in out_of_bounds(each)]
        case msgspec.inspect.DictType():
            return [{bad: "x"} for bad in out_of_bounds(kind.key_type)]
        case msgspec.inspect.VarTupleType():
            too_long = [[f"n{i}" for i in range(kind.max_length + 1)]] if kind.max_length else []
            return [[bad] for bad in out_of_bounds(kind.item_type)] + too_long
        case msgspec.inspect.IntType() | msgspec.inspect.FloatType():
            bounds = ((kind.gt, 0), (kind.ge, -1), (kind.le, 1))
            return [bound + step for bound, step in bounds if bound is not None]
        case msgspec.inspect.StrType(pattern=str()) | msgspec.inspect.LiteralType():
            return ["two words"]
    return []


@pytest.mark.parametrize("settings", out_of_bounds(msgspec.inspect.type_info(Settings)), ids=json.dumps)
def test_settings_that_would_end_the_start_fail_the_render(settings):
    with pytest.raises(InputError):
        parse_settings(json.dumps(settings))
    with pytest.raises(HelmError, match="schema"):
        render({"settings": settings})


def test_images_can_be_replaced():
    manifests = render(
        {
            "image": {"repository": "example.com/cardledger", "tag": "mine"},
            "kubeScheduler": {"image": {"repository": "example.com/scheduler", "tag": "v1.34.3"}},
            "imagePullSecrets": [{"name": "pull"}],
        }
    )
    images = [each["image"] for each in manifests.containers.values()]
    assert images == ["example.com/cardledger:mine", "example.com/scheduler:v1.34.3"]
    assert manifests.pod["imagePullSecrets"] == [{"name": "pull"}]


@pytest.mark.parametrize("variant", VARIANTS)
def test_bind_stays_on_loopback_and_probes_use_the_read_only_listener(variant):
    manifests = render(VARIANTS[variant])
    extender = manifests.containers["extender"]
    flags = flags_of(extender)
    ports = {each["name"]: each["containerPort"] for each in extender["ports"]}
    assert flags["--listen"] == "127.0.0.1:8888"
    assert 8888 not in ports.values()
    assert "hostNetwork" not in manifests.pod
    assert {port["targetPort"] for each in manifests.all("Service") for port in each["spec"]["ports"]} == set(
        ports
    )
    probes = [c[key]["httpGet"] for c in manifests.containers.values() for key in c if key.endswith("Probe")]
    assert {f":{ports.get(probe['port'], probe['port'])}" for probe in probes} == {flags["--status-listen"]}
    assert "/readyz" not in {probe["path"] for probe in probes}


def test_readiness_follows_the_webhook_alone(default):
    assert default.containers["extender"]["readinessProbe"]["httpGet"]["path"] == "/readyz/webhook"
    assert "readinessProbe" not in default.containers["kube-scheduler"]


def test_containers_are_unprivileged_and_read_only(default):
    assert default.pod["securityContext"]["runAsNonRoot"]
    for container in default.containers.values():
        assert container["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }


def test_values_kept_from_an_older_chart_lose_no_hardening_and_no_api(default):
    older = dict.fromkeys(("securityContext", "podSecurityContext", "apiService", "networkPolicy"))
    assert render(older).objects == default.objects


def test_the_usual_hardening_values_arrive():
    proxy, volume = {"name": "proxy", "image": "proxy"}, {"name": "ca", "configMap": {"name": "ca"}}
    mount = {"name": "ca", "mountPath": "/etc/ca"}
    spread = {"maxSkew": 1, "topologyKey": RACK, "whenUnsatisfiable": "DoNotSchedule"}
    chosen = spread | {"labelSelector": {"matchLabels": {"a": "b"}}}
    manifests = render(
        {
            "podSecurityContext": {"runAsUser": None, "runAsGroup": None, "fsGroup": 7},
            "securityContext": {"appArmorProfile": {"type": "RuntimeDefault"}},
            "extraContainers": [proxy],
            "extraVolumes": [volume],
            "extraVolumeMounts": [mount],
            "topologySpreadConstraints": [spread, chosen],
        }
    )
    pod, (test,) = manifests.pod, manifests.tests
    for spec in (pod, test["spec"]):
        assert spec["securityContext"].keys() == {"runAsNonRoot", "seccompProfile", "fsGroup"}
        for container in (each for each in spec["containers"] if each != proxy):
            assert {"appArmorProfile", "readOnlyRootFilesystem"} < container["securityContext"].keys()
    assert (pod["containers"][-1], pod["volumes"][-1]) == (proxy, volume)
    assert manifests.containers["extender"]["volumeMounts"][-1] == mount
    replicas = manifests.one("Deployment")["spec"]["selector"]
    assert pod["topologySpreadConstraints"] == [spread | {"labelSelector": replicas}, chosen]
    assert not replicas["matchLabels"].items() <= test["metadata"]["labels"].items()


def test_the_network_policy_opens_each_port_to_those_who_need_it(default):
    def policy(**values):
        return render({"networkPolicy": {"enabled": True, **values}}).one("NetworkPolicy")["spec"]

    assert not default.all("NetworkPolicy")
    called, status = policy()["ingress"]
    assert called == {"ports": [{"port": "webhook"}, {"port": "api"}]}
    assert (status["ports"], len(status["from"])) == ([{"port": "status"}], 1)
    assert policy()["podSelector"] == default.one("Deployment")["spec"]["selector"]
    assert policy()["policyTypes"] == ["Ingress"]

    masters, extra = [{"ipBlock": {"cidr": "10.0.0.0/28"}}], {"ports": [{"port": 4180}]}
    tight = policy(apiServerFrom=masters, statusFrom=[], extraIngress=[extra], egress=[{"to": masters}])
    assert tight["ingress"] == [called | {"from": masters}, extra]
    assert (tight["policyTypes"], tight["egress"]) == (["Ingress", "Egress"], [{"to": masters}])


@pytest.mark.parametrize(
    ("values", "needless"),
    [
        ({"status": {"api": True}}, {"tokenreviews", "subjectaccessreviews"}),
        ({"apiService": {"enabled": False}}, {"apiservices", "clusterroles", "configmaps", "namespaces"}),
        ({"webhook": {"enabled": False}}, {"secrets", "mutatingwebhookconfigurations"}),
    ],
)
def test_what_is_turned_off_takes_its_rights_along(default, values, needless):
    assert {resource for _, _, resource, _ in default.rights - render(values).rights} == needless


def test_nothing_blocks_a_rollout_or_a_drain_on_one_node(default):
    assert list(default.pod["affinity"]["podAntiAffinity"]) == [
        "preferredDuringSchedulingIgnoredDuringExecution"
    ]
    assert "topologySpreadConstraints" not in default.pod
    assert not any("hostPort" in port for port in default.containers["extender"]["ports"])
    assert default.one("PodDisruptionBudget")["spec"]["maxUnavailable"] == 1


def test_grace_period_outlasts_the_slowest_bind():
    pod = render({"settings": {"timeouts": {"bind": 200}}}).pod
    pause = pod["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pod["terminationGracePeriodSeconds"] > 200 + pause


def test_changed_settings_restart_the_pods(default):
    def annotations(manifests: Manifests) -> Json:
        return manifests.one("Deployment")["spec"]["template"]["metadata"]["annotations"]

    assert annotations(render({"settings": {"nodePolicy": "spread"}})) != annotations(default)


def test_secrets_and_webhooks_are_granted_by_name_and_only_for_our_own_certificate(default):
    def sensitive(manifests: Manifests) -> set[str | None]:
        guarded = ("secrets", "mutatingwebhookconfigurations", "*")
        return {name for _, _, resource, name in manifests.rights if resource in guarded}

    own = {name_of(default.one(kind)) for kind in ("Secret", "MutatingWebhookConfiguration")}
    assert sensitive(default) == own
    assert sensitive(render(CERT_MANAGER)) == sensitive(render(EXISTING_SECRET)) == set()


def test_eviction_is_granted_only_where_it_is_used(default):
    eviction = ("create", "", "pods/eviction", None)
    assert eviction in default.rights
    assert eviction not in render({"settings": {"preemption": "report"}}).rights
    assert eviction in render({"settings": {"preemption": "report", "queue": {"moves": "evict"}}}).rights


def test_shadow_is_one_value():
    manifests = render({"shadow": True, **GUARDED})
    kinds = {"ServiceAccount", "ClusterRole", "ClusterRoleBinding", "ConfigMap", "Deployment", "Service"}
    assert sorted(each["kind"] for each in manifests.objects) == sorted(kinds)
    assert {verb for verb, *_ in manifests.rights} == {"get", "list", "watch"}
    (extender,) = manifests.containers.values()
    assert set(flags_of(extender)) == {"--config", "--listen", "--status-listen", "--shadow"}


def test_cert_manager_issues_the_mounted_secret_for_the_called_name():
    manifests = render(CERT_MANAGER)
    configuration = manifests.one("MutatingWebhookConfiguration")
    certificate = manifests.named("Certificate", "cardledger")["spec"]
    service = configuration["webhooks"][0]["clientConfig"]["service"]
    assert configuration["metadata"]["annotations"] == {
        "cert-manager.io/inject-ca-from": f"{NAMESPACE}/cardledger"
    }
    assert certificate["dnsNames"] == ["{name}.{namespace}.svc".format(**service)]
    assert certificate["secretName"] == manifests.pod["volumes"][-1]["secret"]["secretName"]
    issuer = manifests.named("Issuer", certificate["issuerRef"]["name"])["spec"]
    assert issuer["ca"]["secretName"] == manifests.named("Certificate", "cardledger-ca")["spec"]["secretName"]


def test_cert_manager_can_use_the_operators_issuer():
    issuer = {"kind": "ClusterIssuer", "name": "company"}
    manifests = render({"webhook": {"certificate": {"certManager": {"enabled": True, "issuerRef": issuer}}}})
    assert manifests.one("Certificate")["spec"]["issuerRef"] == issuer
    assert not manifests.all("Issuer")


def test_service_monitor_selects_the_status_service_alone(default):
    manifests = render(MONITORED)
    wanted = manifests.one("ServiceMonitor")["spec"]["selector"]["matchLabels"].items()
    (service,) = [each for each in manifests.all("Service") if wanted <= each["metadata"]["labels"].items()]
    assert (
        service["spec"]["ports"][0]["name"] == manifests.one("ServiceMonitor")["spec"]["endpoints"][0]["port"]
    )
    assert not default.all("ServiceMonitor")


@pytest.mark.parametrize("values", [MONITORED | GUARDED | FENCED, CERT_MANAGER])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"release": "a"}, {"release": "b"}),
        ({"namespace": "a"}, {"namespace": "b"}),
        ({"release": "x" * 52 + "a"}, {"release": "x" * 52 + "b"}),
    ],
)
def test_two_arms_share_no_object(values, first, second):
    def identities(manifests: Manifests) -> set[tuple[str, ...]]:
        assert all(len(name_of(each)) <= 63 for each in manifests.all("Service"))
        lease = flags_of(manifests.containers["extender"])["--leader-lease"]
        named = {
            (each["kind"], each["metadata"].get("namespace"), name_of(each)) for each in manifests.objects
        }
        return {(lease,), *named}

    arm_a = identities(render(values, **first))
    arm_b = identities(render({**values, "settings": {"schedulerName": "arm-b"}}, **second))
    assert not arm_a & arm_b


@pytest.mark.parametrize("ignored", [[], ["RayCluster", "VolcanoPodGroup"], list(WORKLOADS)])
def test_exactly_the_kinds_that_are_on_may_be_read(ignored):
    rights = render({"settings": {"ignoredWorkloads": ignored}}).rights
    core = ("", "policy", "batch", "coordination.k8s.io", "admissionregistration.k8s.io")
    core += ("apiregistration.k8s.io", "authentication.k8s.io", "authorization.k8s.io")
    core += ("rbac.authorization.k8s.io", "resource.k8s.io")
    assert {right for right in rights if right[1] not in core} == {
        (verb, resource.api.split("/")[1], resource.plural, None)
        for each in WORKLOADS.values()
        if not (each.built_in or each.kind in ignored)
        for resource in (*each.resources, *([each.revision.resource] if each.revision else ()))
        for verb in ("list", "watch")
    }


@pytest.mark.parametrize(("settings", "verbs"), [({}, ["list", "watch"]), ({"dra": {"drivers": []}}, [])])
def test_dras_objects_are_only_read_and_only_while_a_driver_is_named(settings, verbs):
    rights = render({"settings": settings}).rights
    kinds = (
        "resourceslices",
        "deviceclasses",
        "resourceclaims",
        "resourceclaimtemplates",
        "devicetaintrules",
    )
    assert {right for right in rights if right[1] == "resource.k8s.io"} == {
        (verb, "resource.k8s.io", kind, None) for kind in kinds for verb in verbs
    }


def test_the_charts_table_of_kinds_is_up_to_date():
    assert chart_kinds.FILE.read_text() == chart_kinds.content(), "run `make chart-kinds`"


def test_a_misspelt_kind_fails_the_render():
    with pytest.raises(HelmError, match=r'ignoredWorkloads has "Jobset"; choose from .*JobSet'):
        render({"settings": {"ignoredWorkloads": ["Jobset"]}})
