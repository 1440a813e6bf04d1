"""Builds pod rules, and judges them on plain dicts with none of the product's code.

The differential test holds this judge, too, equal to the real kube-scheduler.
"""

import random
from collections.abc import Iterable, Mapping, Sequence

from dev import objects, records
from dev.objects import HOSTNAME, RACK, Json, name_of, with_metadata

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
Labels = Mapping[str, str]


def apart(app: str, key: str = HOSTNAME, **term: object) -> Json:
    """Keywords for a pod that keeps away from those labelled `app`. `near` and `spread` are used alike."""
    return {"affinity": {"podAntiAffinity": {REQUIRED: [_term(app, key) | term]}}}


def near(app: str, key: str = HOSTNAME, **term: object) -> Json:
    return {"affinity": {"podAffinity": {REQUIRED: [_term(app, key) | term]}}}


def spread(app: str, *keys: str, skew: int = 1, **more: object) -> Json:
    hard = {"maxSkew": skew, "whenUnsatisfiable": "DoNotSchedule", **more}
    return {"topologySpreadConstraints": [_term(app, key) | hard for key in keys or [HOSTNAME]]}


def on_port(original: Json, port: int = 8080) -> Json:
    first, *others = original["spec"]["containers"]
    listening = first | {"ports": [{"containerPort": port, "hostPort": port}]}
    return with_spec(original, {"containers": [listening, *others]})


def one_per_node(pods: Iterable[Json], app: str, rule: str) -> list[Json]:
    """By "port", "anti-affinity" or "spread", whose `minDomains` keeps the least count at 0."""
    labelled = [with_metadata(each, labels={"app": app}) for each in pods]
    if rule == "port":
        return list(map(on_port, labelled))
    return [
        with_spec(each, apart(app) if rule == "anti-affinity" else spread(app, minDomains=99))
        for each in labelled
    ]


def following_a_launcher(workers: Sequence[Json], app: str, key: str = HOSTNAME) -> list[Json]:
    """The workers, and last a launcher that is named and labelled `app`."""
    launcher = objects.pod(app, labels={"app": app})
    urgency = {key: value for key, value in workers[0]["spec"].items() if key.startswith("priority")}
    return [*(with_spec(each, near(app, key)) for each in workers), with_spec(launcher, urgency)]


def with_random_rule(pods: list[Json], name: str, rng: random.Random) -> list[Json]:
    """The pods of one group, or a single pod. Half stay plain, but other pods' rules may select them."""
    app = rng.choice(("web", "train", "batch"))
    pods = [with_metadata(each, labels={"app": app}) for each in pods]
    kind = rng.choice(["none"] * 6 + ["port", "anti-affinity", "spread", "near", "apart", "launcher"])
    if kind in ("port", "anti-affinity"):
        return one_per_node(pods, app, kind)
    if kind == "launcher" and len(pods) > 1:
        return following_a_launcher(pods, f"{name}-launcher", rng.choice((HOSTNAME, RACK)))
    own = [with_metadata(each, labels={"app": name}) for each in pods]
    if kind == "spread":
        return [with_spec(each, spread(name, rng.choice((HOSTNAME, RACK)))) for each in own]
    rule = {"near": near("web", RACK), "apart": apart("batch")}.get(kind, {})
    return [with_spec(each, rule) for each in pods]


def with_spec(original: Json, fields: Json) -> Json:
    return original | {"spec": original["spec"] | fields}


def has_rules(pod: Json) -> bool:
    return bool(pod["spec"].get("affinity") or _spreads(pod) or _ports(pod))


class Judge:
    """For one pod, beside these others, each given with the name of its node."""

    def __init__(
        self,
        pod: Json,
        nodes: Iterable[Json],
        others: Iterable[tuple[Json, str]],
        namespaces: Mapping[str, Labels] | None = None,
    ) -> None:
        self._pod, self._namespaces = pod, namespaces or {}
        self._nodes = {name_of(node): node for node in nodes}
        self._others = [(other, self._nodes[name]) for other, name in others if name in self._nodes]

    def passes(self, name: str) -> bool:
        node = self._nodes[name]
        return (
            wants(self._pod, node)
            and tolerates(self._pod, node)
            and not self.is_repelled(name)
            and self._has_company(node)
            and all(self._keeps_skew(each, node) for each in _spreads(self._pod))
        )

    def is_repelled(self, name: str) -> bool:
        node, pod = self._nodes[name], self._pod
        for other, there in self._others:
            if there is node and any(_clash(a, b) for a in _ports(pod) for b in _ports(other)):
                return True
            for owner, target in ((pod, other), (other, pod)):
                for term in _terms(owner, "podAntiAffinity"):
                    if _together(term, node, there) and self._selects(term, owner, target):
                        return True
        return False

    def _has_company(self, node: Json) -> bool:
        pod, terms = self._pod, _terms(self._pod, "podAffinity")
        if not terms or any(term["topologyKey"] not in _labels(node) for term in terms):
            return not terms
        homes = [there for other, there in self._others if all(self._selects(t, pod, other) for t in terms)]
        if not any(term["topologyKey"] in _labels(there) for term in terms for there in homes):
            return all(self._selects(term, pod, pod) for term in terms)
        return all(any(_together(term, node, there) for there in homes) for term in terms)

    def _keeps_skew(self, constraint: Json, node: Json) -> bool:
        pod, key = self._pod, constraint["topologyKey"]
        counted = {
            name
            for name, each in self._nodes.items()
            if all(other["topologyKey"] in _labels(each) for other in _spreads(pod))
            and (constraint.get("nodeAffinityPolicy") == "Ignore" or wants(pod, each))
            and (constraint.get("nodeTaintsPolicy") != "Honor" or tolerates(pod, each))
        }
        counts = {_labels(self._nodes[name])[key]: 0 for name in counted}
        selector = constraint.get("labelSelector")
        alike = {k: v for k, v in _labels(pod).items() if k in constraint.get("matchLabelKeys", ())}
        for other, there in self._others if alike or any((selector or {}).values()) else ():
            if (
                name_of(there) in counted
                and other["metadata"]["namespace"] == pod["metadata"]["namespace"]
                and not records.is_terminating(other)
                and selects(selector, _labels(other))
                and alike.items() <= _labels(other).items()
            ):
                counts[_labels(there)[key]] += 1
        least = min(counts.values()) if len(counts) >= constraint.get("minDomains", 1) else 0
        after = counts.get(_labels(node).get(key, ""), 0) + selects(selector, _labels(pod))
        return key in _labels(node) and bool(after - least <= constraint["maxSkew"])

    def _selects(self, term: Json, owner: Json, target: Json) -> bool:
        namespace, selector = target["metadata"]["namespace"], term.get("namespaceSelector")
        names = term.get("namespaces") or ([owner["metadata"]["namespace"]] if selector is None else [])
        in_namespace = namespace in names or selects(selector, self._namespaces.get(namespace, {}))
        return in_namespace and selects(term.get("labelSelector"), _labels(target))


def wants(pod: Json, node: Json) -> bool:
    required = pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED)
    terms = required["nodeSelectorTerms"] if required else []
    return pod["spec"].get("nodeSelector", {}).items() <= _labels(node).items() and (
        not required
        or any(
            term
            and selects(term, _labels(node))
            and all(_meets(each, {"metadata.name": name_of(node)}) for each in term.get("matchFields", ()))
            for term in terms
        )
    )


def tolerates(pod: Json, node: Json) -> bool:
    cordon = [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]
    taints = [*(node["spec"].get("taints") or ()), *(cordon if node["spec"].get("unschedulable") else ())]
    return all(
        taint["effect"] == "PreferNoSchedule"
        or any(
            each.get("key", taint["key"]) == taint["key"]
            and each.get("effect", taint["effect"]) == taint["effect"]
            and (each.get("operator") == "Exists" or each.get("value") == taint.get("value"))
            for each in pod["spec"].get("tolerations", ())
        )
        for taint in taints
    )


def selects(selector: Json | None, labels: Labels) -> bool:
    return (
        selector is not None
        and selector.get("matchLabels", {}).items() <= labels.items()
        and all(_meets(each, labels) for each in selector.get("matchExpressions", ()))
    )


def _meets(requirement: Json, labels: Labels) -> bool:
    value, values = labels.get(requirement["key"]), requirement.get("values", ())
    match requirement["operator"]:
        case "In" | "NotIn" as operator:
            return bool((value in values) == (operator == "In"))
        case "Gt" | "Lt" as operator:
            sign = 1 if operator == "Gt" else -1
            return value is not None and value.isdigit() and sign * (int(value) - int(values[0])) > 0
    return bool((value is not None) == (requirement["operator"] == "Exists"))


def _term(app: str, key: str) -> Json:
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}


def _labels(obj: Json) -> dict[str, str]:
    return obj["metadata"].get("labels") or {}


def _terms(pod: Json, kind: str) -> list[Json]:
    return list(pod["spec"].get("affinity", {}).get(kind, {}).get(REQUIRED, ()))


def _spreads(pod: Json) -> list[Json]:
    constraints = pod["spec"].get("topologySpreadConstraints", ())
    return [each for each in constraints if each["whenUnsatisfiable"] == "DoNotSchedule"]


def _together(term: Json, one: Json, other: Json) -> bool:
    key = term["topologyKey"]
    return key in _labels(one) and _labels(one)[key] == _labels(other).get(key)


def _ports(pod: Json) -> list[Json]:
    sidecars = [each for each in pod["spec"].get("initContainers", ()) if each.get("restartPolicy")]
    containers = (*sidecars, *pod["spec"]["containers"])
    return [port for each in containers for port in each.get("ports", ()) if port.get("hostPort")]


def _clash(one: Json, other: Json) -> bool:
    addresses = {each.get("hostIP", "0.0.0.0") for each in (one, other)}
    same = (one["hostPort"], one.get("protocol", "TCP")) == (other["hostPort"], other.get("protocol", "TCP"))
    return same and (len(addresses) == 1 or "0.0.0.0" in addresses)
